"""Which batches the analysis shows to have independent rows, and so lets a session split."""

import numpy as np
import pytest
from support import plain_driver
from support.models import assert_same, noise, operators, parse, run, saved

import graphgear

CONSTANTS = {
    "zero": 0, "one": 1, "three": 3, "first": [0], "second": [1], "end": [2**63 - 1], "yes": True,
    "heads": [-1, 2, 2], "rows": [-1, 4], "flat": [-1], "across": [4, -1], "before": [1, 0, 0, 0],
}  # fmt: skip
COUNT = "shape = Shape(x) count = Gather(shape, zero)"
ZEROS = "shape = Shape(x) zeros = ConstantOfShape(shape)"


def loop(trip, limit="three", start="x"):
    return f"""y = Loop({limit}, yes, {start})<body = b (int64 i, bool go, old) => (bool on, new) {{
        on = Identity(go) {trip} }}>"""


def branch(condition, otherwise):
    return f"""y = If({condition})<
        then_branch = t () => (a) {{ a = Neg(x) }}, else_branch = e () => (b) {{ b = {otherwise} }}>"""


def scan(axis):
    return f"""start = ReduceSum<keepdims=0>(x, {("first", "second")[axis]})
        last, y = Scan(start, x)<num_scan_inputs=1, scan_input_axes=[{axis}], scan_output_axes=[{axis}],
            body = b (old, item) => (new, out) {{ new = Add(old, item) out = Neg(new) }}>"""


INDEPENDENT = {
    "merged with heads": "h = Reshape(x, heads) m = Flatten<axis=2>(h) s = Softmax(m) y = Reshape(s, rows)",
    "merged last": "t = Transpose(x) f = Reshape(t, flat) s = Sin(f) u = Reshape(s, across) y = Transpose(u)",
    "zeros of its size": f"{ZEROS} y = Max(x, zeros)",
    "another size as a number": "shape = Shape(x) n = Gather(shape, one) f = Cast<to=1>(n) y = Div(x, f)",
    "a branch on another input": branch("flag", "Softmax(x)"),
    "a loop from zeros": f"{ZEROS} " + loop("sum = Add(old, x) new = Softmax(sum)", start="zeros"),
    "a scan along another axis": scan(1),
}
INTERACTING = {
    "parted in the wrong order": "f = Reshape(x, flat) u = Reshape(f, across) y = Transpose(u)",
    "its size as a number": f"{COUNT} f = Cast<to=1>(count) y = Div(x, f)",
    "positions": f"{COUNT} at = Range(zero, count, one) f = Cast<to=1>(at) c = Unsqueeze(f, second) y = Add(x, c)",
    "a count of its zeros": f"{ZEROS} ones = Cos(zeros) n = ReduceSum(ones, first) y = Div(x, n)",
    "a triangle": "y = Trilu(x)",
    "a border": "rest = Slice(x, second, end, first) y = Pad(rest, before)",
    "a seed": "drawn = RandomUniformLike<seed=1.0>(x) y = Add(x, drawn)",
    "one draw for all rows": "drawn = RandomUniform<shape=[4]>() y = Add(x, drawn)",
    "a branch on its data": "sum = ReduceSum<keepdims=0>(x) c = Cast<to=9>(sum) " + branch("c", "Abs(x)"),
    "one arm": branch("flag", "Softmax<axis=0>(x)"),
    "its size as the trips": f"{COUNT} " + loop("new = Sin(old)", limit="count"),
    "a later trip": loop("top = ReduceMax(old, first) new = Sub(x, top)"),
    "a scan along it": scan(0),
}


def compiled(tmp_path, body, batch):
    model = parse(f"g (float[batch,4] x, bool flag) => (y) {{ {body} }}", **CONSTANTS)
    graphgear.compile(model, dims={"batch": batch}, on_miss="mask", unroll_limit=0).save(tmp_path / "out.gears")
    return model, graphgear.Session(tmp_path / "out.gears")


def feeds(rows):
    return {"x": noise(rows, 4), "flag": np.array(False)}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_served_in_parts(tmp_path, name, batch):
    model, session = compiled(tmp_path, INDEPENDENT[name], batch)
    assert_same(session.run(None, feeds(7)), run(model, feeds(7)), 1e-5)


@pytest.mark.dynamic("RandomUniformLike")
@pytest.mark.filterwarnings("ignore:no axis is masked")
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", INTERACTING)
def test_rows_that_may_interact_are_not(tmp_path, name, batch):
    _, session = compiled(tmp_path, INTERACTING[name], batch)
    session.run(None, feeds(min(batch, 2)))
    with pytest.raises(graphgear.errors.NoGearError):
        session.run(None, feeds(7))


@pytest.mark.parametrize("shape", ["x:1,-1", "x:1,8"], ids=["masked", "nothing masked"])
def test_a_batch_that_a_flag_fixes_at_1_is_served_row_by_row(cli, tmp_path, shape):
    model = parse("g (float[b, n] x) => (float[n, b] y) { s = Softmax(x) y = Transpose(s) }")
    gears = ["--input-shape", shape, *["--dynamic-dims", "8"] * ("-1" in shape)]
    printed = cli("compile", saved(model, "m.onnx"), "-o", "out", *gears, "--on-miss", "mask").out
    assert "b: 1, and up to 65,536 in parts" in printed
    session, request = graphgear.Session("out"), {"x": noise(3, 5 if "-1" in shape else 8)}
    assert_same(session.run(None, request), run(model, request), 1e-6)
    assert_same(list(plain_driver.run(tmp_path / "out", request).values()), run(model, request), 1e-6)
    assert (session.counts.padded.total(), session.gear_for(request)) == (1, 0)
    for refused in (noise(3, 9), noise(0, 8)):
        with pytest.raises(graphgear.NoGearError):
            session.run(None, {"x": refused})


def test_a_batch_that_is_only_right_as_1_is_not_split(tmp_path):
    """With more rows the original refuses, or gives them all as one."""
    for body in ("y = Squeeze(x, first)", "f = Reshape(x, flat) y = Unsqueeze(f, first)"):
        model = parse(f"g (float[batch, n, 2] x) => (y) {{ {body} }}", **CONSTANTS)
        graphgear.compile(model, dims={"batch": 1, "n": 4}, on_miss="mask").save(tmp_path / "out")
        with pytest.raises(graphgear.NoGearError):
            graphgear.Session(tmp_path / "out").run(None, {"x": noise(2, 3, 2)})


def test_the_blocks_for_one_row_are_those_of_a_model_that_fixes_it(tmp_path):
    for batch, dims in (("batch", {"batch": 1}), ("1", {})):
        model = parse(f"g (float[{batch}, n] x) => (y) {{ y = Softmax(x) }}")
        graphgear.compile(model, dims=dims | {"n": 8}, on_miss="mask").save(tmp_path / batch)
    assert operators(tmp_path / "batch") == operators(tmp_path / "1")


def test_if_the_analysis_of_a_free_batch_fails_the_gears_are_made_all_the_same(tmp_path, monkeypatch):
    model = parse("g (float[batch, n] x) => (y) { y = Softmax(x) }")
    monkeypatch.setattr("graphgear.compiler.gears.rows.analyse", lambda *_, **__: 1 / 0)
    graphgear.compile(model, dims={"batch": 1, "n": 8}, on_miss="mask").save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out")
    assert_same(session.run(None, {"x": noise(1, 5)}), run(model, {"x": noise(1, 5)}), 1e-6)
    with pytest.raises(graphgear.NoGearError):
        session.run(None, {"x": noise(2, 5)})
