"""Col2Im, MaxUnpool, DeformConv and DFT, each at many sizes and with harmful padding."""

import numpy as np
import pytest
from support.models import noise
from support.single_nodes import Fed, LengthOf, ShapeOf, SingleNode

import graphgear

pytestmark = pytest.mark.recent_runtime


def places(*shape, below):
    return Fed(*shape, dtype=np.int64, below=below)


def dft(*shape, length=None, axis=1, dtype=np.float32, **attrs):
    return SingleNode("DFT", Fed(*shape, dtype=dtype), length, np.int64(axis), **attrs)


NODES = {
    "overlap-add": SingleNode("Col2Im", Fed("a", 8, "n"), ShapeOf(1, "2 * n + 2"), np.int64([1, 4]), strides=[1, 2]),
    "Col2Im of an image": SingleNode(
        "Col2Im",
        *(Fed(2, "6 * a", "(a + 1) * ((n + 1) // 2)"), ShapeOf("a + 2", "n"), np.int64([2, 3])),
        strides=[1, 2],
        dilations=[2, 1],
        pads=[1, 0, 0, 2],
    ),
    "MaxUnpool": SingleNode(
        "MaxUnpool",
        *(Fed(2, 2, "a", "n"), places(2, 2, "a", "n", below="16 * a * n")),
        kernel_shape=[2, 3],
        strides=[2, 2],
        pads=[0, 1, 0, 0],
    ),
    "MaxUnpool with some indices outside": SingleNode(
        "MaxUnpool", Fed("a", 1, "n"), places("a", 1, "n", below="2 * a * n + 2"), kernel_shape=[2], strides=[2]
    ),
    "MaxUnpool to a shape": SingleNode(
        "MaxUnpool",
        *(Fed("a", 2, "n"), places("a", 2, "n", below="4 * a * n"), ShapeOf("a", 2, "2 * n + 1")),
        kernel_shape=[2],
        strides=[2],
    ),
    "DeformConv": SingleNode(
        "DeformConv",
        *(Fed("a", 4, "a + 1", "n"), noise(6, 2, 2, 3), Fed("a", 24, "a", "(n + 1) // 2"), noise(6)),
        Fed("a", 12, "a", "(n + 1) // 2"),
        group=2,
        offset_group=2,
        strides=[1, 2],
        dilations=[2, 1],
        pads=[1, 1, 0, 1],
    ),
    "DFT": dft("a", "n", 2),
    "DFT of doubles": dft("a", "n", 1, dtype=np.float64),
    "DFT of one side": dft(2, "a", "n", 1, axis=-2, onesided=1),
    "inverse DFT": dft(2, "n", "a", 2, inverse=1),
    "inverse DFT of one side": dft("a", "n + 1", 2, inverse=1, onesided=1),
    "inverse DFT of one side to a length": dft("a", "n // 2 + 1", 2, length=LengthOf("n"), inverse=1, onesided=1),
    "DFT to a length": dft(2, "a", 2, length=LengthOf("n")),
    "DFT of a fixed signal to a length": dft(2, 4, 1, length=LengthOf("n + a"), onesided=1),
    "DFT of opset 17": SingleNode("DFT", Fed("a", 2, "n", 1), axis=2, model_opset=17),
}


@pytest.mark.parametrize("name", NODES)
def test_a_node_answers_and_refuses_as_the_original_does(tmp_path, name):
    assert NODES[name].check(tmp_path, 1e-4, a=[1, 2, 3], n=[1, 2, 3, 4, 7]) > 5


@pytest.mark.parametrize("length", [np.int64(4), LengthOf("n")])
def test_a_real_signal_is_not_made_from_too_few_bins_or_too_many(length):
    model = dft("n", "a", 2, length=length, inverse=1, onesided=1).model
    with pytest.raises(graphgear.MaskError, match="DFT cannot be masked"):
        graphgear.compile(model, dims={"a": 3, "n": 4}, on_miss="mask")


def test_a_long_transform_is_refused_with_the_way_out():
    with pytest.raises(graphgear.MaskError, match=r"(?s)lengths up to 2,048.*--on-host DFT"):
        graphgear.compile(dft(1, "n", 1).model, dims={"n": 2049}, on_miss="mask")
