"""A session leaves the process as it found it, and stands in for onnxruntime's in the clients that people use."""

import gc
import json
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import onnxruntime as ort
import psutil
import pytest
from support.models import assert_same, noise, operators, parse, run

import graphgear

CPU = "CPUExecutionProvider"
MODEL = parse(
    "g (float[rows,512] x, float gain) => (float[rows,512] y) { p = MatMul(x, w) y = Mul(p, gain) }",
    w=noise(512, 512),
    gain=np.float32(2),
)
FEEDS = {"x": noise(2, 512)}


@pytest.fixture(params=["out.gears", "out.onnx"])
def compiled(request, tmp_path):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}).save(tmp_path / request.param)
    return tmp_path / request.param


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def with_threads(count):
    options = ort.SessionOptions()
    options.intra_op_num_threads = count
    return options


def in_a_new_process(script):
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=120)


def test_threads_do_not_grow_with_the_blocks(tmp_path):
    def branch(n):
        return f"""s{n} = ReduceSum<keepdims = 0>(v{n}) c{n} = Greater(s{n}, one)
            v{n + 1} = If(c{n}) <then_branch = a{n} () => (float[?,512] p{n}) {{ p{n} = MatMul(v{n}, w) }},
                                 else_branch = b{n} () => (float[?,512] q{n}) {{ q{n} = Add(v{n}, one) }}>"""

    text = f"g (float[n,512] v0) => (float[n,512] v8) {{ {' '.join(map(branch, range(8)))} }}"
    model = parse(text, one=np.float32(1), w=noise(512, 512) / 20)
    graphgear.compile(model, dims={"n": [1, 2, 3]}).save(tmp_path / "out")
    options, before = with_threads(3), threads()
    session = graphgear.Session(tmp_path / "out", options)
    session.warm_up()
    assert len(threads() - before) == 2
    assert (options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern) == (3, True, True)
    assert_same(session.run(None, {"v0": noise(2, 512)}), run(model, {"v0": noise(2, 512)}), 1e-4)


def test_closing_or_dropping_a_session_ends_its_threads_without_the_collector(compiled):
    before = threads()
    gc.disable()
    try:
        graphgear.Session(compiled, with_threads(3)).run(None, FEEDS)
        assert not threads() - before
        with graphgear.Session(compiled, with_threads(3)) as session:
            session.run(None, FEEDS)
            assert threads() - before
        assert not threads() - before
    finally:
        gc.enable()
    with pytest.raises(graphgear.UsageError, match="closed"):
        session.run(None, FEEDS)


def test_max_loaded_bounds_the_models_that_are_loaded(tmp_path):
    graphgear.compile(MODEL, dims={"rows": [1, 2, 3, 4]}).save(tmp_path / "out")
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    (tmp_path / "out/plan.json").write_text(json.dumps(plan | {"joined": []}))  # So each block has its own session.
    before, wanted = threads(), {rows: noise(rows, 512) @ noise(512, 512) * 2 for rows in range(1, 5)}
    sessions = [
        graphgear.Session(tmp_path / "out", with_threads(2), max_loaded=2),
        graphgear.Session(tmp_path / "out", backend="openvino", max_loaded=2),
    ]
    for session in sessions:
        for rows in (1, 2, 3, 1, 4, 2):
            assert_same(session.run(None, {"x": noise(rows, 512)}), [wanted[rows]], 1e-3)
        assert session is sessions[1] or len(threads() - before) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("in_child", ["session.run(None, feeds)", "del session"])
def test_a_forked_child_may_use_a_session_or_drop_it(compiled, in_child):
    in_a_new_process(f"""
        import os, signal, sys, numpy, onnxruntime, graphgear
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 3
        session, feeds = graphgear.Session({str(compiled)!r}, options), {{"x": numpy.ones((4, 512), "float32")}}
        session.run(None, feeds)
        if not os.fork():
            signal.alarm(60)
            {in_child}
            sys.exit(0)
        assert os.wait()[1] == 0
        session.run(None, feeds)""")


def test_the_programs_own_allocator_stays(compiled):
    in_a_new_process(f"""
        import numpy, onnx, onnxruntime as ort, pytest, graphgear
        memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg({{"max_mem": 2 << 20}}))
        graphgear.Session({str(compiled)!r}).run(None, {{"x": numpy.ones((4, 512), "float32")}})
        options = ort.SessionOptions()
        options.add_session_config_entry("session.use_env_allocators", "1")
        text = '<ir_version: 8, opset_import: ["": 18]> g (float[n] x) => (float[n] y) {{ y = Neg(x) }}'
        capped = ort.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)
        with pytest.raises(Exception, match="memory"):
            capped.run(None, {{"x": numpy.ones(1 << 21, "float32")}})""")


@pytest.mark.parametrize("way", ["options", "argument", "neither"])
def test_the_callers_disabled_optimisers_stay_disabled(tmp_path, way):
    model = parse("g (float[n] x) => (float[n] y) { a = Relu(x) y = Clip(a, low) }", low=np.float32(1))
    graphgear.compile(model, dims={"n": 2}).save(tmp_path / "out")
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "seen.onnx")
    if way == "options":
        options.add_session_config_entry("optimization.disable_specified_optimizers", "FuseReluClip")
    listed = ["FuseReluClip"] if way == "argument" else None
    graphgear.Session(tmp_path / "out", options, disabled_optimizers=listed).warm_up()
    assert ("Relu" in operators(tmp_path / "seen.onnx")) == (way != "neither")


def test_it_takes_the_arguments_and_offers_the_getters_that_clients_use(compiled):
    options = with_threads(1)
    ours = graphgear.Session(str(compiled), options, [CPU], [{}])
    theirs = ort.InferenceSession(MODEL.SerializeToString(), options, [CPU], [{}])
    assert (ours._model_path, ours.get_session_options()) == (str(compiled), options)
    for session in (ours, theirs):
        session.set_providers([CPU])
    assert ours.get_provider_options() == theirs.get_provider_options()
    feeds = FEEDS | {"gain": None, "speaker": None}
    assert_same(ours.run(None, feeds), theirs.run(None, feeds), 1e-4)
    assert graphgear.Session(compiled, None, ["CPU"], backend="openvino").get_providers() == ["CPU"]
    with pytest.raises(graphgear.UsageError, match="chosen by keyword"):
        graphgear.Session(compiled, None, None, "openvino")
    assert not hasattr(ours, "io_binding")
    with pytest.raises(graphgear.UsageError, match="does not offer io_binding"):
        ours.io_binding()


def test_a_binding_can_be_made_as_optimum_does_but_not_run(compiled):
    ours = graphgear.Session(compiled)
    binding = ort.IOBinding(ours)
    assert_same(ours.run(None, FEEDS), run(MODEL, FEEDS), 1e-4)
    with pytest.raises(graphgear.UsageError, match="does not offer run_with_iobinding"):
        ours.run_with_iobinding(binding)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_one_file_may_be_given_as_bytes(tmp_path, backend):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}).save(tmp_path / "out.onnx")
    session = graphgear.Session((tmp_path / "out.onnx").read_bytes(), backend=backend)
    assert_same(session.run(None, FEEDS), run(MODEL, FEEDS), 1e-3)
    with pytest.raises(graphgear.BundleError, match="given as bytes is truncated, or was not written by graphgear"):
        graphgear.Session(MODEL.SerializeToString())


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_falls_back_warns_and_is_not_listed(compiled):
    with pytest.warns(graphgear.GraphgearWarning, match=f"CUDAExecutionProvider cannot be used, so {CPU}"):
        assert graphgear.Session(compiled, providers=["CUDAExecutionProvider", CPU]).get_providers() == [CPU]


@pytest.mark.dynamic
def test_outputs_share_no_memory_with_each_other_or_with_an_input(tmp_path):
    text = """g (seq(float[?]) items, float[n] x, int64 at) => (float[?] item, float[n] y, float[n] twin, float[n] same)
        { item = SequenceAt(items, at) y = Abs(x) twin = Identity(y) same = Identity(x) }"""
    graphgear.compile(parse(text), dims={"n": 2}).save(tmp_path / "out")
    session, feeds = graphgear.Session(tmp_path / "out"), {"items": [noise(3)], "x": noise(2), "at": np.array(0)}
    arrays = [*feeds["items"], feeds["x"], *session.run(None, feeds)]
    assert not any(np.shares_memory(one, other) for at, one in enumerate(arrays) for other in arrays[:at])
    with pytest.raises(graphgear.RunError, match='"items" is float64, not float32'):
        session.run(None, feeds | {"items": [np.ones(3)]})


def test_a_caller_can_learn_which_gear_serves_a_request(tmp_path):
    for on_miss, wanted in (("mask", [1, 1, 0, 0]), ("dynamic", [None, 1, None, None])):
        graphgear.compile(MODEL, dims={"rows": [4, 2]}, on_miss=on_miss).save(tmp_path / "out")
        session = graphgear.Session(tmp_path / "out")
        assert [session.gear_for({"x": noise(rows, 512)}) for rows in (1, 2, 3, 9)] == wanted


def test_the_nodes_that_one_file_adds_are_named_as_ours(tmp_path):
    graphgear.compile(MODEL, dims={"rows": [2, 4]}, on_miss="mask").save(tmp_path / "out.onnx")
    names = [node.name for node in onnx.load(tmp_path / "out.onnx").graph.node]
    assert {"graphgear/gear1", "graphgear/gear2"} < set(names)
    assert all(name.startswith("graphgear/") for name in names)
