"""What the target for Rockchip writes keeps the values, and has none of the forms on which the toolkit fails."""

import numpy as np
import pytest
from support.models import Outputs, noise, parse

from graphgear import Target
from graphgear.targets import TARGETS, rewrites

WEIGHTS = {
    "low": np.float32(-1e9),
    "lowest": np.finfo(np.float32).min,
    "one": np.float32(1),
    "flat": [6, 4],
    "step": 1,
    "table": noise(5, 4, seed=1),
}
FEEDS = {
    "x": noise(2, 3, 4),
    "keep": np.array([[True, False, True, False], [False] * 4, [True] * 4]),
    "at": np.array([[[-4, 2, 0]]]),
}


def rewritten(tmp_path, rewrite, nodes):
    model = parse(f"g (float[2, 3, 4] x, bool[3, 4] keep, int64[1, 1, 3] at) => (y) {{ {nodes} }}", 19, **WEIGHTS)
    made = Outputs(tmp_path, model, FEEDS, tolerance=1e-6, target=Target("mine", rewrites=[rewrite]))
    return made.compiled.programs[0].main


@pytest.mark.parametrize(
    ("nodes", "is_added"),
    [
        ("s = Where(keep, x, low) y = Softmax(s)", True),
        ("s = Where(keep, lowest, x) t = Reshape(s, flat) y = LogSoftmax<axis = 0>(t)", True),
        ("s = Where(keep, x, low) y = Sigmoid(s)", False),
        ("n = Neg(x) s = Where(keep, x, n) y = Softmax(s)", False),
    ],
)
def test_the_mask_of_a_softmax_is_added(tmp_path, nodes, is_added):
    assert bool(rewritten(tmp_path, rewrites.softmax_mask_as_bias, nodes).find("Add")) == is_added


def test_a_mask_gets_the_rank_of_its_data(tmp_path):
    (node,) = rewritten(tmp_path, rewrites.mask_of_full_rank, "y = Where(keep, x, one)").find("Where")
    assert node.inputs[0].type.dims == (1, 3, 4)


@pytest.mark.parametrize(("index", "dims"), [("largest", (1,)), ("step", ())])
def test_a_computed_index_has_an_axis(tmp_path, index, dims):
    nodes = f"largest = ReduceMax<keepdims = 0>(at) y = Gather<axis = -2>(x, {index})"
    (node,) = rewritten(tmp_path, rewrites.scalar_index_as_vector, nodes).find("Gather")
    assert node.inputs[1].type.dims == dims


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((3, 4), (4, 2), "int64"),
        ((4,), (2, 4, 3), "int32"),
        ((2, 3, 4), (4,), "int64"),
        ((4,), (4,), "int64"),
        ((2, 1, 3, 4), (5, 4, 2), "int64"),
        ((3, 4), (4, 2), "float32"),
    ],
)
def test_a_product_of_integer_matrices_is_a_sum(tmp_path, left, right, dtype):
    feeds = {"p": (noise(*left) * 9000).astype(dtype), "q": (noise(*right, seed=1) * 9000).astype(dtype)}
    ports = ", ".join(f"{dtype.replace('float32', 'float')}{list(array.shape)} {name}" for name, array in feeds.items())
    made = Outputs(tmp_path, parse(f"g ({ports}) => (y) {{ y = MatMul(p, q) }}", 19), feeds, target="rknn")
    assert ("MatMul" in made.operators) == (dtype == "float32")


def test_a_sum_becomes_additions(tmp_path):
    main = rewritten(tmp_path, rewrites.sum_as_additions, "n = Exp(x) y = Sum(one, x, n)")
    assert [node.kind for node in main.nodes] == ["Exp", "Add", "Add"]


@pytest.mark.parametrize(
    ("node", "is_clamped"),
    [
        ("Gather<axis = -1>(x, next)", True),
        ("GatherElements<axis = 2>(x, narrow)", True),
        ("ScatterElements<axis = 2>(x, next, updates)", True),
        ("Gather<axis = 2>(x, at)", False),
        ("Gather(table, next)", False),
    ],
)
def test_indices_are_clamped_if_a_block_computes_them(tmp_path, node, is_clamped):
    nodes = f"next = Add(at, step) narrow = Cast<to = 6>(next) updates = Cast<to = 1>(at) y = {node}"
    assert bool(rewritten(tmp_path, rewrites.indices_within_bounds, nodes).find("Min")) == is_clamped


@pytest.mark.parametrize(("attributes", "epsilon"), [("", 1e-5), ("<epsilon = 0.5>", 0.5)])
def test_defaults_are_written_out(tmp_path, attributes, epsilon):
    model = parse(f"g (float[3, 4] x) => (y) {{ y = LayerNormalization{attributes}(x, gain) }}", 19, gain=noise(4))
    made = Outputs(tmp_path, model, {"x": noise(3, 4)}, tolerance=1e-6, target="rknn")
    (node,) = made.compiled.programs[0].main.find("LayerNormalization")
    assert node.attrs["epsilon"] == pytest.approx(epsilon)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_gets_biases(tmp_path, kind, gates):
    node = f'{kind}<hidden_size = 2, direction = "bidirectional">(x, w, r, "", "", first)'
    weights = {"w": noise(2, 2 * gates, 4), "r": noise(2, 2 * gates, 2), "first": noise(2, 3, 2)}
    model = parse(f"g (float[5, 3, 4] x) => (y) {{ y = {node} }}", 19, **weights)
    made = Outputs(tmp_path, model, {"x": noise(5, 3, 4)}, tolerance=1e-6, target="rknn")
    assert made.compiled.programs[0].main.find(kind)[0].inputs[3].type.dims == (2, 4 * gates)


@pytest.mark.parametrize(
    ("node", "is_refused"),
    [
        ("Mod(at, at)", True),
        ("Div(step, at)", True),
        ("Mod(at, two)", False),
        ("Div(x, x)", False),
        ("ReduceMax<keepdims = 0>(at)", True),
        ("ReduceMax(at)", False),
        ("ReduceMax<keepdims = 0>(x)", False),
        ("Mul(zeros, x)", True),
        ("Mul(x, one_zero)", False),
    ],
)
def test_what_the_toolkit_fails_on_is_for_the_host(tmp_path, node, is_refused):
    weights = {"step": 7, "two": 2, "zeros": np.float32([0, 0]), "one_zero": np.float32([0, 3])}
    model = parse(f"g (float[2] x, int64[1, 1, 2] at) => (y) {{ y = {node} }}", 19, **weights)
    made = Outputs(tmp_path, model, {"x": noise(2), "at": np.array([[[3, 5]]])}, tolerance=0, target="rknn")
    assert any(map(TARGETS["rknn"].refuses, made.compiled.programs[0].main.nodes)) == is_refused
