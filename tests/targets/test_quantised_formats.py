"""Under a target, a model that comes quantised in another format becomes a Q/DQ one."""

import numpy as np
import onnx
import pytest
from support.masking import MaskedOutputs
from support.models import noise, parse, session
from support.qdq import assert_heavy_work_in_groups, blocks_of, float_work

import graphgear

STEP = 0.05
RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "s": np.float32(STEP),
    "z": np.uint8(120),
    "fine": np.float32(0.03),
    "low": np.uint8(90),
    "unit": np.float32(1 / 256),
    "none": np.uint8(0),
    "zero": np.int8(0),
    "one_scale": np.float32(0.004),
    "scales": np.float32([0.002, 0.004, 0.003, 0.001]),
    "zeros": np.int8([0, 0, 0, 0]),
    "offsets": np.int8([3, -2, 0, 9]),
    "taps": RANDOM.integers(-60, 60, (4, 4, 3, 3)).astype(np.int8),
    "matrix": RANDOM.integers(-60, 60, (4, 4)).astype(np.int8),
    "bias": np.int32([4000, -900, 0, 70]),
    "floats": np.float32([1, -2, 0, 3]),
    "rows": np.array([-1, 4]),
    "pads": np.array([0, 0, 1, 0, 0, 0, 0, 2]),
    "odd": np.array([True, False, True, False]).reshape(4, 1, 1),
}
LAST = "t = Transpose<perm=[0,2,3,1]>(c)"
OPERATORS = {
    "conv": "r = QLinearConv<pads=[1,0,1,2], strides=[1,2]>(c, s, z, taps, scales, zero, s, z, bias)",
    "product": f"{LAST} r = QLinearMatMul(t, s, z, matrix, scales, zeros, s, z)",
    "gemm": f"{LAST} f = Reshape(t, rows) r = M.QGemm<alpha=0.5, transB=1>(f, s, z, matrix, scales, zeros, bias, s, z)",
    "sum": "r = M.QLinearAdd(c, s, z, c, fine, low, s, z)",
    "square": "r = M.QLinearMul(c, s, z, c, fine, low, s, z)",
    "sigmoid": "r = M.QLinearSigmoid(c, s, z, unit, none)",
    "leak": "r = M.QLinearLeakyRelu<alpha=0.3>(c, s, z, s, z)",
    "softmax": "r = M.QLinearSoftmax<axis=1, opset=13>(c, s, z, unit, none)",
    "old softmax": "r = M.QLinearSoftmax<axis=2, opset=11>(c, s, z, unit, none)",
    "average": "r = M.QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(c, s, z, s, z)",
    "global": f"{LAST} r = M.QLinearGlobalAveragePool<channels_last=1>(t, s, z, s, z)",
    "join": "r = M.QLinearConcat<axis=3>(s, z, c, s, z, c, fine, low)",
    "choice": "r = M.QLinearWhere(odd, c, s, z, c, fine, low, s, z)",
    "moves": "p = Pad(c, pads, low) r = MaxPool<kernel_shape=[2,3], pads=[0,1,1,1]>(p)",
}
DYNAMIC = {
    "product": "p = MatMulInteger(q, matrix, at, zeros) f = Cast<to=1>(p) k = Mul(step, scales) y = Mul(f, k)",
    "conv": "p = ConvInteger<pads=[1,1,1,1]>(q, taps, at, zero) f = Cast<to=1>(p) k = Mul(unit, step) y = Mul(k, f)",
    "fused": "y = M.DynamicQuantizeMatMul(x, matrix, scales, offsets, floats)",
    "half fused": "y = M.MatMulIntegerToFloat(q, matrix, step, one_scale, at, zero, floats)",
}


def model_of(nodes, opset=12, shape="1,4,h,w"):
    text = f"g (float[{shape}] x) => (y) {{ {nodes.replace('M.', 'com.microsoft.')} }}"
    return parse(text, opset, {"com.microsoft": 1}, **{k: v for k, v in CONSTANTS.items() if k in nodes})


def with_operator(name, **options):
    first = "q = QuantizeLinear(x, s, z) c = QLinearConv<pads=[1,1,1,1]>(q, s, z, taps, one_scale, zero, s, z)"
    return model_of(f"{first} {OPERATORS[name]} y = DequantizeLinear(r, s, z)", **options)


def operators_of(bundle):
    return {node.op_type for graph, _ in blocks_of(bundle) for node in graph.node}


def stored_types(bundle, size):
    return {t.data_type for graph, _ in blocks_of(bundle) for t in graph.initializer if np.prod(t.dims) == size}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_on_integers_becomes_a_group(tmp_path, name):
    masked = MaskedOutputs(tmp_path, with_operator(name), {"h": 4, "w": 7}, target="qnn", full_check=False)
    for size in ((4, 7), (2, 3)):
        feeds = {"x": noise(1, 4, *size)}
        wanted, got = masked.original.run(None, feeds)[0], masked.session.run(None, feeds)[0]
        np.testing.assert_allclose(got, wanted, atol=1.01 * STEP)
    assert not [kind for kind in operators_of(masked.bundle) if kind.startswith(("QLinear", "QGemm"))]
    assert_heavy_work_in_groups(masked.bundle)
    assert float_work(masked.bundle) == [] or name in ("old softmax", "average", "global")


def test_without_a_target_the_format_stays(tmp_path):
    graphgear.compile(with_operator("gemm"), dims={"h": 4, "w": 7}).save(tmp_path / "a.gears")
    assert {"QGemm", "QLinearConv"} <= operators_of(tmp_path / "a.gears")


def test_onnxruntime_s_own_16_bits_become_the_standard_s(tmp_path):
    nodes = """q = M.QuantizeLinear(x, unit, wide) d = M.DequantizeLinear(q, unit, wide)
        w = M.DequantizeLinear(taps, one_scale, zero) c = Conv<pads=[1,1,1,1]>(d, w)
        r = M.QuantizeLinear(c, unit, wide) y = M.DequantizeLinear(r, unit, wide)"""
    model = model_of(nodes, 17)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(30000, np.uint16), "wide"))
    masked = MaskedOutputs(tmp_path, model, {"h": 4, "w": 7}, target="qnn", full_check=False)
    masked.assert_answers({"x": noise(1, 4, 3, 3)})
    assert float_work(masked.bundle) == []


@pytest.mark.parametrize("name", DYNAMIC)
def test_a_dynamic_product_keeps_its_rounding_and_its_bytes(tmp_path, name):
    model = model_of(f"q, step, at = DynamicQuantizeLinear(x) {DYNAMIC[name]}", shape="1,4,h,4")
    masked = MaskedOutputs(tmp_path, model, {"h": 7}, target="qnn", full_check=False)
    for x in (noise(1, 4, 7, 4), 1 + abs(noise(1, 4, 2, 4)), np.zeros((1, 4, 1, 4), np.float32)):
        masked.assert_answers({"x": x})
    assert not [kind for kind in operators_of(masked.bundle) if "Integer" in kind or "Dynamic" in kind]
    assert stored_types(masked.bundle, 144 if name == "conv" else 16) == {onnx.TensorProto.INT8}


LONE_WEIGHTS = """w = DequantizeLinear<axis=0>(taps, scales, offsets) b = DequantizeLinear<axis=0>(bias, scales)
    y = Conv<pads=[1,1,1,1]>(x, w, b)"""


def test_a_weight_outside_a_group_stays_bytes_for_all_gears(tmp_path):
    masked = MaskedOutputs(tmp_path, model_of(LONE_WEIGHTS, 13), {"h": 3, "w": [4, 7]}, target="qnn", full_check=False)
    masked.assert_answers({"x": noise(1, 4, 3, 5)})
    assert stored_types(masked.bundle, 144) == {onnx.TensorProto.INT8}
    assert not [
        n for graph, is_host in blocks_of(masked.bundle) if is_host for n in graph.node if "Linear" in n.op_type
    ]


@pytest.mark.qnn
def test_qualcomm_s_emulator_takes_them_all(tmp_path):
    """Side by side in one model, since starting the toolchain takes longer than all of them."""
    parts = [with_operator(name, opset=13) for name in ("conv", "gemm", "moves", "average")]
    parts += [model_of(LONE_WEIGHTS, 13), model_of(f"q, step, at = DynamicQuantizeLinear(x) {DYNAMIC['conv']}", 13)]
    model = model_of("y = Neg(x)", 13)
    for number, part in enumerate(parts):
        graph = onnx.compose.add_prefix_graph(part.graph, f"n{number}_", rename_inputs=False)
        model.graph.node.extend(graph.node)
        model.graph.output.extend(graph.output)
        model.graph.initializer.extend(graph.initializer)
    feeds = {"x": noise(1, 4, 5, 6)}
    graphgear.compile(model, dims={"h": 6, "w": 9}, on_miss="mask", target="qnn").save(tmp_path / "a.gears")
    report = graphgear.build(tmp_path / "a.gears", tmp_path / "built", requests=[feeds], separate=True, max_repairs=0)
    (block,) = [block for block in report.blocks if block.verdict == "taken"]
    assert not block.on_cpu
    for got, wanted in zip(graphgear.Session(tmp_path / "built").run(None, feeds), session(model).run(None, feeds)):
        np.testing.assert_allclose(got, wanted, atol=2.01 * STEP)
