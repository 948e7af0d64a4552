"""What `--on-miss pad` learns from symbolic sizes: proofs, crops and splits."""

import itertools
import random

import numpy as np
import pytest
from support.models import noise, parse, saved
from support.padding import Padded
from support.shape_arithmetic import generate_model

import graphgear

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "first": [0], "second": [1]}
GEARS = {"B": [1, 4], "L": [4, 8]}


def model_of(body, outputs="float[] y", opset=18, **weights):
    return parse(f"g (float[B,L] x) => ({outputs}) {{ {body} }}", opset, **NUMBERS, **weights)


def branch(condition):
    return f"""y = If({condition}) <then_branch = a () => (float[?,?] p) {{ p = Neg(x) }},
                                    else_branch = b () => (float[?,?] q) {{ q = Relu(x) }}>"""


@pytest.mark.parametrize(
    ("body", "options", "length"),
    [
        ("y = Exp(x)", {}, "proved"),
        ("y = CumSum(x, one)", {}, "proved"),
        ("r = Relu(x)  y = ReduceSum(r, second)", {}, "proved"),
        ("y = ReduceMax(x, second)", {"pad_values": {"x": -np.inf}}, "proved"),
        ("r = Mul(x, x)  y = ReduceMax(r, second)", {}, "passed"),
        ("r = Exp(x)  y = ReduceSum(r, second)", {}, "failed"),
        ("y = ReduceSum(x, second)", {"pad_values": {"x": 1}}, "failed"),
    ],
)
def test_an_axis_is_proved_only_where_no_node_sees_its_padding(tmp_path, body, options, length):
    padded = Padded(tmp_path, model_of(body), dims=GEARS, pad_anyway=True, **options)
    assert padded.verdicts == {"B": "proved", "L": length}
    padded.assert_serves({"x": noise(3, 8 if length == "failed" else 5)})


def test_a_proof_is_stored_as_format_1_and_shown_as_proved(cli, tmp_path):
    model = model_of("r = Mul(x, x)  [peak] y = ReduceMax(r, second)")
    said = cli("compile", saved(model, "m.onnx"), "-o", "m", "--dim", "B=1,4", "--dim", "L=4,8", "--on-miss", "pad").out
    assert "B: proved" in said
    assert 'reaches ReduceMax "peak"; --on-miss mask' in said
    assert ["B", "proved", "yes"] in [line.split()[:3] for line in cli("inspect", "m").out.splitlines()]
    plan = Padded(tmp_path, model, dims=GEARS).plan
    assert (plan["format"], [axis["verdict"] for axis in plan["padding"]["axes"]]) == (1, ["passed", "passed"])


def test_a_size_that_a_branch_gives_back_is_seen():
    body = """top = ReduceMax<keepdims=0>(gate)  is_on = Greater(top, nothing)
        y = If(is_on) <then_branch = a () => (int64[1] p) { p = Shape(x) },
                       else_branch = b () => (int64[1] q) { q = Identity(first) }>"""
    model = parse(f"g (float[L] x, float[2] gate) => (int64[1] y) {{ {body} }}", nothing=np.float32(0), first=[0])
    with pytest.raises(graphgear.PaddingError, match='changes the output "y"'):
        graphgear.compile(model, dims={"L": 8}, on_miss="pad")


def test_nothing_is_proved_where_padding_serves_sizes_that_the_original_refuses(tmp_path):
    model = parse("g (float[L] x) => (float[?,2] y) { y = Reshape(x, pairs) }", pairs=[-1, 2])
    padded = Padded(tmp_path, model, dims={"L": [4, 8]})
    assert padded.verdicts == {"L": "passed"}
    assert 'sizes that Reshape "y" refuses' in padded.axes["L"]["finding"]
    padded.assert_serves({"x": noise(6)})


@pytest.mark.dynamic("Expand")
def test_a_padded_axis_that_is_broadcast_to_a_fed_size_is_left_to_the_test():
    model = parse("g (float[L] x, int64[1] count) => (float[?] y) { y = Expand(x, count) }")
    with pytest.raises(graphgear.PaddingError, match='axis "L"'):
        graphgear.compile(model, dims={"L": 5}, on_miss="pad")


def test_a_crop_follows_a_long_stride_at_every_size(tmp_path):
    text = "g (float[1,1,L] x) => (float[1,1,?] y) { h = Conv<strides=[20]>(x, v)  y = Conv<strides=[16]>(h, w) }"
    padded = Padded(tmp_path, parse(text, v=noise(1, 1, 25), w=noise(1, 1, 17)), dims={"L": [1000, 3000]})
    assert (padded.verdicts, padded.axes["L"]["smallest"]) == ({"L": "proved"}, 345)
    for length in range(345, 3001, 5):
        padded.assert_serves({"x": noise(1, 1, length)})
        padded.assert_serves({"x": noise(1, 1, max(length - 1, 345))})


def test_an_output_of_two_padded_sizes_is_refused_and_is_left_uncut_if_padded_anyway(tmp_path):
    text = """g (float[past] k, float[new] x) => (int64[?] y) {
        c = Concat<axis=0>(k, x)  n = Size(c)  y = Range(zero, n, one) }"""
    model, dims = parse(text, **NUMBERS), {"past": 16, "new": 8}
    with pytest.raises(graphgear.PaddingError, match=r'"y" uncut: its axis 0 has the size new \+ past'):
        graphgear.compile(model, dims=dims, on_miss="pad")
    padded = Padded(tmp_path, model, dims=dims, pad_anyway=True)
    assert padded.session.run(None, {"k": noise(5), "x": noise(3)})[0].shape == (24,)


def test_a_size_that_is_rounded_up_is_cut_by_a_guess_if_padded_anyway(tmp_path):
    text = (
        "g (float[1,1,L] x) => (float[1,1,?] y) { h = MaxPool<kernel_shape=[1], strides=[4]>(x)  y = Resize(h, , s) }"
    )
    padded = Padded(tmp_path, parse(text, s=np.float32([1, 1, 4])), dims={"L": [16, 32]}, pad_anyway=True)
    assert padded.verdicts == {"L": "failed"}
    assert "cut by a guess" in padded.axes["L"]["finding"]
    padded.assert_serves({"x": noise(1, 1, 24)})


def test_a_derived_axis_is_padded_with_those_that_it_follows(tmp_path):
    text = """g (float[past] k, float[new] x, float[total] mask) => (float[?] y) {
        all = Concat<axis=0>(k, x)  y = Mul(all, mask) }"""
    model = parse(text)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + new"
    padded = Padded(tmp_path, model, dims={"past": 1, "new": [4, 8]})
    assert padded.verdicts == {"new": "passed", "past + new": "passed"}
    for new in range(1, 9):
        padded.assert_serves({"k": noise(1), "x": noise(new), "mask": noise(1 + new)})
    with pytest.raises(graphgear.PaddingError, match='axis "past" from'):
        graphgear.compile(model, dims={"past": [4, 8], "new": 1}, on_miss="pad")


@pytest.mark.parametrize(
    ("opset", "body"),
    [(8, "MatMul(x, w)"), (18, "ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1], zeros=1>(x)")],
    ids=["an old opset", "an operator with no rule"],
)
def test_a_model_that_is_beyond_the_analysis_is_measured_and_tested(tmp_path, opset, body):
    model = parse(f"g (float[B,3] x) => (float[] y) {{ y = {body} }}", opset, {"ai.onnx.ml": 1}, w=noise(3, 3))
    padded = Padded(tmp_path, model, dims={"B": [1, 4]})
    assert (padded.verdicts, padded.splitting) == ({"B": "passed"}, ["B"])
    for rows in (2, 3, 11):
        padded.assert_serves({"x": noise(rows, 3)})


def test_a_stride_is_measured_where_the_opset_is_too_old_to_analyse(tmp_path):
    model = parse("g (float[1,1,L] x) => (float[1,1,?] y) { y = Conv<strides=[3]>(x, w) }", 8, w=noise(1, 1, 4))
    padded = Padded(tmp_path, model, dims={"L": [12, 40]})
    for length in range(4, 41):
        padded.assert_serves({"x": noise(1, 1, length)})


@pytest.mark.parametrize(
    ("body", "outputs", "splitting"),
    [
        ("y = Relu(x)", "float[] y", ["B", "L"]),
        ("y = CumSum(x, one)", "float[] y", ["B"]),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "float[] y", []),
        ("y = Relu(x)  hot = Greater(x, far)  n = Cast<to=7>(hot)  k = ReduceSum(n)", "float[] y, int64[] k", []),
        ("t = Transpose(x)  y = MatMul(x, t)", "float[] y", []),
        ("s = Shape(x)  b = Gather(s, zero)  big = Greater(b, many)" + branch("big"), "float[] y", ["L"]),
        ("s = Shape(x)  n = Gather(s, one)  big = Greater(n, many)" + branch("big"), "float[] y", ["B"]),
    ],
    ids=["alone", "running sum", "one range", "rare count", "axis twice", "large batch", "large length"],
)
def test_an_axis_is_split_only_if_its_positions_never_interact(tmp_path, body, outputs, splitting):
    model = model_of(body, outputs, far=np.float32(50), many=np.int64(100))
    padded = Padded(tmp_path, model, dims=GEARS, sample={"x": noise(1, 1)} if "Dynamic" in body else None)
    assert padded.splitting == splitting
    for name in splitting:
        padded.assert_serves({"x": noise(*{"B": (103, 3), "L": (3, 103)}[name])})


@pytest.mark.parametrize(
    "body",
    [
        "a = Abs(x)  top = ReduceMax(a)  y = Div(x, top)",
        "y = Relu(x)  a = Abs(x)  over = Sub(a, far)  r = Relu(over)  k = ReduceSum(r)",
    ],
    ids=["rows that a repeated sample makes equal", "an output that does not follow the axis"],
)
def test_without_the_analysis_a_split_is_refused_too(tmp_path, body):
    outputs = "float[] y, float[] k" if "k =" in body else "float[] y"
    model = parse(f"g (float[B,3] x) => ({outputs}) {{ {body} }}", 8, far=np.float32(50))
    padded = Padded(tmp_path, model, dims={"B": [1, 4]}, sample={"x": noise(1, 3)})
    assert (padded.verdicts, padded.splitting) == ({"B": "passed"}, [])


def test_a_generated_model_that_is_accepted_serves_every_size_rightly(tmp_path):
    accepted = 0
    for seed in range(12):
        model = generate_model(random.Random(seed))
        del model.graph.output[-1]  # It gives a size away.
        del model.graph.output[:-1]
        try:
            padded = Padded(tmp_path, model, dims={"batch": [1, 3], "length": [3, 6]})
        except graphgear.PaddingError:
            continue
        accepted += 1
        sizes = [
            range(axis["smallest"], 9 if axis["splits"] else top + 1) for axis, top in zip(padded.axes.values(), (3, 6))
        ]
        for batch, length in itertools.product(*sizes):
            if batch <= 3 or length <= 6:
                padded.assert_serves({"x": noise(batch, length, 4, seed=seed)})
    assert accepted >= 2
