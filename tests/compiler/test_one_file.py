"""A file with branches loads, passes the checker and keeps its kernels wherever its source does."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support.models import assert_same, noise, operators, parse, run, saved, session

import graphgear


def one_file(folder, model, *requests, is_static=True, **options):
    """Check the file on each request, with onnxruntime's optimiser off and on, and return its path."""
    onnx.checker.check_model(model, full_check=True)
    compiled, path = graphgear.compile(model, **options), folder / "out.onnx"
    compiled.save(path)
    if is_static:
        compiled.save(folder / "out.gears")
    onnx.checker.check_model(path, full_check=True)
    plain, optimised = session(path), ort.InferenceSession(path)
    for feeds in requests:
        wanted = run(model, feeds)
        assert_same(plain.run(None, feeds), wanted, 1e-6)
        assert [got.shape for got in optimised.run(None, feeds)] == [one.shape for one in wanted]
    return path


def kernels(path):
    """The operators that onnxruntime runs once it has fused what it can."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    ort.InferenceSession(path, options)
    return operators(path.with_name("fused.onnx"))


def small_integers(*shape):
    return np.random.default_rng(0).integers(-20, 20, shape, np.int8)


@pytest.mark.parametrize("opset", [7, 8, 10, 11, 13, 18])
@pytest.mark.parametrize("on_miss", ["error", "dynamic"])
def test_gears_may_differ_in_the_rank_of_an_output(tmp_path, opset, on_miss):
    model = parse("g (float[rows,columns] x) => (float[?,?] y) { s = Squeeze(x) y = Neg(s) }", opset)
    shapes = [(3, 2), (1, 4), (1, 1), (2, 5)]
    requests = [{"x": noise(*shape)} for shape in shapes + ([(1, 7), (6, 6)] if on_miss == "dynamic" else [])]
    gears = [{"x": shape} for shape in shapes]
    one_file(tmp_path, model, *requests, gears=gears, on_miss=on_miss, is_static=on_miss == "error")


@pytest.mark.parametrize("sizes", [[3], [3, 5]])
@pytest.mark.dynamic("If")
def test_the_arms_of_an_old_if_may_come_to_differ_in_size(tmp_path, sizes):
    text = """g (float[n] x, bool twice) => (float[?] y) {
        y = If(twice) <then_branch = long () => (float[?] a) { a = Concat<axis=0>(x, x) },
                       else_branch = short () => (float[?] b) { b = Neg(x) }>
    }"""
    requests = [{"x": noise(size), "twice": np.array(twice)} for size in sizes for twice in (True, False)]
    one_file(tmp_path, parse(text, 10), *requests, dims={"n": sizes})


@pytest.mark.parametrize("no_fold", [[], ["Range"]])
@pytest.mark.dynamic("Range")
def test_a_branch_may_return_a_size_that_onnxruntime_infers_wrongly(tmp_path, no_fold):
    """At n = 6 the quotient lies so near 4 that inference finds four elements, and the kernel five."""
    text = """g (float[n] x) => (float[?] y) {
        count = Size(x)
        number = Cast<to=1>(count)
        stop = Mul(number, tenth)
        steps = Range(start, stop, step)
        y = Abs(steps)
    }"""
    model = parse(text, tenth=np.float32(0.1), start=np.float32(-0.2), step=np.float32(0.2))
    graphgear.compile(model, dims={"n": [6, 9]}, no_fold=no_fold).save(tmp_path / "out.onnx")
    for size in (6, 9):
        assert_same(session(tmp_path / "out.onnx").run(None, {"x": noise(size)}), run(model, {"x": noise(size)}))


def test_a_gear_declares_the_sizes_of_its_inputs(tmp_path):
    text = "g (float[1,n,width] x) => (float[1,n,?] y) { y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x) }"
    requests = [{"x": noise(1, 3, 8)}, {"x": noise(1, 5, 16)}]
    one_file(tmp_path, parse(text, 23), *requests, gears=[{"x": feeds["x"].shape} for feeds in requests])


def test_a_resize_in_a_gear_shows_its_empty_scales_to_the_checker(tmp_path):
    text = "g (float[1,1,n] x) => (float[1,1,4] y) { y = Resize(x, nothing, nothing, sizes) }"
    model = parse(text, 13, nothing=noise(0), sizes=[1, 1, 4])
    one_file(tmp_path, model, {"x": noise(1, 1, 2)}, {"x": noise(1, 1, 3)}, dims={"n": [2, 3]})


def test_a_resize_in_the_models_own_branch_does_so_too(tmp_path):
    text = """g (float[1,1,n] x, bool again) => (float[1,1,4] y) {
        first = Resize(x, outer, outer, sizes)
        y = If(again) <
            then_branch = resized () => (float[1,1,4] a) {
                inner = Constant<value = float[0] {}>()
                a = Resize<mode="linear">(x, inner, inner, sizes)
            },
            else_branch = kept () => (float[1,1,4] b) { b = Neg(first) }>
    }"""
    model = parse(text, 13, outer=noise(0), sizes=[1, 1, 4])
    requests = [{"x": noise(1, 1, 2), "again": np.array(again)} for again in (True, False)]
    for sizes in ([2], [2, 3]):
        one_file(tmp_path, model, *requests, dims={"n": sizes})
    graphgear.save(graphgear.load(model), tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)


@pytest.mark.parametrize("activations", [np.uint8, np.int8])
@pytest.mark.parametrize("is_per_channel", [False, True])
@pytest.mark.parametrize(
    ("operator", "item", "weight", "axis", "kernel"),
    [
        ("Conv", (16, 2, 2), (16, 16, 1, 1), 0, "QLinearConv"),
        ("MatMul", (3, 16), (16, 16), 1, "QLinearMatMul"),
        ("Gemm", (16,), (16, 16), 1, "QGemm"),
    ],
)
def test_each_gear_keeps_the_integer_kernel(
    tmp_path, activations, is_per_channel, operator, item, weight, axis, kernel
):
    dims = ",".join(map(str, item))
    text = f"""g (float[n,{dims}] x) => (float[n,{dims}] y) {{
        xq = QuantizeLinear(x, x_scale, zero)
        xd = DequantizeLinear(xq, x_scale, zero)
        w = DequantizeLinear<axis={axis}>(wq, w_scale, w_zero)
        r = {operator}(xd, w)
        rq = QuantizeLinear(r, r_scale, zero)
        y = DequantizeLinear(rq, r_scale, zero)
    }}"""
    channels = (16,) if is_per_channel else ()
    scales = {"x_scale": np.float32(0.05), "r_scale": np.float32(0.1), "w_scale": np.full(channels, 0.02, np.float32)}
    model = parse(text, wq=small_integers(*weight), zero=activations(3), w_zero=np.zeros(channels, np.int8), **scales)
    path = one_file(tmp_path, model, {"x": noise(1, *item)}, {"x": noise(2, *item)}, dims={"n": [1, 2]})
    in_the_source = kernels(saved(model, tmp_path / "source.onnx"))[kernel]
    assert in_the_source == 1 or activations is np.int8  # Not every processor has the signed kernels.
    assert kernels(path)[kernel] == 2 * in_the_source


@pytest.mark.parametrize(
    "body",
    [
        "w = DequantizeLinear(wq, scales) y = MatMul(x, w)",
        "w = DequantizeLinear(wq, scales) y = Gemm(x, w)",
        "w = DequantizeLinear(wq, scales) t = Transpose(w) y = MatMul(x, t)",
        "q = QuantizeLinear(floats, scales, zeros) w = DequantizeLinear(q, scales, zeros) y = MatMul(x, w)",
        "w = DequantizeLinear(wq, scales) row = Gather(w, first) p = MatMul(x, w) y = Add(p, row)",
    ],
)
def test_floats_times_a_dequantised_weight_load(tmp_path, body):
    weights = {"wq": small_integers(64, 64), "floats": noise(64, 64), "first": [0]}
    ranges = {"scales": np.linspace(0.01, 0.02, 64, dtype=np.float32), "zeros": np.zeros(64, np.int8)}
    model = parse(f"g (float[n,64] x) => (float[n,64] y) {{ {body} }}", 21, **weights, **ranges)
    path = one_file(tmp_path, model, {"x": noise(1, 64)}, {"x": noise(2, 64)}, dims={"n": [1, 2]})
    assert path.stat().st_size < 1.5 * weights["floats" if "floats" in body else "wq"].nbytes + 2000
