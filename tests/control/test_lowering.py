"""Control flow that data decides becomes blocks and a plan."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from support.models import Outputs, assert_same, noise, operators, parse, run

import graphgear
from graphgear import ir, passes

X = noise(3)
CONSTANTS = {"yes": True, "one": 1, "unit": np.float32(1), "pair": [2]}


def loop(results, arguments, body, carried="float[N] v", updated="float[N] w", outputs="float[N] y", after=""):
    return f"""g (float[N] x, int64 n, bool c) => ({outputs}) {{
        {results} = Loop({arguments}) <body = b (int64 i, bool go, {carried}) => (bool again, {updated}) {{ {body} }}>
        {after}
    }}"""


MODELS = {
    "an If with several outputs": """g (float[N] x, int64 n, bool c) => (float[N] y, float[N] z, int64 k) {
        y, z, k = If(c) <
            then_branch = t () => (float[N] a, float[N] b, int64 d) { a = Neg(x) b = Abs(x) d = Neg(n) },
            else_branch = e () => (float[N] f, float[N] h, int64 j) { f = Exp(x) h = Identity(x) j = Add(n, one) }>
    }""",
    "an initial value that is read after the loop": loop(
        "last", "n, yes, x", "again = Identity(go) w = Add(v, unit)", after="y = Sub(last, x)"
    ),
    "carried values that trade places": loop(
        "y, z",
        "n, yes, x, x",
        "again = Identity(go) p1 = Add(p10, unit) p2 = Identity(p11)",
        "float[N] p11, float[N] p10",
        "float[N] p1, float[N] p2",
        "float[N] y, float[N] z",
    ),
    "a condition that may be false at once": loop("y", '"", c, x', "again = Less(i, n) w = Add(v, unit)"),
    "an omitted condition that the body still ends": loop("y", 'n, "", x', "again = Less(i, one) w = Add(v, unit)"),
    "a list whose length data decides": loop(
        "items",
        "n, yes, start",
        "again = Identity(go) last = SequenceAt(v, i) next = Add(last, unit) w = SequenceInsert(v, next)",
        "seq(float[N]) v",
        "seq(float[N]) w",
        "float[?] y",
        "y = ConcatFromSequence<axis=0>(items)",
    ).replace("items =", "start = SequenceConstruct(x) items ="),
}
REQUESTS = [{"x": X, "n": np.array(n), "c": np.array(c)} for n in (0, 1, 4) for c in (True, False)]
COUNTER = loop("y", "n, c, x", "again = Identity(go) w = Add(v, unit)")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.dynamic("Loop")
def test_lowered_control_flow_agrees_with_onnxruntime(tmp_path, name):
    model = parse(MODELS[name], **CONSTANTS)
    outputs = Outputs(tmp_path, model, *REQUESTS)
    assert operators(outputs.file)["If"] + operators(outputs.file)["Loop"] == 1
    program = graphgear.load(model)
    passes.lower_control_flow(program)
    for graph in program.graphs:
        assert all(call.outputs == graph.outputs for call in graph.find(ir.CALL))
        assert not ir.free_variables(graph)
    assert_same([graphgear.interpret(program, feeds) for feeds in REQUESTS], [run(model, feeds) for feeds in REQUESTS])


@pytest.mark.dynamic("Loop")
def test_scan_outputs_gather_on_the_host_even_with_no_trips(tmp_path):
    text = loop("z, y", "n, yes, x", "again = Identity(go) w = Add(v, unit) item = Neg(w)", outputs="float[?,3] y")
    model = parse(text.replace("float[N] w)", "float[3] w, float[3] item)"), **CONSTANTS)
    outputs = Outputs(tmp_path, model, *REQUESTS)
    assert outputs.compiled.dynamic == {'Loop "z"': "data decides the number of trips"}


@pytest.mark.dynamic("Loop")
def test_a_carried_shape_that_changes_stays_dynamic_and_is_reported(tmp_path):
    body = "again = Identity(go) w = Concat<axis=0>(v, x)"
    model = parse(loop("y", "n, yes, x", body, "float[?] v", "float[?] w", "float[?] y"), **CONSTANTS)
    assert Outputs(tmp_path, model, *REQUESTS).compiled.dynamic == {
        'Loop "y"': "a carried shape changes from trip to trip"
    }


def test_the_bodies_in_one_file_are_static(tmp_path):
    graph = onnx.load(Outputs(tmp_path, parse(COUNTER, **CONSTANTS), *REQUESTS).file).graph
    assert graph.node[0].attribute[0].g.input[2].type.tensor_type.shape.dim[0].dim_value == 3


def test_a_chain_of_ifs_grows_linearly(tmp_path):
    links = "".join(
        f"""s{i} = ReduceSum<keepdims=0>(v{i}) c{i} = Less(s{i}, unit)
        v{i + 1} = If(c{i}) <then_branch = t () => (float[N] a{i}) {{ a{i} = Add(v{i}, unit) }},
                             else_branch = e () => (float[N] b{i}) {{ b{i} = Neg(v{i}) }}>"""
        for i in range(200)
    )
    model = parse(f"g (float[N] v0) => (float[N] v200) {{ {links} }}", **CONSTANTS)
    assert Outputs(tmp_path, model, {"v0": X}).blocks <= 800
    program = graphgear.load(model)
    before = program.node_count
    passes.lower_control_flow(program)
    assert program.node_count < 4 * before


def test_20000_trips_run_in_constant_stack_and_memory(tmp_path):
    graphgear.compile(parse(COUNTER, **CONSTANTS), dims={"N": 3}).save(tmp_path / "out")
    session, feeds = graphgear.Session(tmp_path / "out"), {"x": np.zeros(3, np.float32), "c": True}
    session.run(None, feeds | {"n": 1})
    tracemalloc.start()
    try:
        (result,) = session.run(None, feeds | {"n": 20_000})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.tolist() == [20_000] * 3
    assert peak < 100_000  # Five bytes a trip.


def test_max_trips_ends_an_endless_loop(tmp_path):
    graphgear.compile(parse(COUNTER.replace("Loop(n,", 'Loop("",'), **CONSTANTS), dims={"N": 3}).save(tmp_path / "out")
    with pytest.raises(graphgear.RunError, match='the loop "y" has not ended after max_trips=50'):
        graphgear.Session(tmp_path / "out", max_trips=50).run(None, REQUESTS[0])


def test_a_loop_may_make_exactly_max_trips(tmp_path):
    graphgear.compile(parse(COUNTER, **CONSTANTS), dims={"N": 3}).save(tmp_path / "out")
    assert_same(graphgear.Session(tmp_path / "out", max_trips=4).run(None, REQUESTS[4]), [X + 4], 1e-6)


def test_a_value_that_only_passes_through_enters_no_block(tmp_path):
    text = loop(
        "y, kept",
        "n, c, x, x",
        "again = Identity(go) w = Add(v, unit) same = Identity(big)",
        "float[N] v, float[N] big",
        "float[N] w, float[N] same",
        "float[N] y, float[N] kept",
    )
    bundle = Outputs(tmp_path, parse(text, **CONSTANTS), *REQUESTS).bundle
    (block,) = json.loads((bundle / "plan.json").read_text())["blocks"]
    assert (len(block["inputs"]), len(block["outputs"])) == (1, 1)


def test_an_arm_that_cannot_run_warns_and_fails_only_when_taken(tmp_path):
    model = parse(
        """g (float[N] x, bool c) => (float[?] y) {
            y = If(c) <then_branch = t () => (float[?] a) { [to_pair] a = Reshape(x, pair) },
                       else_branch = e () => (float[?] b) { b = Abs(x) }> }""",
        **CONSTANTS,
    )
    with pytest.warns(graphgear.GraphgearWarning, match="cannot run at gear 2.*to_pair"):
        outputs = Outputs(tmp_path, model, {"x": noise(2), "c": np.array(True)}, {"x": X, "c": np.array(False)})
    for session in outputs.sessions:
        with pytest.raises(Exception, match=r"cannot run at this gear: cannot reshape \[3\] to \[2\]"):
            session.run(None, {"x": X, "c": np.array(True)})


@pytest.mark.public
def test_silero_keeps_its_rate_switch_at_a_window_that_suits_one_rate(public, tmp_path):
    feeds = {"input": noise(1, 576), "state": noise(2, 1, 128), "sr": np.array(16000)}
    with pytest.warns(graphgear.GraphgearWarning, match="cannot run at gear 1"):
        outputs = Outputs(tmp_path, onnx.load(public("silero_vad")), feeds, tolerance=1e-5)
    with pytest.raises(graphgear.RunError, match="cannot run at this gear"):
        outputs.sessions[1].run(None, feeds | {"sr": np.array(8000)})


@pytest.mark.dynamic
@pytest.mark.parametrize(
    ("length", "sizes", "count"),
    [(0, [], 0), (0, [0, 0], 2), (0, 1, 0), (3, 2, 2), (3, -1, None), (0, 0, None), (3, [4, -1], None)],
)
def test_a_split_by_sizes_from_the_request_has_so_many_parts_or_is_refused(tmp_path, length, sizes, count):
    feeds = {"x": np.zeros((length, 2), np.float32), "sizes": np.array(sizes, np.int64)}
    declared = f"int64[{len(sizes)}]" if isinstance(sizes, list) else "int64"
    text = f"""g (float[{length}, 2] x, {declared} sizes) => (int64 count) {{
        parts = SplitToSequence(x, sizes) count = SequenceLength(parts) }}"""
    graphgear.compile(parse(text)).save(tmp_path / "bundle")
    session = graphgear.Session(tmp_path / "bundle")
    if count is None:
        with pytest.raises(graphgear.RunError, match="cannot split"):
            session.run(None, feeds)
    else:
        assert session.run(None, feeds) == run(parse(text), feeds) == [count]
