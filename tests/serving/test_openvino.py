import json
import random
from pathlib import Path

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, saved
from support.nests import generate_nest

import graphgear
from benchmarks.corpus import MODELS
from graphgear.engines.imports import openvino_module


@pytest.mark.parametrize("seed", range(10))
def test_it_runs_bundles_with_control_flow(tmp_path, seed):
    model = generate_nest(random.Random(seed))
    graphgear.compile(model, dims={"N": [1, 3]}).save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out", backend="openvino")
    for rows, trips in ((1, 0), (3, 3)):
        feeds = {"x": noise(rows, 2), "y": noise(rows, 2, seed=1), "n": np.array(trips)}
        assert_same(session.run(None, feeds), run(model, feeds), 1e-5)


@pytest.mark.parametrize("name", ["out", "out.onnx"])
@pytest.mark.parametrize("on_miss", ["pad", "dynamic"])
def test_it_serves_a_miss_from_the_command_line(cli, name, on_miss):
    text = """g (float[N,64] x, float[1] unused) => (float[N,64] y, float[N,64] same) {
        y = MatMul(x, w) same = Identity(x) }"""
    model, feeds = parse(text, w=noise(64, 64)), {"x": noise(3, 64), "unused": noise(1)}
    np.savez("in.npz", **feeds)
    cli("compile", saved(model, "m.onnx"), "-o", name, "--dim", "N=1,4", "--on-miss", on_miss)
    cli("run", name, "in.npz", "-o", "out.npz", "--backend", "openvino")
    assert_same(list(np.load("out.npz").values()), run(model, feeds), 1e-4)


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_it_serves_any_size_under_masks(tmp_path, name):
    text = """g (float[batch, 2, n] x) => (float[batch, 3, half] y, float[batch, 3] mean) {
        features = Conv<pads = [1, 1], strides = [2]>(x, w)
        y = Softmax<axis = 2>(features)
        mean = ReduceMean<keepdims = 0>(features, last)
    }"""
    model = parse(text, w=noise(3, 2, 3), last=[2])
    graphgear.compile(model, dims={"batch": 2, "n": [6, 12]}, on_miss="mask").save(tmp_path / name)
    session = graphgear.Session(tmp_path / name, backend="openvino")
    for batch, n in ((2, 12), (1, 1), (2, 5), (1, 7), (5, 9)):
        feeds = {"x": noise(batch, 2, n)}
        assert_same(session.run(None, feeds), run(model, feeds), 1e-5)
    with pytest.raises(graphgear.NoGearError):
        session.run(None, {"x": noise(1, 2, 13)})
    assert [check.note for check in graphgear.verify(model, tmp_path / name, backend="openvino").outputs] == [""] * 4


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_it_follows_a_branch_that_a_masked_size_decides(tmp_path, name):
    text = """g (float[n] x) => (float[n] y) {
        size = Size(x)
        is_long = Greater(size, three)
        y = If(is_long) <then_branch = long () => (float[n] a) { a = Softmax(x) },
                         else_branch = short () => (float[n] b) { b = Neg(x) }>
    }"""
    model = parse(text, three=3)
    graphgear.compile(model, dims={"n": 8}, on_miss="mask").save(tmp_path / name)
    session = graphgear.Session(tmp_path / name, backend="openvino")
    for n in (1, 3, 4, 8):
        assert_same(session.run(None, {"x": noise(n)}), run(model, {"x": noise(n)}), 1e-5)


@pytest.mark.public
@pytest.mark.parametrize("name", ["minilm", "silero_vad"])
def test_public_models_verify_on_it(public, tmp_path, name):
    graphgear.compile(public(name), MODELS[name].gears[1:3], pin=MODELS[name].pin).save(tmp_path / "out")
    assert graphgear.verify(public(name), tmp_path / "out", backend="openvino").passed


def test_it_takes_and_gives_strings(tmp_path):
    model = parse("g (string[n] words) => (string[1] y) { y = Gather(words, second) }", second=[1])
    graphgear.compile(model, dims={"n": 2}).save(tmp_path / "out")
    feeds = {"words": np.array(["one", "two"], object)}
    assert_same(graphgear.Session(tmp_path / "out", backend="openvino").run(None, feeds), run(model, feeds))


def test_a_fed_default_is_used_in_a_bundle_and_refused_in_one_file(tmp_path):
    model = parse("g (float[n] x, float[1] gain) => (float[n] y) { y = Mul(x, gain) }", gain=np.float32([2]))
    compiled, feeds = graphgear.compile(model, dims={"n": [2, 3]}), {"x": noise(2), "gain": np.float32([10])}
    for name in ("out", "out.onnx"):
        compiled.save(tmp_path / name)
    assert_same(graphgear.Session(tmp_path / "out", backend="openvino").run(None, feeds), run(model, feeds))
    with pytest.raises(graphgear.RunError, match='default of "gain"'):
        graphgear.Session(tmp_path / "out.onnx", backend="openvino").run(None, feeds)


@pytest.mark.filterwarnings("ignore:a branch that data decides")
def test_a_branch_that_cannot_run_is_an_error_in_one_file(tmp_path):
    text = """g (float[n] x, bool add) => (float[?] y) {
        y = If(add) <then_branch = t () => (float[?] a) { a = Add(x, w) },
                     else_branch = e () => (float[?] b) { b = Neg(x) }>
    }"""
    graphgear.compile(parse(text, w=noise(3)), dims={"n": 2}).save(tmp_path / "out.onnx")
    session = graphgear.Session(tmp_path / "out.onnx", backend="openvino")
    assert_same(session.run(None, {"x": noise(2), "add": False}), [-noise(2)])
    with pytest.raises(graphgear.RunError):
        session.run(None, {"x": noise(2), "add": True})


@pytest.mark.parametrize("sizes", [[4], [2, 4]])
def test_an_inner_size_past_its_gears_is_an_error_in_one_file(tmp_path, sizes):
    model = parse("g (float[n] x, int64 count) => (int64[?] y) { y = Range(zero, count, one) }", zero=0, one=1)
    graphgear.compile(model, dims={"n": 2}, on_miss="mask", inner_dims=sizes).save(tmp_path / "out.onnx")
    session = graphgear.Session(tmp_path / "out.onnx", backend="openvino")
    assert session.run(None, {"x": noise(2), "count": 3})[0].tolist() == [0, 1, 2]
    with pytest.raises(graphgear.RunError):
        session.run(None, {"x": noise(2), "count": 5})


def alone(path):
    """One file without a `Session`, which would check a request's shapes itself."""
    compiled = openvino_module().Core().compile_model(path, "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})
    return lambda feeds: list(compiled(feeds).to_tuple())


def assert_guards(path, model, served, refused, reason):
    run_alone = alone(path)
    assert_same(run_alone(served), run(model, served), 1e-5)
    with pytest.raises(RuntimeError, match=reason):
        run_alone(refused)


# Nothing is cropped from these, and OpenVINO drops a node that it can tell to change nothing.
FIXED_OUTPUTS = {
    "scalar": "(float y) {{ {} y = ReduceSum<keepdims = 0>(h) }}",
    "one element": "(float[1] y) {{ {} s = ReduceSum<keepdims = 0>(h) y = Unsqueeze(s, first) }}",
    "matrix": "(float[2, 2] y) {{ {} s = ReduceSum<keepdims = 0>(h) y = Mul(s, square) }}",
}
CONSTANTS = {"zero": np.float32(0), "first": [0], "square": noise(2, 2), "pairs": [-1, 2]}


@pytest.mark.parametrize("sizes", [[4], [2, 4]])
@pytest.mark.parametrize("tail", FIXED_OUTPUTS.values(), ids=FIXED_OUTPUTS)
def test_an_output_of_a_fixed_shape_is_refused_past_the_inner_gears(tmp_path, tail, sizes):
    model = parse("g (float[n] x) => " + tail.format("hit = Greater(x, zero) h = Compress(x, hit)"), **CONSTANTS)
    graphgear.compile(model, dims={"n": 8}, on_miss="mask", inner_dims=sizes).save(tmp_path / "out.onnx")
    served, refused = ({"x": np.ones(n, np.float32)} for n in (4, 5))
    assert_guards(tmp_path / "out.onnx", model, served, refused, "past its largest gear")


@pytest.mark.parametrize("tail", FIXED_OUTPUTS.values(), ids=FIXED_OUTPUTS)
def test_an_output_of_a_fixed_shape_is_refused_where_the_model_cannot_run(tmp_path, tail):
    model = parse("g (float[n] x) => " + tail.format("h = Reshape(x, pairs)"), **CONSTANTS)
    graphgear.compile(model, dims={"n": 8}, on_miss="mask").save(tmp_path / "out.onnx")
    assert_guards(tmp_path / "out.onnx", model, {"x": noise(4)}, {"x": noise(5)}, "cannot run on this request")


@pytest.mark.parametrize("on_miss", ["error", "mask"])
@pytest.mark.parametrize(
    "change", [{"mode": np.array([5])}, {"z": noise(1)}, {"x": noise(9), "z": noise(9)}], ids=["switch", "tie", "size"]
)
def test_a_request_that_no_gear_takes_is_refused(tmp_path, on_miss, change):
    text = """g (float[n] x, float[n] z, int64[1] mode) => (float[1] y) {
        gain = Cast<to = 1>(mode) sum = Add(x, z) mean = ReduceMean(sum) y = Mul(mean, gain) }"""
    graphgear.compile(parse(text), dims={"n": [2, 4], "mode": [1, 2]}, on_miss=on_miss).save(tmp_path / "out.onnx")
    served = {"x": noise(4), "z": noise(4, seed=1), "mode": np.array([2])}
    assert_guards(tmp_path / "out.onnx", parse(text), served, served | change, "no gear takes")


@pytest.mark.parametrize("tail", FIXED_OUTPUTS.values(), ids=FIXED_OUTPUTS)
def test_an_inner_size_inside_a_branch_is_refused_past_its_gear(tmp_path, tail):
    branch = """h = If(go) <else_branch = e () => (float b) { b = ReduceMax<keepdims = 0>(x) },
        then_branch = t () => (float a) {
            hit = Greater(x, zero) kept = Compress(x, hit) a = ReduceSum<keepdims = 0>(kept)
        }>"""
    model = parse("g (float[n] x, bool go) => " + tail.format(branch), **CONSTANTS)
    graphgear.compile(model, dims={"n": 8}, on_miss="mask", inner_dims=[4]).save(tmp_path / "out.onnx")
    served, refused = ({"x": np.ones(n, np.float32), "go": np.array(True)} for n in (4, 5))
    assert_guards(tmp_path / "out.onnx", model, served, refused, "past its largest gear")


@pytest.mark.dynamic("Unique")
def test_host_blocks_stay_on_the_cpu(tmp_path, monkeypatch):
    text = "g (float[n, 4] x) => (float[k] y) { product = MatMul(x, w)  y = Unique(product) }"
    graphgear.compile(parse(text, w=noise(4, 4)), dims={"n": 8}, on_miss="mask").save(tmp_path / "out")
    core, devices = openvino_module().Core, {}
    compile_model = core.compile_model

    def on_a_pretended_npu(self, source, device, settings):
        devices[Path(source).name] = device
        return compile_model(self, source, "CPU", settings)

    monkeypatch.setattr(core, "compile_model", on_a_pretended_npu)
    graphgear.Session(tmp_path / "out", backend="openvino", providers=["NPU"]).warm_up()
    blocks = json.loads((tmp_path / "out/plan.json").read_text())["blocks"]
    assert devices == {block["file"]: "CPU" if block.get("host") else "NPU" for block in blocks}
    assert set(devices.values()) == {"CPU", "NPU"}
