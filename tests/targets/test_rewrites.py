"""Each shared rewrite of a standard operator keeps the values, on onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto
from support.models import Outputs, noise, parse

from graphgear import Target
from graphgear.targets import rewrites

FLOAT8 = TensorProto.FLOAT8E4M3FN
WEIGHTS = {
    "in_order": np.array([[0], [1]]),
    "swapped": np.array([[1], [0]]),
    "vector": noise(4, seed=1),
    "open": [4, -1],
    "heads": [1, 2, 3, 4],
    "first": [[0]],
    "last": -1,
    "tall": [2, 3, 1, 4],
    "twice": [0, 0],
}
# For each: the rewrite, the nodes that make y of x, and the operator that is to go.
CASES = [
    (rewrites.reciprocal_as_division, "y = Reciprocal(x)", "Reciprocal"),
    (rewrites.gather_in_order_as_reshape, "y = GatherND(x, in_order)", "GatherND"),
    (rewrites.gather_of_the_only_item_as_reshape, "m = ReduceMax(x) y = Gather<axis = 1>(m, last)", "Gather"),
    (rewrites.gather_of_the_only_item_as_reshape, "m = Reshape(x, heads) y = Gather(m, first)", "Gather"),
    (rewrites.head_swap_as_gather, "h = Reshape(x, heads) y = Transpose<perm = [0, 2, 1, 3]>(h)", "Transpose"),
    (rewrites.nan_test_as_comparison, "root = Sqrt(x) nan = IsNaN(root) y = Where(nan, x, root)", "IsNaN"),
]
# The same, but the operator is to stay.
NEAR_MISSES = [
    (rewrites.gather_in_order_as_reshape, "y = GatherND(x, swapped)", "GatherND"),
    (rewrites.gather_in_order_as_reshape, "y = GatherND<batch_dims = 1>(x, in_order)", "GatherND"),
    *(
        (rewrites.gather_of_the_only_item_as_reshape, f"m = Reshape(x, {shape}) y = Gather{rest}", "Gather")
        for shape, rest in [
            ("heads", "<axis = 1>(m, last)"),
            ("heads", "<axis = -1>(m, first)"),
            ("tall", "(m, first)"),
            ("tall", "<axis = 2>(m, twice)"),
        ]
    ),
    (rewrites.head_swap_as_gather, "h = Reshape(x, heads) y = Transpose<perm = [0, 2, 3, 1]>(h)", "Transpose"),
    (rewrites.head_swap_as_gather, "h = Reshape(x, heads) y = Transpose(h)", "Transpose"),
    (
        rewrites.head_swap_as_gather,
        f"h = Reshape(x, heads) c = Cast<to = {FLOAT8}>(h) t = Transpose<perm = [0, 2, 1, 3]>(c) y = Cast<to = 1>(t)",
        "Transpose",
    ),
    (rewrites.nan_test_as_comparison, f"c = Cast<to = {FLOAT8}>(x) y = IsNaN(c)", "IsNaN"),
]


def rewritten(tmp_path, rewrite, nodes, feeds=None, more_inputs=""):
    model = parse(f"g (float[2, 3, 4] x {more_inputs}) => (y) {{ {nodes} }}", 21, **WEIGHTS)
    feeds = {"x": noise(2, 3, 4), **(feeds or {})}
    return Outputs(tmp_path, model, feeds, tolerance=1e-5, target=Target("mine", rewrites=[rewrite]))


def nodes_of(made, kind):
    return made.compiled.programs[0].main.find(kind)


@pytest.mark.parametrize(("rewrite", "nodes", "gone"), CASES, ids=[gone for *_, gone in CASES])
def test_an_operator_gives_way_to_others(tmp_path, rewrite, nodes, gone):
    assert gone not in rewritten(tmp_path, rewrite, nodes).operators


@pytest.mark.parametrize(("last", "left"), [("y = Neg(swish)", 0), ("y = Add(swish, gate)", 1)])
def test_a_pattern_of_several_nodes_is_replaced_unless_its_inside_is_read(tmp_path, last, left):
    @rewrites.replacing(lambda b, x: b.Mul(x, b.Sigmoid(x)))
    def swish_as_quotient(b, x):
        return b.Div(x, b.Add(b.Exp(b.Neg(x)), 1))

    made = rewritten(tmp_path, swish_as_quotient, f"gate = Sigmoid(x) swish = Mul(gate, x) {last}")
    assert [len(nodes_of(made, kind)) for kind in ("Sigmoid", "Mul", "Div")] == [left, left, 1 - left]


@pytest.mark.parametrize(("rewrite", "nodes", "kept"), NEAR_MISSES, ids=[kept for *_, kept in NEAR_MISSES])
def test_a_near_miss_stays(tmp_path, rewrite, nodes, kept):
    assert kept in rewritten(tmp_path, rewrite, nodes).operators


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("RandomNormal", "mean = 5.0"),
        ("RandomNormal", "scale = 0.25"),
        ("RandomNormal", "mean = -2.0, scale = 3.0, dtype = 11"),
        ("RandomUniform", "low = 2.0, high = 5.0"),
    ],
)
def test_noise_without_an_operand_draws_the_same_numbers(tmp_path, kind, attributes):
    made = rewritten(tmp_path, rewrites.noise_without_an_operand, f"y = {kind}Like<seed = 7.0, {attributes}>(x)")
    assert kind in made.operators
    assert f"{kind}Like" not in made.operators


def test_a_reshape_states_its_sizes(tmp_path):
    (node,) = nodes_of(rewritten(tmp_path, rewrites.reshape_with_plain_sizes, "y = Reshape(x, open)"), "Reshape")
    assert node.inputs[1].numpy().tolist() == [4, 6]


def test_a_vector_is_multiplied_as_a_matrix(tmp_path):
    (node,) = nodes_of(rewritten(tmp_path, rewrites.vector_product_as_matrices, "y = MatMul(x, vector)"), "MatMul")
    assert node.inputs[1].type.dims == (4, 1)


@pytest.mark.parametrize(
    ("attributes", "kernel", "rank"),
    [
        ("group = 1", (6, 4, 3, 1), 3),
        ("pads = [2, 0, 1, 0], strides = [2, 3], dilations = [2, 1], kernel_shape = [3, 1]", (6, 4, 3, 1), 3),
        ('auto_pad = "SAME_LOWER", strides = [2, 1], group = 2', (6, 2, 4, 1), 3),
        ("pads = [0, 1, 0, 0], strides = [1, 2]", (6, 4, 3, 1), 4),
        ("pads = [0, 1, 0, 1]", (6, 4, 3, 3), 4),
        ('auto_pad = "SAME_UPPER"', (6, 4, 3, 3), 4),
    ],
)
def test_a_convolution_of_a_column_loses_an_axis_unless_it_sees_pads_there(tmp_path, attributes, kernel, rank):
    text = f"g (float[n, 4, 9, 1] x) => (y) {{ y = Conv<{attributes}>(x, kernel, bias) }}"
    model = parse(text, kernel=noise(*kernel), bias=noise(6))
    target = Target("mine", rewrites=[rewrites.column_convolution_in_one_dimension])
    made = Outputs(tmp_path, model, {"x": noise(1, 4, 9, 1)}, {"x": noise(3, 4, 9, 1)}, tolerance=1e-5, target=target)
    assert len(nodes_of(made, "Conv")[0].output.type.dims) == rank
    assert (tmp_path / "out.gears/weights.bin").stat().st_size == noise(*kernel).nbytes


@pytest.mark.parametrize("rewrite", [rewrites.scatter_by_a_list, rewrites.indices_within_bounds])
@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_a_scatter_writes_the_same_rows(tmp_path, rewrite, reduction):
    feeds = {"at": np.array([[[1, -1], [0, 2]]]), "rows": noise(1, 2, 4, seed=1)}
    nodes = f'y = ScatterND<reduction = "{reduction}">(x, at, rows)'
    made = rewritten(tmp_path, rewrite, nodes, feeds, ", int64[1, 2, 2] at, float[1, 2, 4] rows")
    assert nodes_of(made, "ScatterND")[0].inputs[1].producer is not None


def test_indices_are_clamped_to_the_axes_after_the_batch(tmp_path):
    nodes, feeds = "y = GatherND<batch_dims = 1>(x, at)", {"at": np.array([[2, 3], [-3, -4]])}
    made = rewritten(tmp_path, rewrites.indices_within_bounds, nodes, feeds, ", int64[2, 2] at")
    assert nodes_of(made, "GatherND")[0].inputs[1].producer is not None
