"""The known faults of QNN are avoided at compile time: each rewrite keeps the values, and the emulator then agrees."""

import numpy as np
import onnx
import pytest
from support.models import Outputs, noise, parse, session

import graphgear
from graphgear import Target
from graphgear.targets import TARGETS, rewrites

FEEDS = {
    "x": noise(2, 4, 200),
    "image": noise(1, 2, 8, 7, seed=1),
    "table": noise(3, 5, 2, seed=2),
    "i": np.array([[-5, 0, 4], [1, -1, 1], [2, 2, -3]]),
    "extremes": np.float32([-0.0, -1e-9, -90, -200, -6e4, 1]),
    "marks": np.arange(120).reshape(3, 40) % 3,
}
CONSTANTS = {
    "taps": noise(4, 4, 7, seed=3) / 4,
    "square_taps": noise(2, 2, 3, 3, seed=4),
    "matrix": noise(4, 7, seed=5),
    "bias": noise(4, seed=6),
    "off_on": np.float32([-1, 2]),
    "filler": np.float32(0.5),
    "wide": [0, 0, 27, 0, 0, 27],
    "divisors": [3, -2, 4],
    "zero": 0,
    "one": 1,
    "two": 2,
    "four": np.float32([4]),
    "least": np.float32(-1),
    "five": 5,
    "eight": 8,
    "last": [-1],
    "flat": [-1],
    "rows": [16, 7],
    "column": [3, 1, 40, 1],
    "row": [3, 1, 1, 40],
    "tall": [3, 3, 1],
    "deep": [3, 1, 3, 1, 1],
    "deep_table": [3, 1, 5, 1, 2],
    "merged": [3, 10],
    "whole": [3, 5, 2],
    "square": noise(10, 10, seed=7),
    "real": [2, 8, 7, 1],
    "starts": [0, 0],
    "ends": [3, 1],
    "axes": [1, 2],
}
SOME = "at = Reshape(i, tall)  some = Slice(table, starts, ends, axes) "
SQUARE = "r = Reshape(table, merged)  m = MatMul(r, square)  a = Add(m, filler) "

# For each: the rewrite, and nodes that it must change.
CASES = [
    (rewrites.wide_padding_as_concat, "y = Conv<dilations = [9], pads = [27, 27]>(x, taps, bias)"),
    (rewrites.wide_padding_as_concat, "y = Conv<dilations = [2, 6], pads = [1, 12, 2, 0]>(image, square_taps)"),
    (rewrites.pad_before_dilation_as_concat, "p = Pad(x, wide)  y = Conv<dilations = [9]>(p, taps)"),
    (rewrites.transposed_dilation_in_the_weight, "y = ConvTranspose<dilations = [2], strides = [3]>(x, taps, bias)"),
    *(
        (rewrites.overhanging_average_without_pads, f"y = AveragePool<ceil_mode = 1, strides = [2, 2], {more}>(image)")
        for more in ("kernel_shape = [3, 2]", "kernel_shape = [3, 4], pads = [1, 1, 1, 1], count_include_pad = 1")
    ),
    (rewrites.integer_product_broadcast_once, "a = Reshape(marks, column)  c = Reshape(marks, row)  y = Mul(a, c)"),
    (rewrites.remainder_by_division, "y = Mod(i, divisors)"),
    (rewrites.remainder_by_division, "y = Mod<fmod = 1>(i, divisors)"),
    (rewrites.integer_clip_as_extremes, "y = Clip(i, zero, two)"),
    (rewrites.integer_clip_as_extremes, 'y = Clip(i, "", two)'),
    (rewrites.integer_negation_as_difference, "y = Neg(i)"),
    (rewrites.exponent_as_float, "y = Pow(table, five)"),
    (rewrites.power_by_squares_or_root, "t = Max(extremes, least)  y = Pow(t, two)"),
    (rewrites.power_by_squares_or_root, "y = Pow(table, four)"),
    (rewrites.power_by_squares_or_root, "n = Neg(extremes)  r = Relu(n)  y = Pow(r, filler)"),
    (rewrites.exponential_with_a_floor, "y = Exp(extremes)"),
    (rewrites.exponential_with_a_floor, "y = Softplus(extremes)"),
    (rewrites.truth_as_comparison, "y = Cast<to = 9>(i)"),
    (rewrites.truncation_before_cast, "y = Cast<to = 6>(table)"),
    (rewrites.indices_from_the_start, "at = Reshape(i, tall)  y = GatherElements<axis = 1>(table, at)"),
    (rewrites.integer_lookup_from_the_start, "y = Gather<axis = 1>(marks, i)"),
    (rewrites.rare_gather_by_rows, "at = Reshape(i, tall)  y = GatherND<batch_dims = 1>(table, at)"),
    (
        rewrites.rare_gather_by_rows,
        "at = Reshape(i, deep)  t = Reshape(table, deep_table)  y = GatherElements<axis = -3>(t, at)",
    ),
    (rewrites.rare_scatter_by_rows, SOME + 'y = ScatterElements<axis = 1, reduction = "add">(table, at, some)'),
    (rewrites.rare_scatter_by_rows, SOME + 'y = ScatterElements<axis = -2, reduction = "mul">(table, at, some)'),
    (rewrites.gathered_scalar_as_vector, "f = Reshape(i, flat)  c = CumSum(f, zero)  y = Gather(c, eight)"),
    (rewrites.rare_pad_spelled_out, 'y = Pad<mode = "wrap">(x, wide)'),
    (rewrites.rare_reduction_as_sum, "y = ReduceSumSquare<keepdims = 0>(table, last)"),
    (rewrites.rare_reduction_as_sum, "y = ReduceL1(table)"),
    (rewrites.rare_reduction_as_sum, "e = Exp(table)  y = ReduceLogSum(e, axes)"),
    (
        rewrites.scaled_gemm_in_steps,
        "m = Reshape(image, rows)  y = Gemm<alpha = 0.5, beta = -2.0, transB = 1>(m, matrix, bias)",
    ),
    (rewrites.reshaped_square_product_in_halves, SQUARE + "y = Reshape(a, whole)"),
    (rewrites.one_hot_as_comparison, "y = OneHot<axis = 1>(i, five, off_on)"),
    (rewrites.triangle_as_selection, "y = Trilu<upper = 0>(image, one)"),
    (rewrites.triangle_as_selection, "y = Trilu(i)"),
    (rewrites.fourier_transform_as_product, "s = Reshape(image, real)  y = DFT<onesided = 1>(s, eight, two)"),
    (rewrites.fourier_transform_as_product, "y = DFT<inverse = 1>(table, two, zero)"),
    (rewrites.fourier_transform_as_product, "y = DFT(table)"),
]
NEAR_MISSES = [
    (rewrites.wide_padding_as_concat, "y = Conv<pads = [27, 27]>(x, taps)"),
    (rewrites.wide_padding_as_concat, "y = Conv<dilations = [2], pads = [6, 6]>(x, taps)"),
    (rewrites.pad_before_dilation_as_concat, "p = Pad(x, wide, filler)  y = Conv<dilations = [9]>(p, taps)"),
    (rewrites.pad_before_dilation_as_concat, 'p = Pad<mode = "edge">(x, wide)  y = Conv<dilations = [9]>(p, taps)'),
    (rewrites.overhanging_average_without_pads, "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2]>(image)"),
    (rewrites.integer_product_broadcast_once, "y = Mul(i, divisors)"),
    (rewrites.remainder_by_division, "y = Mod<fmod = 1>(table, filler)"),
    (rewrites.reshaped_square_product_in_halves, SQUARE + "y = Reshape(a, flat)"),
    (rewrites.power_by_squares_or_root, "y = Pow(table, five)"),
    (rewrites.truncation_before_cast, "f = Floor(table)  y = Cast<to = 6>(f)"),
    (rewrites.integer_lookup_from_the_start, "y = Gather<axis = 1>(table, i)"),
    (rewrites.rare_scatter_by_rows, SOME + 'y = ScatterElements<axis = 1, reduction = "max">(table, at, some)'),
    (rewrites.rare_reduction_as_sum, "y = ReduceSumSquare<noop_with_empty_axes = 1>(table)"),
    (rewrites.triangle_as_selection, "k = ReduceMax<keepdims = 0>(i)  y = Trilu(image, k)"),
]
INPUTS = ", ".join(f"{'float' if a.dtype.kind == 'f' else a.dtype}{list(a.shape)} {name}" for name, a in FEEDS.items())


def model_of(nodes):
    return parse(f"g ({INPUTS}) => (y) {{ {nodes} }}", 20, **CONSTANTS)


def is_rewritten(folder, rewrite, nodes):
    made = Outputs(folder, model_of(nodes), FEEDS, tolerance=2e-5, target=Target("mine", rewrites=[rewrite]))
    return any(node.origin.made_by == rewrite.__name__ for node in made.compiled.programs[0].main.nodes)


def name_of(item):
    return getattr(item, "__name__", "")


@pytest.mark.parametrize(("rewrite", "nodes"), CASES, ids=name_of)
def test_a_rewrite_keeps_the_values(tmp_path, rewrite, nodes):
    assert is_rewritten(tmp_path, rewrite, nodes)


@pytest.mark.parametrize(("rewrite", "nodes"), NEAR_MISSES, ids=name_of)
def test_a_near_miss_stays(tmp_path, rewrite, nodes):
    assert not is_rewritten(tmp_path, rewrite, nodes)


@pytest.mark.parametrize(("mode", "is_reordered"), [("CRD", True), ("DCR", False)])
@pytest.mark.recent_runtime
def test_blocks_are_stacked_in_the_usual_order(tmp_path, mode, is_reordered):
    model = parse(f'g (float[2, 3, 4, 6] x) => (y) {{ y = SpaceToDepth<blocksize = 2, mode = "{mode}">(x) }}', 28)
    made = Outputs(tmp_path, model, {"x": noise(2, 3, 4, 6)}, target="qnn")
    assert ("Gather" in made.operators) == is_reordered


@pytest.mark.parametrize(
    ("node", "is_refused"),
    [
        ('GridSample<mode = "nearest">(image, grid)', True),
        ("GridSample(image, grid)", False),
        ("GridSample(volume, deep)", True),
        ("Tan(image)", True),
    ],
)
def test_what_it_gets_wrong_is_for_the_host(tmp_path, node, is_refused):
    ports = "(float[1, 2, 8, 7] image, float[1, 1, 3, 2, 2] volume) => (y)"
    model = parse(f"g {ports} {{ y = {node} }}", 20, grid=noise(1, 3, 3, 2), deep=noise(1, 2, 2, 2, 3))
    made = Outputs(tmp_path, model, {"image": FEEDS["image"], "volume": noise(1, 1, 3, 2, 2)}, target="qnn")
    assert any(map(TARGETS["qnn"].refuses, made.compiled.programs[0].main.nodes)) == is_refused


def assert_right_without_repair(folder, model, feeds):
    graphgear.compile(model, target="qnn").save(folder / "model.gears")
    report = graphgear.build(folder / "model.gears", folder / "built", requests=[feeds], separate=True, max_repairs=0)
    (block,) = [block for block in report.blocks if block.verdict == "taken"]
    assert set(block.on_cpu) <= {"QuantizeLinear", "DequantizeLinear"}  # The provider keeps those at the ports.
    for got, wanted in zip(graphgear.Session(folder / "built").run(None, feeds), session(model).run(None, feeds)):
        np.testing.assert_allclose(got.astype(float), wanted, atol=0.02 * abs(wanted.astype(float)).max())


@pytest.mark.qnn
def test_the_emulator_gets_them_all_right(tmp_path):
    """Side by side in one model, since starting the toolchain takes longer than all of them."""
    graphs = [
        onnx.compose.add_prefix_graph(model_of(nodes).graph, f"n{n}_", rename_inputs=False)
        for n, (_, nodes) in enumerate(CASES)
    ]
    model = model_of("y = Neg(x)")
    for graph in graphs:
        model.graph.node.extend(graph.node)
        model.graph.output.extend(graph.output)
        model.graph.initializer.extend(graph.initializer)
    assert_right_without_repair(tmp_path, model, FEEDS)


@pytest.mark.qnn
def test_the_emulator_takes_the_activations_of_volumes(tmp_path):
    text = "g (float[2, 3, 4, 4, 5] x) => (y, z) { c = Conv(x, w)  y = Sigmoid(c)  e = Elu(c)  z = Sigmoid(e) }"
    assert_right_without_repair(tmp_path, parse(text, w=noise(3, 3, 1, 1, 1)), {"x": noise(2, 3, 4, 4, 5)})


def scaled_twice():
    """A quantiser writes any positive number as 255, so only the scales tell these two apart."""
    text = """g (float[1, 16, 8, 40] x) => (y) {
        q = QuantizeLinear(x, step, middle)  d = DequantizeLinear(q, step, middle)
        half = DequantizeLinear(a, small, zero)  m = Mul(d, half)
        mq = QuantizeLinear(m, step, middle)  md = DequantizeLinear(mq, step, middle)
        twice = DequantizeLinear(b, large, zero)  n = Mul(md, twice)
        nq = QuantizeLinear(n, step, middle)  y = DequantizeLinear(nq, step, middle) }"""
    integers = {name: np.uint8(number) for name, number in {"a": 255, "b": 255, "middle": 128, "zero": 0}.items()}
    return parse(text, step=np.float32(0.04), small=np.float32(0.73 / 255), large=np.float32(1.3 / 255), **integers)


def test_equal_integers_under_two_scales_are_two_constants(tmp_path):
    Outputs(tmp_path, scaled_twice(), {"x": noise(1, 16, 8, 40)})
    (block,) = (tmp_path / "out.gears").glob("*.onnx")
    graph = onnx.load(block).graph
    constants = {tensor.name for tensor in graph.initializer}
    assert len({node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"} & constants) == 2


@pytest.mark.qnn
def test_the_emulator_gives_each_of_them_its_scale(tmp_path):
    assert_right_without_repair(tmp_path, scaled_twice(), {"x": np.rint(25 * noise(1, 16, 8, 40)) / 25})
