"""Work on five axes or more is done on fewer, with the same values."""

import numpy as np
import pytest
from support.models import Outputs, noise, parse

from graphgear import Target
from graphgear.targets import rewrites

CONSTANTS = {
    "six": [2, 3, 2, 3, 2, 5],
    "odd": [2, 1, 2, 1, 2, 1],
    "even": [1, 3, 1, 3, 1, 5],
    "flat": [-1],
    "one": 1,
    "two": [2],
    "axes": [1, -2],
    "starts": [2, 1],
    "ends": [-9, 2],
    "steps": [-1, 1],
    "places": np.array([[1, -1], [0, 1]]),
    "repeats": [1, 2, 1, 1, 3, 1],
    "pads": [1, 0, 0, 1],
    "low": np.float32(-0.5),
    "row": noise(5, seed=1),
    "matrix": noise(5, 3, seed=2),
}


def highest_rank(folder, nodes, opset=18):
    """Among the nodes that make r of the six axes of h. The nodes that read and write the flat ports do not count."""
    start = "h = Reshape(x, six)  a = Reshape(u, odd)  c = Reshape(v, even)"
    text = f"g (float[360] x, float[8] u, float[45] v) => (y) {{ {start} {nodes} y = Reshape(r, flat) }}"
    feeds = {"x": noise(360), "u": noise(8, seed=1), "v": noise(45, seed=2)}
    target = Target("mine", rewrites=[rewrites.in_fewer_axes])
    made = Outputs(folder, parse(text, opset, **CONSTANTS), feeds, tolerance=1e-5, target=target)
    return max(len(value.type.dims) for node in made.compiled.programs[0].main.nodes for value in node.outputs)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(h, row)  t = Clip(s, low)  r = LeakyRelu<alpha = 0.3>(t)",
        "less = Less(a, c)  r = Where(less, low, h)",
        "r = Expand(a, six)",
        "t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(h)  r = MatMul(t, matrix)",
        "t = Transpose<perm = [0, 1, 2, 3, 5, 4]>(h)  r = MatMul(h, t)",
        "r = Transpose(h)",
        "r = Transpose(c)",
        "i = Cast<to = 7>(h)  r = Transpose<perm = [0, 1, 3, 5, 2, 4]>(i)",
        "r = ReduceMax<keepdims = 0>(h, two)",
        "r = ReduceL2(h)",
        "r = ArgMin<axis = -3, keepdims = 0>(h)",
        "s, t = Split<axis = 1, num_outputs = 2>(h)  r = Concat<axis = -5>(t, h, s)",
        "s = Softmax(h)  r = LogSoftmax<axis = 2>(s)",
        "s, r = TopK<axis = 3, largest = 0>(h, two)",
        "r = CumSum<reverse = 1, exclusive = 1>(h, one)",
        "r = LayerNormalization<epsilon = 0.1>(h, row, row)",
        "s = Gather<axis = -2>(h, places)  r = Gather(s, one)",
        "r = Slice(h, starts, ends, axes, steps)",
        "r = Tile(h, repeats)",
        's = Pad(h, pads, low, axes)  r = Pad<mode = "reflect">(s, pads, "", axes)',
    ],
)
def test_no_tensor_keeps_more_than_four_axes(tmp_path, nodes):
    assert highest_rank(tmp_path, nodes) <= 4


def test_a_transpose_of_five_blocks_of_floats_stays_one_node(tmp_path):
    assert highest_rank(tmp_path, "r = Transpose<perm = [0, 1, 3, 5, 2, 4]>(h)") == 5


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("r = ReduceSum(h, axes)", 18),
        ("r = Softmax<axis = 2>(h)", 11),
        ("r = MatMul(h, row)", 18),
        (
            "q = QuantizeLinear(h, low)  d = DequantizeLinear(q, low)  s = Sigmoid(d)  r = QuantizeLinear(s, low)",
            18,
        ),
    ],
)
def test_what_has_no_such_view_stays(tmp_path, nodes, opset):
    assert highest_rank(tmp_path, nodes, opset) >= 5
