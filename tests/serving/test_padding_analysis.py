"""What `--on-miss pad` learns from symbolic sizes: proofs, crops and splits."""

import itertools
import random

import numpy as np
import onnx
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
    ("body", "options", "is_proved"),
    [
        ("y = Exp(x)", {}, True),
        ("y = CumSum(x, one)", {}, True),
        ("y = CumSum<reverse=1>(x, one)", {"pad_values": {"x": 2}}, False),
        ("r = Relu(x)  y = ReduceSum(r, second)", {}, True),
        ("y = ReduceMax(x, second)", {"pad_values": {"x": -np.inf}}, True),
        ("y = ReduceMin(x, second)", {"pad_values": {"x": -np.inf}}, False),
        ("r = Mul(x, x)  y = ReduceMax(r, second)", {}, False),
        ("r = Exp(x)  y = ReduceSum(r, second)", {}, False),
        ("y = ReduceSum(x, second)", {"pad_values": {"x": 1}}, False),
    ],
)
def test_padding_is_plain_only_where_no_node_sees_it(tmp_path, body, options, is_proved):
    padded = Padded(tmp_path, model_of(body), dims=GEARS, **options)
    assert (padded.proved, list(padded.why_masked)) == ((["B", "L"], []) if is_proved else ([], ["L"]))
    padded.assert_serves({"x": noise(3, 5)})


def test_a_proof_is_stored_as_format_1_and_shown_as_proved(cli, tmp_path):
    model = model_of("y = Exp(x)")
    said = cli("compile", saved(model, "m.onnx"), "-o", "m", "--dim", "B=1,4", "--dim", "L=4,8", "--on-miss", "pad").out
    assert "B: proved" in said
    assert ["B", "proved", "yes"] in [line.split()[:3] for line in cli("inspect", "m").out.splitlines()]
    plan = Padded(tmp_path, model, dims=GEARS).plan
    assert (plan["format"], [axis["verdict"] for axis in plan["padding"]["axes"]]) == (3, ["passed", "passed"])


def test_a_crop_follows_a_long_stride_at_every_size(tmp_path):
    text = "g (float[1,1,L] x) => (float[1,1,?] y) { h = Conv<strides=[20]>(x, v)  y = Conv<strides=[16]>(h, w) }"
    padded = Padded(tmp_path, parse(text, v=noise(1, 1, 25), w=noise(1, 1, 17)), dims={"L": [1000, 3000]})
    assert (padded.proved, padded.axes["L"]["smallest"]) == (["L"], 345)
    for length in range(345, 3001, 5):
        padded.assert_serves({"x": noise(1, 1, length)})
        padded.assert_serves({"x": noise(1, 1, max(length - 1, 345))})


def test_an_output_of_two_padded_sizes_needs_masks_and_is_left_uncut_if_padded_anyway(tmp_path):
    text = """g (float[past] k, float[new] x) => (float[?] y) {
        column = Unsqueeze(k, second)  pairs = Add(column, x)  y = Reshape(pairs, flat) }"""
    model, dims, feeds = parse(text, flat=[-1], **NUMBERS), {"past": 4, "new": 8}, {"k": noise(3), "x": noise(5)}
    padded = Padded(tmp_path, model, dims=dims)
    assert 'no crop gives the size new * past of the output "y"' in padded.why_masked["past"]
    padded.assert_serves(feeds)
    assert Padded(tmp_path, model, dims=dims, pad_anyway=True).session.run(None, feeds)[0].shape == (32,)


def test_a_size_that_is_rounded_up_needs_masks_and_is_cut_as_at_the_gears_if_padded_anyway(tmp_path):
    text = (
        "g (float[1,1,L] x) => (float[1,1,?] y) { h = MaxPool<kernel_shape=[1], strides=[4]>(x)  y = Resize(h, , s) }"
    )
    model = parse(text, s=np.float32([1, 1, 4]))
    Padded(tmp_path, model, dims={"L": [16, 32]}).assert_serves({"x": noise(1, 1, 21)})
    padded = Padded(tmp_path, model, dims={"L": [16, 32]}, pad_anyway=True)
    assert "no crop gives the size" in padded.axes["L"]["finding"]
    padded.assert_serves({"x": noise(1, 1, 24)})


@pytest.mark.parametrize("length", [4, [4, 8]])
def test_an_output_with_no_formula_is_refused_even_if_padded_anyway(length):
    text = """g (float[L] x) => (float[?] y) {
        n = Size(x)  f = Cast<to=1>(n)  root = Sqrt(f)  y = Range(start, root, step) }"""
    model = parse(text, start=np.float32(0), step=np.float32(0.25))
    with pytest.raises(graphgear.PaddingError, match='"y" cannot be cut back'):
        graphgear.compile(model, dims={"L": length}, on_miss="pad", pad_anyway=True)


@pytest.mark.dynamic("NonZero")
def test_an_output_that_data_sizes_is_left_whole_if_padded_anyway(tmp_path):
    model = parse("g (float[L] x) => (int64[1,?] y) { y = NonZero(x) }")
    with pytest.warns(graphgear.GraphgearWarning, match='"y" is not cut back'):
        padded = Padded(tmp_path, model, dims={"L": [4, 8]}, pad_anyway=True)
    padded.assert_serves({"x": np.float32([1, 0, 2])})


@pytest.mark.parametrize(
    ("node", "proved"),
    [
        ("ai.onnx.ml.OneHotEncoder<cats_int64s=[3,2]>", ["B"]),
        ("ai.onnx.ml.OneHotEncoder<cats_int64s=[3,2], zeros=0>", []),
        (
            """TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],
                ngram_indexes=[0,1], pool_int64s=[2,3]>""",
            ["B"],
        ),
    ],
    ids=["one hot", "one hot that fails on the padding", "term counts"],
)
def test_a_batch_of_classical_features_is_padded_and_split(tmp_path, node, proved):
    model = parse(f"g (int64[B,3] x) => (float[] y) {{ y = {node}(x) }}", 18, {"ai.onnx.ml": 1})
    padded = Padded(tmp_path, model, dims={"B": [1, 4]})
    assert padded.proved == proved
    for rows in (2, 11):
        padded.assert_serves({"x": 2 + (noise(rows, 3) > 0)})


def test_an_old_opset_is_analysed_and_kept(tmp_path):
    model = parse("g (float[B,1,L] x) => (float[B,1,?] y) { y = Conv<strides=[3]>(x, w) }", 8, w=noise(1, 1, 4))
    padded = Padded(tmp_path, model, dims={"B": [1, 4], "L": [12, 40]})
    assert (padded.proved, padded.splitting) == (["B", "L"], ["B"])
    assert onnx.load(tmp_path / "out" / "block-000.onnx", load_external_data=False).opset_import[0].version == 8
    for length in range(4, 41):
        padded.assert_serves({"x": noise(6, 1, length)})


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
    padded = Padded(tmp_path, model, dims=GEARS, pad_anyway=True)
    assert padded.splitting == splitting
    for name in splitting:
        padded.assert_serves({"x": noise(*{"B": (103, 3), "L": (3, 103)}[name])})


def test_no_request_is_split_past_the_sizes_that_were_analysed(tmp_path):
    model = model_of("s = Shape(x)  b = Gather(s, zero)  big = Greater(b, many)" + branch("big"), many=np.int64(70_000))
    padded = Padded(tmp_path, model, dims={"B": [1, 8192], "L": 1})
    padded.assert_serves({"x": noise(65_536, 1)})
    with pytest.raises(graphgear.NoGearError):
        padded.session.run(None, {"x": noise(70_001, 1)})


def test_a_generated_model_that_is_padded_plainly_serves_every_size_rightly(tmp_path):
    plain = 0
    for seed in range(12):
        model = generate_model(random.Random(seed))
        del model.graph.output[-1]  # It gives a size away.
        del model.graph.output[:-1]
        padded = Padded(tmp_path, model, dims={"batch": [1, 3], "length": [3, 6]})
        if padded.why_masked:
            continue
        plain += 1
        sizes = [
            range(axis["smallest"], 9 if axis["splits"] else top + 1) for axis, top in zip(padded.axes.values(), (3, 6))
        ]
        for batch, length in itertools.product(*sizes):
            if batch <= 3 or length <= 6:
                padded.assert_serves({"x": noise(batch, length, 4, seed=seed)})
    assert plain >= 2
