"""Infinities, NaN, overflow and rounding: the real elements get what the original gives them, and nothing else."""

from itertools import product

import numpy as np
import pytest
from support.blocks import obstacles
from support.masking import MaskedOutputs
from support.models import noise, parse

import graphgear

SPECIALS = np.float32([np.inf, -np.inf, np.nan])
SIGNAL = "float[1, 2, n] x"
WEIGHTS = {"w": noise(2, 2, 3), "last": np.int64([2]), "pads": np.int64([0, 0, 0, 0, 0, 2])}


def masked(folder, inputs, nodes, dims, *, result="float", opset=19, options=(), **weights):
    used = {name: array for name, array in (WEIGHTS | weights).items() if f" {name})" in nodes or f" {name}," in nodes}
    model = parse(f"g ({inputs}) => ({result}[] y) {{ {nodes} }}", opset, **used)
    made = MaskedOutputs(folder, model, dims, tolerance=1e-4, full_check=False, **dict(options))
    assert not obstacles(made.bundle)
    return made


def assert_each_run(made, feeds, check):
    (wanted,) = made.original.run(None, feeds)
    for run in made.runs:
        check(run(None, feeds)[0], wanted)


def assert_close(got, wanted):
    """An infinity must be the same infinity, and a NaN must be a NaN."""
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


def assert_equal(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum(a, last)",
        "y = ReduceMean(a, last)",
        "y = Softmax(a)",
        "p = Softmax(a) y = Pad(p, pads)",
        "t = Transpose<perm=[0,2,1]>(a) y = MatMul(a, t)",
        "t = Transpose<perm=[0,2,1]>(x) scores = MatMul(t, a) p = Softmax(scores) y = MatMul(p, t)",
        "y = Conv<pads=[1,1]>(a, w)",
        "y = AveragePool<kernel_shape=[3], pads=[1,1]>(a)",
        "z = Pad(x, pads) scaled = Mul(z, bias) y = Pad(scaled, pads)",
        "s = Sigmoid(a) y = ReduceSum(s, last)",
    ],
)
def test_a_number_that_is_broadcast_into_the_padding_stays_there(tmp_path, nodes):
    made = masked(tmp_path, f"{SIGNAL}, float[2, 1] bias", f"a = Add(x, bias) {nodes}", {"n": 5})
    for special, length in product(SPECIALS, (1, 4)):
        assert_each_run(made, {"x": np.abs(noise(1, 2, length)), "bias": np.float32([[0.5], [special]])}, assert_close)


def test_an_overflow_in_the_padding_alone_stays_there(tmp_path):
    nodes = "hidden = Sub(x, one) large = Mul(hidden, huge) twice = Add(large, large) y = ReduceSum(twice)"
    made = masked(tmp_path, "float[n] x", nodes, {"n": 4}, one=np.float32(1), huge=np.float32(3e38))
    assert_each_run(made, {"x": np.ones(3, np.float32)}, assert_equal)


def test_attention_to_no_keys_gives_zeros(tmp_path):
    made = masked(tmp_path, "float[2, n] s, float[n, 3] v", "p = Softmax(s) y = MatMul(p, v)", {"n": 4})
    assert_each_run(made, {"s": noise(2, 0), "v": noise(0, 3)}, assert_equal)


def test_a_fill_keeps_the_sign_of_a_zero(tmp_path):
    made = masked(tmp_path, SIGNAL, "p = Pad(x, pads) y = Reciprocal(p)", {"n": 4})
    assert_each_run(made, {"x": np.float32([[[-0.0, 0.0], [0.0, -0.0]]])}, assert_equal)


@pytest.mark.parametrize("node", ["Conv<dilations=[2]>", "ConvTranspose<strides=[2]>"])
def test_the_zeros_that_lengthen_a_kernel_do_not_meet_an_infinity(tmp_path, node):
    made = masked(tmp_path, "float[1, 1, 9] x, float[1, 1, k] v", f"y = {node}(x, v)", {"k": 4})
    for specials, width in product(product(SPECIALS, repeat=2), (2, 3)):
        image = noise(1, 1, 9)
        image[0, 0, [4, 6]] = specials
        assert_each_run(made, {"x": image, "v": np.float32([[[1, -2, 3][:width]]])}, assert_close)


def test_the_last_row_of_a_cache_is_not_repeated_into_its_padding(tmp_path):
    inputs = ", ".join(f"float[1, 1, {rows}, 2] {name}" for rows, name in zip("nnnpp", ("q", "k", "v", "pk", "pv")))
    made = masked(tmp_path, inputs, "y, keys, values = Attention(q, k, v, , pk, pv)", {"n": 2, "p": 4}, opset=23)
    feeds = {name: noise(1, 1, 1, 2, seed=seed) for seed, name in enumerate(("q", "k", "v", "pk", "pv"))}
    feeds["v"][..., 0] = np.inf
    assert_each_run(made, feeds, assert_close)


@pytest.mark.parametrize("target", [None, "qnn"])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceMean(x)",
        "y = ReduceMean<keepdims=0>(x, last)",
        "y = GlobalAveragePool(x)",
        "y = AveragePool<kernel_shape=[7,7], pads=[3,3,3,3]>(x)",
    ],
)
def test_a_mean_is_exact_where_the_original_is(tmp_path, nodes, target):
    made = masked(tmp_path, "float[1, 2, h, w] x", nodes, {"h": 300, "w": 11}, options={"target": target})
    whole_numbers = np.random.default_rng(0).integers(0, 256, (1, 2, 300, 11)).astype(np.float32)
    for height, width in product((1, 11, 17, 257, 299), (1, 7, 11)):
        assert_each_run(made, {"x": whole_numbers[:, :, :height, :width].copy()}, assert_equal)


@pytest.mark.parametrize("target", [None, "qnn", "rknn"])
def test_a_mean_of_float16_neither_vanishes_nor_overflows(tmp_path, target):
    nodes, options = "mean = ReduceMean(x) y = MatMul(mean, one)", {"target": target}
    one = np.ones((1, 1), np.float16)
    made = masked(tmp_path, "float16[1, n] x", nodes, {"n": 70000}, result="float16", options=options, one=one)
    for value, length in product((0.01, 60000), (1, 300, 69999)):
        for run in made.runs:
            (got,) = run(None, {"x": np.full((1, length), value, np.float16)})
            np.testing.assert_allclose(got, value, rtol=3e-3)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [("int32", [2**31 - 1, 2**31 - 3, 2**31 - 5]), ("int32", [-7, 0, 0]), ("int64", [2**62, 2**62, 2**62])],
)
@pytest.mark.recent_runtime
def test_a_mean_of_integers_does_not_overflow(tmp_path, name, numbers):
    made = masked(tmp_path, f"{name}[n] x", "y = ReduceMean(x)", {"n": 8}, result=name)
    assert_each_run(made, {"x": np.array(numbers, name)}, assert_equal)


STEPS = "float[n, 1, 1] x, int32[1] length"
CELL = {"a": noise(1, 1, 1), "r": noise(1, 1, 1, seed=1)}
FED_LIMITS = {
    "ReverseSequence": (STEPS, "wide = Cast<to=7>(length) y = ReverseSequence(x, wide)", (3, 1, 1), 3),
    "RNN": (STEPS, "all, y = RNN<hidden_size=1>(x, a, r, , length)", (3, 1, 1), 3),
    "RoiAlign": (
        "float[n, 1, 2, 2] x, int32[1] length",
        "owner = Cast<to=7>(length) y = RoiAlign(x, box, owner)",
        (3, 1, 2, 2),
        2,
    ),
    "Attention": (
        "float[1, 1, n, 2] x, int32[1] length",
        "count = Cast<to=7>(length) y = Attention(x, x, x, , , , count)",
        (1, 1, 3, 2),
        3,
    ),
}


@pytest.mark.parametrize("name", FED_LIMITS)
@pytest.mark.recent_runtime
def test_a_fed_length_or_row_past_the_real_size_is_refused(tmp_path, name):
    inputs, nodes, shape, most = FED_LIMITS[name]
    opset = 24 if name == "Attention" else 19
    made = masked(tmp_path, inputs, nodes, {"n": 8}, opset=opset, box=np.float32([[0, 0, 1, 1]]), **CELL)
    made.assert_answers({"x": noise(*shape), "length": np.int32([most])})
    too_far = {"x": noise(*shape), "length": np.int32([most + 1])}
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        made.original.run(None, too_far)
    with pytest.raises(graphgear.GraphgearError):
        made.session.run(None, too_far)
    made.assert_refuses(too_far)
