"""What looks local and is not must be refused above the gear, with the node that is in the way."""

import re

import numpy as np
import pytest
from support.models import noise, parse
from support.tiling import Tiled

import graphgear

CONSTANTS = {
    "kernel": noise(2, 2, 3),
    "table": noise(1, 2, 500),
    "axis": np.int64(2),
    "time": np.int64([2]),
    "zero": np.int64([0]),
    "back": np.int64([-1]),
    "far": np.int64([-(2**62)]),
    "hundred": np.int64([100]),
    "fixed": np.int64([1, 2, 40]),
    "twice": np.float32([1, 1, 2]),
    "border": np.int64([0, 0, 1, 0, 0, 1]),
}
SIZE = "shape = Shape(x) size = Gather(shape, time)"


def model_of(body):
    text = f"net (float[1,2,n] x) => (float[1,2,?] y) {{ {body} y = Conv<pads = [1, 1]>(culprit, kernel) }}"
    return parse(text, 19, **{name: array for name, array in CONSTANTS.items() if re.search(rf"\b{name}\b", text)})


@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(t, x) p = Softmax(s) culprit = MatMul(x, p)", "s"),
        ("culprit = CumSum(x, axis)", "culprit"),
        ("culprit = Slice(x, back, far, time, back)", "culprit"),
        ("culprit = Slice(x, zero, hundred, time)", "culprit"),
        (f"{SIZE} rows = Slice(table, zero, size, time) culprit = Add(x, rows)", "rows"),
        ("culprit = Resize(x, , , fixed)", "culprit"),
        ('culprit = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , twice)', "culprit"),
        ('culprit = Pad<mode = "wrap">(x, border)', "culprit"),
        ("culprit = Concat<axis = 2>(x, x)", "culprit"),
        (f"{SIZE} count = Cast<to = 1>(size) culprit = Div(x, count)", "count"),
    ],
)
def test_an_axis_that_is_not_local_is_served_only_up_to_the_gear(tmp_path, body, node):
    tiled = Tiled(tmp_path, model_of(body), {"n": 16})
    tiled.assert_answers(x=noise(1, 2, 13))
    with pytest.raises(graphgear.NoGearError, match=f'"n" is not tiled, as \\w+ "{node}"'):
        tiled.session.run(None, {"x": noise(1, 2, 17)})


def test_the_compile_warns_of_the_node_in_the_way():
    with pytest.warns(graphgear.GraphgearWarning, match='"n" is not tiled, as CumSum "culprit"'):
        graphgear.compile(model_of("culprit = CumSum(x, axis)"), dims={"n": 16}, on_miss="mask", tile=True)


def test_the_other_axis_is_still_tiled(tmp_path):
    model = parse("net (float[1,h,w] x) => (float[1,h,w] y) { y = CumSum(x, axis) }", axis=np.int64(2))
    tiled = Tiled(tmp_path, model, {"h": 8, "w": 8})
    tiled.assert_answers(x=noise(1, 30, 5))
    with pytest.raises(graphgear.NoGearError, match='"w" is not tiled'):
        tiled.session.run(None, {"x": noise(1, 30, 9)})


def test_a_gear_that_is_too_small_is_told_a_size_that_does(tmp_path):
    model = model_of("culprit = Conv<dilations = [9], strides = [2], pads = [9, 9]>(x, kernel)")
    least = int(re.search(r"(\d+) would do", Tiled(tmp_path, model, {"n": 16}).findings["n"].obstacle)[1])
    tiled = Tiled(tmp_path, model, {"n": least})
    for length in (70, 71):
        tiled.assert_answers(x=noise(1, 2, length))


def test_too_many_tiles_are_refused_before_any_runs(tmp_path):
    tiled = Tiled(tmp_path, model_of("culprit = Relu(x)"), {"n": 4})
    with pytest.raises(graphgear.NoGearError, match="tiles, and the limit is 100,000"):
        tiled.session.run(None, {"x": np.zeros((1, 2, 500_000), np.float32)})


def test_tiles_need_masks_and_a_bundle(tmp_path):
    model = model_of("culprit = Relu(x)")
    with pytest.raises(graphgear.UsageError, match="--tile needs masks"):
        graphgear.compile(model, dims={"n": 16}, tile=True)
    with pytest.raises(graphgear.UsageError, match="--tile needs a bundle"):
        graphgear.compile(model, dims={"n": 16}, on_miss="mask", tile=True).save(tmp_path / "one.onnx")
    assert not list(tmp_path.iterdir())
