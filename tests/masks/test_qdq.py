"""A Q/DQ model stays one under masks."""

import numpy as np
import pytest
from support.masking import MaskedOutputs, NaNPadded
from support.models import noise, session
from support.qdq import Network, assert_heavy_work_in_groups, blocks_of, float_work

IMAGES = "(float[1,4,h,w] x) => (float[1,4,?,?] y)"


def conv(attributes, *kernel):
    return lambda n, x: n.rounded(n.node(f"Conv<{attributes}>", x, n.weight(4, 4, *kernel, axis=0)), -3, 5)


def moving(op, *constants):
    return lambda n, x: n.rounded(
        n.node(op, x, *(c if isinstance(c, str) else n.constant(c) for c in constants)), like=x
    )


def transposed_conv(n, x):
    return n.rounded(n.node("ConvTranspose<strides=[1,2], pads=[1,0,1,1]>", x, n.weight(4, 4, 3, 3, axis=1)))


def products(n, x):
    turned = moving("Transpose<perm=[0,1,3,2]>")(n, x)
    return n.rounded(n.node("MatMul", n.rounded(n.node("MatMul", x, turned), -16, 16), x), -64, 64)


def linear(n, x):
    rows = moving("Transpose<perm=[0,2,3,1]>")(n, x)
    product = n.node("MatMul", rows, n.node("Transpose", n.weight(4, 4, axis=0)))
    return n.rounded(n.node("Transpose<perm=[0,3,1,2]>", product))


def softmax(n, x):
    return n.rounded(n.node("Softmax", n.rounded(x, -20, 12)), 0, 1)


def excitation(n, x):
    return n.rounded(n.node("Add", x, n.rounded(n.node("GlobalAveragePool", x), -2, 3)))


def average(n, x):
    return n.rounded(n.node("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>", x), -3, 3)


EXACT_LAYERS = {
    "padded": conv("pads=[1,1,1,1]", 3, 3),
    "same": conv('auto_pad="SAME_UPPER", strides=[2,2]', 3, 3),
    "dilated": conv("pads=[0,2,0,2], dilations=[1,2]", 1, 3),
    "transposed": transposed_conv,
    "products": products,
    "linear": linear,
    "softmax": softmax,
    "max_pool": moving("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>"),
    "same_max_pool": moving('MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">'),
    "joined": lambda n, x: n.rounded(n.node("Concat<axis=3>", x, x), like=x),
    "reversed": moving("Slice", np.array([-1]), np.array([-99]), np.array([3]), np.array([-1])),
    "bordered": moving("Pad", np.array([0, 0, 1, 0, 0, 0, 0, 2])),
    "resized": moving('Resize<mode="nearest">', '""', np.array([1, 1, 1, 1.5], np.float32)),
}
MEANS = {"excitation": excitation, "average": average}
POINTWISE = conv("group=1", 1, 1)
"""It keeps a small block from going to the host."""


def stacked(layers, dtype=np.uint8, seed=0):
    network = Network(dtype, seed)
    value = network.rounded("x")
    for layer in layers:
        value = layer(network, value)
    return network.model(IMAGES, value)


def steps_apart(masked, feeds, step):
    (wanted,) = masked.original.run(None, feeds)
    return max(np.abs(run(None, feeds)[0] - wanted).max() for run in masked.runs) / step


@pytest.mark.parametrize("name", EXACT_LAYERS)
def test_a_masked_layer_is_exact_and_has_no_floats(tmp_path, name):
    model = stacked([EXACT_LAYERS[name], EXACT_LAYERS["padded"]])
    masked = MaskedOutputs(tmp_path, model, {"h": 6, "w": 9}, tolerance=0, target="qnn")
    for size in ((6, 9), (5, 4), (1, 1)):
        masked.assert_answers({"x": 2 * noise(1, 4, *size)})
    assert float_work(masked.bundle) == []


@pytest.mark.parametrize("seed", range(20))
def test_random_networks_keep_their_answer_and_their_groups(tmp_path, seed):
    random = np.random.default_rng(seed)
    forms = [(None, np.int8), ("qnn", np.uint8), ("rknn", np.int8), ("qnn", np.uint16), ("nncase", np.uint8)]
    target, dtype = forms[seed % len(forms)]
    # Sixteen bits show the last digit of a float, which a softmax may round otherwise.
    names = [name for name in EXACT_LAYERS if name != "softmax" or dtype != np.uint16]
    layers = [EXACT_LAYERS[name] for name in random.choice(names, 4)]
    model = stacked([*layers, EXACT_LAYERS["padded"]], dtype, seed)
    masked = MaskedOutputs(tmp_path, model, {"h": 5, "w": [4, 7]}, tolerance=0, target=target)
    for _ in range(4):
        masked.assert_answers({"x": 2 * noise(1, 4, random.integers(1, 6), random.integers(1, 8), seed=seed)})
    assert_heavy_work_in_groups(masked.bundle)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16])
@pytest.mark.parametrize("name", MEANS)
def test_a_mean_is_done_in_16_bits(tmp_path, name, dtype):
    masked = MaskedOutputs(tmp_path, stacked([POINTWISE, MEANS[name]], dtype), {"h": 12, "w": 16}, target="qnn")
    for size in ((12, 16), (7, 9), (1, 2)):
        assert steps_apart(masked, {"x": noise(1, 4, *size)}, 8 / 255) <= (0.2 if dtype == np.uint16 else 1.01)
    assert not {"Div", "AveragePool", "ReduceMean"}.intersection(float_work(masked.bundle))


def test_a_mean_that_padding_could_drown_stays_in_floats(tmp_path):
    masked = MaskedOutputs(tmp_path, stacked([POINTWISE, excitation]), {"h": 64, "w": 64}, target="qnn")
    masked.assert_answers({"x": noise(1, 4, 1, 1)})
    assert "ReduceMean" in float_work(masked.bundle)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize(("lowest", "is_in_floats"), [(-30, False), (-2, True)])
def test_padding_gets_no_weight_beside_the_lowest_scores(tmp_path, dtype, lowest, is_in_floats):
    network = Network(dtype)
    shares = network.rounded(network.node("Softmax", network.rounded("x", lowest, 1)), 0, 1)
    masked = MaskedOutputs(tmp_path, network.model(IMAGES, shares), {"h": 40, "w": 40}, target="qnn")
    for scores in (np.full((1, 4, 2, 3), -99, np.float32), lowest + noise(1, 4, 2, 3)):
        assert steps_apart(masked, {"x": scores}, 1 / 65535) <= 1.01
    assert ("Softmax" in float_work(masked.bundle)) == is_in_floats


def test_an_infinity_that_would_be_seen_stays_one(tmp_path):
    network = Network()
    total = network.node("ReduceLogSumExp", network.rounded("x", -1, 1), network.constant(np.array([3])))
    masked = MaskedOutputs(tmp_path, network.model(IMAGES, network.rounded(total)), {"h": 2, "w": 9}, tolerance=0)
    masked.assert_answers({"x": noise(1, 4, 2, 2)})


def test_a_group_stays_in_one_block_when_the_host_cuts_in(tmp_path):
    n = Network()
    x, weight = n.rounded("x"), n.weight(4, 4, 3, 3, axis=0)
    first = n.rounded(n.node("Conv<pads=[1,1,1,1]>", x, weight))
    second = n.rounded(n.node("Conv<pads=[1,1,1,1]>", n.rounded(n.node("Sinh", first)), weight))
    model = n.model(IMAGES, n.rounded(n.node("Add", first, second)))
    masked = MaskedOutputs(tmp_path, model, {"h": 3, "w": [4, 8]}, tolerance=0, target="qnn")
    masked.assert_answers({"x": noise(1, 4, 2, 5)})
    assert float_work(masked.bundle) == []
    assert [is_host for _, is_host in blocks_of(masked.bundle)].count(False) == 4


def test_the_host_prepares_a_model_s_own_mask_before_the_first_block(tmp_path):
    n = Network(np.uint16)
    off = n.node("Sub", n.constant(np.float32(1)), n.node("Cast<to=1>", "marks"))
    bias = n.rounded(n.node("Mul", off, n.constant(np.finfo(np.float32).min)), -60, 0)
    scores = n.rounded(n.node("Add", POINTWISE(n, n.rounded("x")), bias), -60, 8)
    signature = IMAGES.replace(" x)", " x, int64[w] marks)")
    model = n.model(signature, n.rounded(n.node("Softmax", scores), 0, 1))
    masked = MaskedOutputs(tmp_path, model, {"h": 2, "w": 8}, target="qnn", tolerance=2e-5)
    for marks in ([1, 1, 0], [0, 0, 0]):
        masked.assert_answers({"x": noise(1, 4, 2, 3), "marks": np.array(marks)})
    assert [is_host for _, is_host in blocks_of(masked.bundle)] == [True, False]
    assert float_work(masked.bundle) == []


@pytest.mark.parametrize("target", [None, "qnn"])
def test_groups_stay_in_a_loop_and_a_branch(tmp_path, target):
    n = Network()
    x, weight = n.rounded("x"), n.weight(4, 4, 3, 3, axis=0)
    outer = len(n.lines)

    def convolved(image, name):
        start = len(n.lines)
        result = n.rounded(n.node("Conv<pads=[1,1,1,1]>", image or n.rounded("state"), weight))
        return f"{' '.join(n.lines[start:])} {name} = Identity({result})"

    ports = "(int64 i, bool go, float[1,4,h,w] state) => (bool on, float[1,4,h,w] next)"
    body = f"body {ports} {{ on = Identity(go) {convolved(None, 'next')} }}"
    arms = [
        f"{arm}_branch = {arm}_arm () => (float[1,4,h,w] {arm}_y) {{ {convolved(x, f'{arm}_y')} }}"
        for arm in ("then", "else")
    ]
    n.lines[outer:] = [f"first = If<{', '.join(arms)}>(flag)", f'last = Loop<body = {body}>(trips, "", first)']
    model = n.model(IMAGES.replace(" x)", " x, bool flag, int64 trips)"), "last")
    masked = MaskedOutputs(tmp_path, model, {"h": 4, "w": 6}, tolerance=0, target=target)
    masked.assert_answers({"x": noise(1, 4, 3, 4), "flag": np.array(True), "trips": np.array(2)})
    assert_heavy_work_in_groups(masked.bundle)


def test_nan_in_the_padding_does_no_harm():
    model, feeds = stacked([EXACT_LAYERS["padded"], products]), {"x": noise(1, 4, 3, 4)}
    (got,) = NaNPadded(model, {"h": 5, "w": 7}).run(None, feeds)
    np.testing.assert_array_equal(got, session(model).run(None, feeds)[0])
