"""Each shared rewrite keeps the values, on onnxruntime."""

import numpy as np
import pytest
from support.decoders import genai_decoder, generate
from support.models import Outputs, assert_same, noise, operators, parse, session

import graphgear
from graphgear import Target
from graphgear.targets import rewrites

MICROSOFT = {"com.microsoft": 1}
WEIGHTS = {
    "in_order": np.array([[0], [1]]),
    "swapped": np.array([[1], [0]]),
    "vector": noise(4, seed=1),
    "other": noise(4, seed=2),
    "table": noise(3, 4),
    "open": [4, -1],
    "heads": [1, 2, 3, 4],
    "cosines": np.cos(noise(8, 2)),
    "sines": np.sin(noise(8, 2)),
    "start": [2],
    "last": -1,
    "packed": np.random.default_rng(0).integers(0, 256, (3, 1, 8), np.uint8),
    "scales": np.float32([0.5, 0.25, 2]),
    "zeros": np.uint8([3, 9, 15]),
}
# For each: the rewrite, the nodes that make y of x, and the operator that is to go.
CASES = [
    (rewrites.reciprocal_as_division, "y = Reciprocal(x)", "Reciprocal"),
    (rewrites.gather_in_order_as_reshape, "y = GatherND(x, in_order)", "GatherND"),
    (rewrites.gather_of_the_only_item_as_reshape, "m = ReduceMax(x) y = Gather<axis = 1>(m, last)", "Gather"),
    (rewrites.head_swap_as_gather, "h = Reshape(x, heads) y = Transpose<perm = [0, 2, 1, 3]>(h)", "Transpose"),
    (rewrites.nan_test_as_comparison, "root = Sqrt(x) nan = IsNaN(root) y = Where(nan, x, root)", "IsNaN"),
    *(
        (rewrites.gelu_spelled_out, f"y = com.microsoft.{node}", node.partition("(")[0].partition("<")[0])
        for node in ("Gelu(x)", "BiasGelu(x, vector)", "FastGelu(x, vector)", "QuickGelu<alpha = 1.5>(x)")
    ),
    (
        rewrites.normalisation_spelled_out,
        'z = Abs(x) n, "", "", s = com.microsoft.SkipLayerNormalization(x, z, vector, other, vector) y = Mul(n, s)',
        "SkipLayerNormalization",
    ),
    (
        rewrites.normalisation_spelled_out,
        "z = Abs(x) y = com.microsoft.SkipSimplifiedLayerNormalization(x, z, vector, other)",
        "SkipSimplifiedLayerNormalization",
    ),
    (
        rewrites.rotary_embedding_spelled_out,
        "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, start, cosines, sines)",
        "RotaryEmbedding",
    ),
    (
        rewrites.packed_weights_as_floats,
        "y = com.microsoft.MatMulNBits<K = 4, N = 3, bits = 4, block_size = 16>(x, packed, scales, zeros)",
        "MatMulNBits",
    ),
]


def rewritten(tmp_path, rewrite, nodes, feeds=None, more_inputs=""):
    model = parse(f"g (float[2, 3, 4] x {more_inputs}) => (y) {{ {nodes} }}", 18, MICROSOFT, **WEIGHTS)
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


def test_a_gather_in_another_order_stays(tmp_path):
    assert "GatherND" in rewritten(tmp_path, rewrites.gather_in_order_as_reshape, "y = GatherND(x, swapped)").operators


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
def test_a_scatter_writes_the_same_rows(tmp_path, rewrite):
    feeds = {"at": np.array([[[1, -1], [0, 2]]]), "rows": noise(1, 2, 4, seed=1)}
    made = rewritten(tmp_path, rewrite, "y = ScatterND(x, at, rows)", feeds, ", int64[1, 2, 2] at, float[1, 2, 4] rows")
    assert nodes_of(made, "ScatterND")[0].inputs[1].producer is not None


@pytest.mark.parametrize("form", [{}, {"packed": False, "do_rotary": False}, {"window": 3}], ids=str)
@pytest.mark.parametrize("target", ["qnn", "rknn"])
def test_a_decoder_of_contributed_operators_has_none_left_on_the_accelerator(tmp_path, form, target):
    model = genai_decoder(**form)
    dims = [
        {"batch_size": 1, "sequence_length": n, "past_sequence_length": 8, "total_sequence_length": 8 + n}
        for n in (1, 4)
    ]
    graphgear.compile(model, dims=dims, on_miss="mask", target=target).save(tmp_path / "out")
    assert not operators(tmp_path / "out").keys() & {"GroupQueryAttention", "MatMulNBits", "RotaryEmbedding"}
    steps = [3, 1, 1, 2]
    for got, wanted in zip(generate(graphgear.Session(tmp_path / "out"), steps), generate(session(model), steps)):
        assert_same(got, wanted, 1e-3)
