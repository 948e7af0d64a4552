"""The forms that nncase refuses or gets wrong. With `--toolchain nncase=PYTHON` each is also built, with no repair."""

import json

import numpy as np
import onnx
import pytest
from support.forms import IMAGE, LINE, PICKS, TABLE, Case, side_by_side
from support.models import Outputs, assert_same, noise, operators, parse, run, saved

import graphgear

LSTM_WEIGHTS = "{1x16x3}, {1x16x4}, {1x32}"

FAULTS = {
    "layer norm far from zero": Case(
        LINE,
        "far = Add(x, {30.0}) y = LayerNormalization<axis = 1, epsilon = 0.1>(far, {9x}, {4x9})",
        {"LayerNormalization": 0},
    ),
    "group norm": Case(LINE, "y = GroupNormalization<num_groups = 2>(x, {4x}, {4x})", {"GroupNormalization": 0}, 21),
    "rms norm": Case(LINE, "far = Add(x, {1.0}) y = RMSNormalization(far, {9x})", {"RMSNormalization": 0}, 23),
    "gelu": Case(LINE, 'y = Gelu<approximate = "tanh">(x)', {"Gelu": 0}, 20),
    "unlikely class": Case(LINE, "far = Mul(x, {100.0}) y = LogSoftmax<axis = 1>(far)", {"LogSoftmax": 0}),
    "old softmax": Case(LINE, "y = Softmax<axis = 0>(x)", {"Softmax": 1}, 11),
    "large softplus": Case(LINE, "far = Mul(x, {100.0}) y = Softplus(far)", {"Softplus": 0}),
    "swish with a slope": Case(LINE, "s = Mul({1.702}, x) gate = Sigmoid(s) y = Mul(gate, x)", {"Div": 1}),
    "hard gate": Case(LINE, "gate = HardSigmoid<beta = 0.4>(x) y = Mul(x, gate)", {"HardSigmoid": 0}),
    "maximum of three": Case(LINE, "y = Max(x, {9x}, {4x1})", {"Max": 2}),
    "merge after a transpose": Case(
        (4, 2, 4), "t = Transpose<perm = [0, 2, 1]>(x) y = Reshape(t, {4, 8})", {"Gather": 1}
    ),
    "split before a transpose": Case(
        (4, 8), "r = Reshape(x, {4, 4, 2}) n = Neg(r) y = Transpose<perm = [0, 2, 1]>(n)", {"Gather": 1}
    ),
    "product between reshapes": Case(
        (4, 8), "r = Reshape(x, {4, 4, 2}) p = Mul(r, {4x4x1}) y = Reshape(p, {4, 8})", {"Gather": 2}
    ),
    "matrices after a transpose": Case(
        (3, 2, 8, 3), "t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(t, {8x5})", {"Gather": 1}
    ),
    "broadcast in five axes": Case((2, 3, 4, 5, 6), "y = Add(x, {5x1})", {"Add": 1}),
    "transpose of five axes": Case(
        (4, 8, 8), "r = Reshape(x, {4, 4, 2, 2, 4}) y = Transpose<perm = [0, 2, 4, 1, 3]>(r)", {"Transpose": 0}
    ),
    "slice in six axes": Case((2, 3, 4, 5, 6, 2), "y = Slice(x, {1,}, {3,}, {2,})", {"Slice": 1}),
    "slice without axes": Case(LINE, "y = Slice(x, {1, -3}, {2, 99})", {"Slice": 2}),
    "slice backwards": Case(LINE, "y = Slice(x, {-1, 1}, {-9999999999, 4}, {2, 1}, {-2, 2})", {"Gather": 1}),
    "uneven split": Case(LINE, "a, y = Split<axis = -1, num_outputs = 2>(x)", {"Split": 0}),
    "negative elements": Case(TABLE, f"{PICKS} y = GatherElements<axis = 1>(x, picks)", {"Where": 1}),
    "negative places": Case((5, 2), f"{PICKS} y = GatherND({{3x4x2}}, picks)", {"Where": 1}),
    "negative row": Case(TABLE, "rows = Reshape({1, -1}, {2, 1}) y = ScatterND(x, rows, {2x3})", {"ScatterND": 1}),
    "pad on named axes": Case(LINE, "y = Pad(x, {2, -1}, {1.5}, {-2,})", {"Pad": 0}),
    "reflection of a cut": Case(LINE, 'y = Pad<mode = "reflect">(x, {0, 1, -2, 0, 0, 3})', {"Pad": 0}),
    "wrap": Case(LINE, 'y = Pad<mode = "wrap">(x, {0, 0, 2, 0, 0, 3})', {"Pad": 0}),
    "filled pad before a conv": Case(LINE, "p = Pad(x, {0, 0, 1, 0, 0, 1}, {2.0}) y = Conv(p, {3x4x3})", {"Pad": 0}),
    "pad before an average": Case(
        LINE, "p = Pad(x, {0, 0, 1, 0, 0, 1}) y = AveragePool<kernel_shape = [3]>(p)", {"Pad": 0}
    ),
    **{
        f"{kind} with {attributes}": Case(
            IMAGE, f"y = {kind}<kernel_shape = [3, 3], {attributes}>(x)", {"Concat": count}
        )
        for kind, attributes, count in [
            ("MaxPool", "pads = [1, 0, 2, 0], dilations = [2, 1]", 1),
            ("MaxPool", "strides = [2, 2], ceil_mode = 1", 0),
            ("MaxPool", 'strides = [1, 2], auto_pad = "SAME_UPPER"', 0),
            ("AveragePool", 'strides = [1, 2], auto_pad = "SAME_LOWER"', 2),
            ("AveragePool", "strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1", 2),
            ("AveragePool", "strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1", 2),
        ]
    },
    "cubic resize": Case(IMAGE, 'y = Resize<mode = "cubic">(x, , {1.0, 1.0, 2.0, 2.0})', {"Resize": 0}),
    "shrinking resize": Case(IMAGE, 'y = Resize<mode = "linear">(x, , {1.0, 1.0, 0.6, 0.6})', {"Resize": 0}),
    "resized line": Case(LINE, "y = Resize(x, , , {2, 4, 18})", {"Resize": 0}),
    "transposed groups": Case(
        IMAGE, "y = ConvTranspose<group = 2, strides = [2, 1]>(x, {4x3x3x2}, {6x})", {"ConvTranspose": 2}
    ),
    **{
        f"ConvTranspose with {attributes}": Case(
            LINE, f"y = ConvTranspose<strides = [2], {attributes}>(x, {{4x3x3}}, {{3x}})", {"Add": 1}
        )
        for attributes in (
            "pads = [1, 0], output_padding = [1]",
            'auto_pad = "SAME_UPPER"',
            'auto_pad = "SAME_LOWER"',
            "output_shape = [18]",
            "output_shape = [20]",
        )
    },
    "volume": Case(
        (2, 4, 5, 6, 5),
        "y = Conv<strides = [2, 1, 2], pads = [1, 0, 1, 2, 1, 0], dilations = [2, 1, 1], group = 2>"
        "(x, {6x2x2x3x3}, {6x})",
        {"Conv": 2},
    ),
    "lstm of two rows": Case(
        (257, 2, 3), f"s, h, y = LSTM<hidden_size = 4>(x, {LSTM_WEIGHTS}, , {{1x2x4}}, {{1x2x4}})", {"LSTM": 2}
    ),
    "lstm with one result": Case((257, 1, 3), f"y = LSTM<hidden_size = 4>(x, {LSTM_WEIGHTS})", {"LSTM": 1}),
    "lstm both ways": Case(
        (257, 1, 3), 'y = LSTM<hidden_size = 4, direction = "bidirectional">(x, {2x16x3}, {2x16x4})', {"LSTM": 2}
    ),
    "lstm far from zero": Case(
        (2, 1, 3), f"far = Mul(x, {{1000.0}}) s, h, y = LSTM<hidden_size = 4>(far, {LSTM_WEIGHTS})", {"LSTM": 0}
    ),
    "product of integers": Case(TABLE, f"{PICKS} y = MatMul(picks, {{16777217, -2, 3}})", {"MatMul": 1}),
    "gru": Case((3, 2, 3), "y = GRU<hidden_size = 4>(x, {1x12x3}, {1x12x4})", {"GRU": 0}),
}
NEAR_MISSES = {
    "gate of another": Case(LINE, "s = Mul(x, {1.702}) gate = Sigmoid(s) y = Mul(gate, s)", {"Div": 0}),
    "hard swish": Case(LINE, "gate = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, gate)", {"HardSigmoid": 1}),
    "merge of other sizes": Case((3, 2, 4), "t = Transpose<perm = [0, 2, 1]>(x) y = Reshape(t, {3, 8})", {"Gather": 0}),
    "real squeeze": Case((3, 1, 4), "t = Transpose<perm = [2, 1, 0]>(x) y = Reshape(t, {4, 3})", {"Gather": 0}),
    "plain slice": Case(LINE, "y = Slice(x, {1, 1}, {4, 9}, {1, 2}, {1, 2})", {"Slice": 1}),
    "even split": Case(LINE, "a, y = Split<axis = 1, num_outputs = 2>(x)", {"Split": 1}),
    "zeros before a conv": Case(LINE, "p = Pad(x, {0, 0, 1, 0, 0, 2}) y = Conv(p, {3x4x3})", {"Pad": 1}),
    "padded average": Case(LINE, "y = AveragePool<kernel_shape = [3], pads = [1, 2]>(x)", {"Concat": 0}),
    "maximum of a relu": Case(LINE, "r = Relu(x) y = MaxPool<kernel_shape = [3], pads = [1, 2]>(r)", {"Gather": 0}),
    "doubled image": Case(IMAGE, 'y = Resize<mode = "linear">(x, , {1.0, 1.0, 2.0, 2.0})', {"Resize": 1}),
    "transposed channels": Case(IMAGE, "y = ConvTranspose<group = 4>(x, {4x1x3x2})", {"ConvTranspose": 1}),
}
FOR_THE_HOST = {
    "Atan": Case(LINE, "y = Atan(x)", {}),
    "AveragePool": Case(LINE, "y = AveragePool<kernel_shape = [2], dilations = [2]>(x)", {}),
    "Mod": Case(TABLE, f"{PICKS} y = Mod(picks, {{3}})", {}),
    "QuantizeLinear": Case(LINE, "y = QuantizeLinear(x, {0.1})", {}),
    "Round": Case(LINE, "signs = Sign(x) halves = Mul(signs, {1.5}) y = Round(halves)", {}),
    "ScatterND": Case(TABLE, 'rows = Reshape({1, 1}, {2, 1}) y = ScatterND<reduction = "add">(x, rows, {2x3})', {}),
    "TopK": Case(LINE, "ties = Round(x) top, y = TopK(ties, {4,})", {}),
}


@pytest.mark.parametrize("name", FAULTS | NEAR_MISSES)
def test_the_target_keeps_the_values(tmp_path, name):
    case = (FAULTS | NEAR_MISSES)[name]
    made = Outputs(tmp_path, case.model(), case.request(), tolerance=1e-4, full_check=False, target="nncase")
    assert {kind: made.operators[kind] for kind in case.counts} == case.counts


@pytest.mark.parametrize("kind", FOR_THE_HOST)
def test_what_nncase_lacks_goes_to_the_host(tmp_path, kind):
    graphgear.compile(FOR_THE_HOST[kind].model(), target="nncase").save(tmp_path / "in.gears")
    blocks = json.loads((tmp_path / "in.gears/plan.json").read_text())["blocks"]
    (block,) = [block for block in blocks if kind in operators(tmp_path / "in.gears" / block["file"])]
    assert block["host"]


@pytest.mark.parametrize(("activation", "needs_infinity"), [("Relu", False), ("Tanh", True)])
def test_a_masked_pool_of_a_rectified_image_can_be_quantised(tmp_path, activation, needs_infinity):
    nodes = f"a = {activation}(x) y = MaxPool<kernel_shape = [3], pads = [1, 1]>(a)"
    model = parse(f"g (float[2, 4, n] x) => (float[2, 4, n] y) {{ {nodes} }}")
    graphgear.compile(model, dims={"n": 8}, on_miss="mask", target="nncase").save(tmp_path / "in.gears")
    request = {"x": noise(2, 4, 5)}
    assert_same(graphgear.Session(tmp_path / "in.gears").run(None, request), run(model, request))
    constants = [each for file in tmp_path.glob("in.gears/*.onnx") for each in onnx.load(file).graph.initializer]
    assert any(np.isinf(onnx.numpy_helper.to_array(each)).any() for each in constants) == needs_infinity


@pytest.mark.parametrize("opset", sorted({case.opset for case in FAULTS.values()}))
def test_nncase_computes_them_without_repair(tmp_path, toolchain, python, opset):
    if toolchain != "nncase":
        pytest.skip("these are the faults of nncase")
    model, request = side_by_side([c for c in (FAULTS | NEAR_MISSES | FOR_THE_HOST).values() if c.opset == opset])
    graphgear.compile(model, target="nncase").save(tmp_path / "in.gears")
    graphgear.build(tmp_path / "in.gears", tmp_path / "out", python=python, requests=[request], max_repairs=0)
    assert_same(graphgear.Session(tmp_path / "out", python=python).run(None, request), run(model, request), 1e-3)


def test_a_float_build_says_that_it_does_not_use_the_npu(tmp_path, cli, faulty, bundle_of):
    bundle, python = bundle_of(FAULTS["maximum of three"].model()), faulty({}).python
    assert not graphgear.build(bundle, tmp_path / "floats", python=python).uses_npu
    warning = cli("build", bundle, "-o", "out", "--python", python).err
    assert "does not use the NPU" in " ".join(warning.split())


def test_the_summary_says_so_too(tmp_path, cli):
    model = saved(FAULTS["maximum of three"].model(), tmp_path / "in.onnx")
    summary = cli("compile", model, "-o", "in.gears", "--target", "nncase").out
    assert "everything, unless it is compiled with --quantise" in " ".join(summary.split())
