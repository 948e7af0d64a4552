"""Rules at their corners, each at every size up to its gear and with NaN in the padding."""

from itertools import product

import numpy as np
import pytest
from support.blocks import obstacles
from support.masking import MaskedOutputs, NaNPadded
from support.models import assert_same, noise, parse

import graphgear
from graphgear.errors import MaskError, UsageError


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


def model_of(inputs, nodes, opset=19, **weights):
    return parse(f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset, **weights)


def assert_like_the_original(folder, model, least=1, **bounds):
    """Each request gets the original's answer, or is refused as by the original."""
    masked, served = MaskedOutputs(folder, model, bounds, tolerance=1e-4, full_check=False), 0
    with_nan = NaNPadded(model, bounds)
    for row in product(*(range(least, bound + 1) for bound in bounds.values())):
        sizes, feeds = dict(zip(bounds, row)), {}
        for seed, info in enumerate(model.graph.input):
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in info.type.tensor_type.shape.dim]
            feeds[info.name] = noise(*shape, seed=seed)
        try:
            wanted = masked.original.run(None, feeds)
        except Exception:
            masked.assert_refuses(feeds)
            continue
        masked.assert_answers(feeds)
        assert_same(with_nan.run(None, feeds), wanted, 1e-4)
        served += 1
    assert served
    return masked


SIGNAL, IMAGE = "float[1, 2, n] x", "float[1, 2, n, 3] x"
CORNERS = {
    "a pool that onnx sizes otherwise, on an exact axis": model_of(
        "float[n, 1, 2] x", "y = AveragePool<kernel_shape=[3], pads=[1,1], strides=[3], ceil_mode=1>(x)"
    ),
    "a dilated pool without pads": model_of(
        SIGNAL, 'y = MaxPool<kernel_shape=[2], dilations=[2], auto_pad="VALID">(x)'
    ),
    "indices by column, under pads that move": model_of(
        IMAGE,
        'v, i = MaxPool<kernel_shape=[3,2], strides=[2,1], auto_pad="SAME_UPPER", storage_order=1>(x) '
        "y = Cast<to=1>(i)",
    ),
    **{
        f"{kind} under {way}, with a stride that leaves elements over": model_of(
            "float[1, 1, n, 7] x",
            f'y = {kind}<kernel_shape=[1,2], strides=[5,7], auto_pad="{way}">({operands})',
            w=noise(1, 1, 1, 2),
        )
        for kind, operands in (("Conv", "x, w"), ("LpPool", "x"))
        for way in ("SAME_UPPER", "SAME_LOWER")
    },
    "an old pool that is wider than its image": model_of(
        SIGNAL, "y = AveragePool<kernel_shape=[4], strides=[4], count_include_pad=1>(x)", 18
    ),
    "a window that misses every element": model_of(
        SIGNAL, "y = MaxPool<kernel_shape=[2], dilations=[2], pads=[1,1]>(x)"
    ),
    "a transposed convolution to the same size": model_of(
        SIGNAL, 'y = ConvTranspose<strides=[3], output_padding=[1], auto_pad="SAME_LOWER">(x, w)', w=noise(2, 1, 3)
    ),
    "a stated output shape": model_of(
        "float[n, 1, 3] x", "y = ConvTranspose<strides=[2], output_shape=[7]>(x, w)", w=noise(1, 2, 3)
    ),
    "a dilated convolution whose pads are wider than its kernel": model_of(
        SIGNAL, "y = Conv<dilations=[4], pads=[4,4]>(x, w)", w=noise(2, 2, 3)
    ),
    "a convolution whose last windows see only pads": model_of(
        SIGNAL, "y = Conv<dilations=[2], pads=[0,6]>(x, w)", w=noise(2, 2, 2)
    ),
    "many rows that are reversed": model_of(
        "float[3, 250, n, 1] x", "y = Slice(x, last, first, axis, last)", last=ints(-1), first=ints(-99), axis=ints(2)
    ),
    "many rows whose axes merge": model_of("float[100, n, n] x", "y = Flatten(x)"),
    "a kernel that moves": model_of("float[1, 1, 6] x, float[2, 1, n] w", "y = Conv<strides=[2], pads=[1,0]>(x, w)"),
    "a transposed kernel that moves": model_of(SIGNAL + ", float[2, 1, n] w", "y = ConvTranspose<strides=[2]>(x, w)"),
    "a sum over an empty axis": model_of("float[n, 0] x", "y = ReduceSum(x, axes)", axes=ints(1)),
    "a reflection of what a cut leaves": model_of("float[n] x", 'y = Pad<mode="reflect">(x, p)', p=ints(-1, 2)),
    "a tie that rounding has moved": model_of(
        "float[n] x",
        'y = Resize<nearest_mode="round_prefer_ceil", coordinate_transformation_mode="asymmetric">(x, , , s)',
        s=ints(8),
    ),
    "a scale that leaves some sizes as they are": model_of(
        "float[1, n] x", 'y = Resize<mode="linear">(x, , s)', s=floats(1, 1.3)
    ),
    "a resize beside a padded axis": model_of(IMAGE, 'y = Resize<mode="linear">(x, , s)', s=floats(1, 1, 1, 2)),
    "channels that are spread": model_of(
        "float[1, n, 2, 1] x", "w = Concat<axis=1>(x, x) y = DepthToSpace<blocksize=2>(w)"
    ),
    "channels that are gathered": model_of("float[1, n, 2, 4] x", "y = SpaceToDepth<blocksize=2>(x)"),
    "a sampled image": model_of(IMAGE + ", float[1, 4, n, 2] grid", 'y = GridSample<padding_mode="border">(x, grid)'),
    "a determinant": model_of("float[2, n, n] x", "y = Det(x)"),
    "constant indices past the real end": model_of("float[n] x", "y = GatherElements(x, i)", i=ints(0, 3)),
    "a ring of positions": model_of(
        "float[2, n, 1] x, float[2, 2, 1] u", 'y = TensorScatter<mode="circular">(x, u, at)', 24, at=ints(1, 5)
    ),
    "scales of a fixed length": model_of(
        "float[2, n] x", "q = QuantizeLinear(x, s) y = Cast<to=1>(q)", s=floats(0.1, 0.2, 0.3)
    ),
    "old attributes": model_of(
        IMAGE,
        "u = Upsample<scales=[1.0, 1.0, 2.0, 1.0]>(x) s = Slice<starts=[-5], ends=[-1], axes=[2]>(u) "
        "y, i = TopK<k=2, axis=2>(s)",
        7,
    ),
}


@pytest.mark.recent_runtime
@pytest.mark.parametrize("name", CORNERS)
def test_a_corner(tmp_path, name):
    assert_like_the_original(tmp_path, CORNERS[name], n=7)


def test_a_dilated_convolution_pads_its_image_without_copying_it():
    model = CORNERS["a dilated convolution whose pads are wider than its kernel"]
    (program,) = graphgear.compile(model, dims={"n": 7}, on_miss="mask").programs
    assert not program.main.find("Concat")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MaxPool<kernel_shape=[1]>(x)",
        "y = LayerNormalization<axis=1>(x, one)",
        "t = Transpose<perm=[1,0,2]>(x) y = Scan<num_scan_inputs=1, body = b (row) => (out) { out = Neg(row) }>(t)",
        "y = Resize(x, , , sizes)",
    ],
)
def test_an_empty_axis_that_the_original_refuses_is_refused(tmp_path, nodes):
    assert_like_the_original(tmp_path, model_of("float[1, n, 2] x", nodes, one=floats(1), sizes=ints(1, 2, 2)), 0, n=3)


def test_an_empty_sequence_that_would_end_the_process_is_refused(tmp_path):
    model = model_of("float[n, 1, 2] x", "y = GRU<hidden_size=2>(x, w, w)", w=noise(1, 6, 2))
    MaskedOutputs(tmp_path, model, {"n": 3}, full_check=False).assert_refuses({"x": noise(0, 1, 2)}, "no gear takes")


def test_a_result_whose_size_is_not_known_is_not_left_padded(tmp_path):
    model = model_of("float[n, 1, 5] x", 'y = MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x)')
    with pytest.raises(MaskError, match="MaxPool cannot be masked"):
        MaskedOutputs(tmp_path, model, {"n": 3})


@pytest.mark.parametrize("node", ["GlobalAveragePool(x)", "ReduceMean<keepdims = 0>(x)"])
def test_a_mean_of_more_elements_than_float16_can_count_is_right(tmp_path, node):
    model = model_of("float[1, 2, h, w] x", f"y = {node}")
    made = MaskedOutputs(tmp_path, model, {"h": 300, "w": 260})
    for shape in (1, 1), (299, 7), (300, 260):
        made.assert_answers({"x": noise(1, 2, *shape) + 3})


def test_an_image_that_is_made_even_unshuffled_and_resized(tmp_path):
    """Each -1 is a quotient of products, whose common factors must cancel for the Resize to know its size."""
    model = model_of(
        "float[b, 1, h, w] x",
        "shape = Shape(x) odd = Mod(shape, units) pads = Concat<axis=0>(none, odd) even = Pad(x, pads) "
        "wide = Unsqueeze(even, third) rows = Reshape(wide, by_rows) cells = Reshape(rows, by_columns) "
        "moved = Transpose<perm=[0, 1, 3, 5, 2, 4]>(cells) deep = Reshape(moved, by_channels) "
        "image = Squeeze(deep, spare) y = Resize(image, , scales)",
        units=ints(1, 1, 2, 2),
        none=ints(0, 0, 0, 0),
        third=ints(3),
        by_rows=ints(0, 0, -1, 2, 0),
        by_columns=ints(0, 0, 0, 0, -1, 2),
        by_channels=ints(0, -1, 1, 1, 0, 0),
        spare=ints(2, 3),
        scales=floats(1, 1, 3, 2),
    )
    made = MaskedOutputs(tmp_path, model, {"b": 4, "h": 96, "w": 96})
    for shape in (4, 1, 96, 96), (1, 1, 1, 1), (3, 1, 7, 10):
        made.assert_answers({"x": noise(*shape)})
    assert not obstacles(made.bundle)


def test_an_old_node_that_has_no_newer_form_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)masks need opset 10.*Dropout"):
        MaskedOutputs(tmp_path, model_of("float[n] x", "kept, y = Dropout(x)", 7), {"n": 3})


@pytest.mark.parametrize(
    "making",
    [
        "made = Log(zero)",
        "made = Div(one, zero)",
        "made = Reciprocal(zero)",
        "large = Add(zero, hundred) made = Exp(large)",
        "less = Sub(zero, one) made = Sqrt(less)",
        "large = Add(zero, million) half = Cast<to=10>(large) made = Cast<to=1>(half)",
    ],
)
def test_an_infinity_that_the_model_makes_stays_out_of_real_elements(tmp_path, making):
    """It is spread over the padding, and dropped from the real elements only."""
    model = model_of(
        "float[n] x, float[1] source",
        f"zero = Sub(source, source) {making} size = Size(x) places = Range(start, size, step) "
        "is_real = Less(places, size) ramp = Cast<to=1>(places) kept = Where(is_real, ramp, made) y = ReduceSum(kept)",
        one=floats(1),
        hundred=floats(100),
        million=floats(1e6),
        start=np.int64(0),
        step=np.int64(1),
    )
    assert_like_the_original(tmp_path, model, n=3)


@pytest.mark.parametrize(
    ("nodes", "fills"),
    [
        ("a = Relu(x) b = Mul(a, x) y = Transpose(b)", 0),
        ("a = Conv(x, w) y = MaxPool<kernel_shape=[2]>(a)", 0),
        ("y = CumSum(x, last)", 0),
        ("a = Conv<pads=[1,1]>(x, w) b = Conv<pads=[1,1]>(x, v) y = Add(a, b)", 1),
    ],
)
def test_the_padding_is_filled_only_where_it_is_seen(tmp_path, nodes, fills):
    model = model_of(SIGNAL, nodes, w=noise(2, 2, 3), v=noise(2, 2, 3, seed=1), last=np.int64(2))
    masked = assert_like_the_original(tmp_path, model, n=6)
    assert len(masked.compiled.programs[0].main.find("Where", "Mul")) - nodes.count("Mul") == fills
    assert not obstacles(masked.bundle)
