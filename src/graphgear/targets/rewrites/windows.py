"""Convolutions and pools whose padding or dilation a toolchain mishandles."""

from collections.abc import Sequence

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import Array
from graphgear.operators.families.windows import pads_to_same_size, real_pads, windows
from graphgear.targets.rewrites.borders import bordered
from graphgear.targets.rewrites.images import pool_without_pads
from graphgear.targets.rewrites.queries import dtype_of, integers, is_quantised, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, new_weight, operands
from graphgear.targets.target import Rewriter

_WIDEST_SAFE_PADDING = 8


def wide_padding_as_concat(b: Rewriter, node: Node) -> Value | None:
    """At some lengths, QNN gives noise for a Conv that is dilated and widely padded along its last axis."""
    if not _is_dilated_convolution(node) or has_empty_operand(node) or is_quantised(node):
        return None
    image, *weights = node.inputs
    placed = zip(windows(node.op, shape_of(weights[0])[2:]), shape_of(image)[2:], shape_of(node.output)[2:])
    befores, afters = zip(*(real_pads(node.op, *each) for each in placed))
    if max(befores[-1], afters[-1]) <= _WIDEST_SAFE_PADDING or min(befores) < 0:
        return None
    padded = bordered(b, image, len(shape_of(image)) - 1, (befores[-1], afters[-1]), b.constant(0, dtype_of(image)))
    op = node.op.with_attrs(auto_pad=None, pads=[*befores[:-1], 0, *afters[:-1], 0])
    return b.apply(op, [padded, *weights], b.label)[0]


def pad_before_dilation_as_concat(b: Rewriter, node: Node) -> Value | None:
    """A Pad with zeros would be merged into such a Conv, and meet the same fault."""
    if node.kind != "Pad" or node.attrs.get("mode", "constant") != "constant" or has_empty_operand(node):
        return None
    if not any(map(_is_dilated_convolution, node.output.users)) or node.attrs.get("value"):
        return None
    (value, _, filler), pads, axes = operands(node, 3), integers(node, "pads", 1), integers(node, "axes", 3)
    is_zero = filler is ABSENT or (isinstance(filler, Constant) and not filler.numpy().any())
    if not is_zero or not pads or axes is None or min(pads) < 0:
        return None
    rank = len(shape_of(value))
    for axis, before, after in zip(axes or range(rank), pads, pads[len(pads) // 2 :]):
        value = bordered(b, value, axis % rank, (before, after), b.constant(0, dtype_of(value)))
    return value


def transposed_dilation_in_the_weight(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a dilated ConvTranspose to the CPU. Zeros between the taps do the same work."""
    if node.kind != "ConvTranspose" or max(dilations := node.attrs.get("dilations", [1])) == 1:
        return None
    image, weight, *bias = node.inputs
    if not isinstance(weight, Constant):
        return None
    spread = new_weight(b, weight, ("dilated", *dilations), lambda array: _dilated(array, dilations))
    return b.apply(node.op.with_attrs(dilations=None, kernel_shape=None), [image, spread, *bias], b.label)[0]


def overhanging_average_without_pads(b: Rewriter, node: Node) -> Value | None:
    """With `ceil_mode`, QNN gets the average of a window that hangs over the edge wrong."""
    return pool_without_pads(b, node) if node.kind == "AveragePool" and node.attrs.get("ceil_mode") else None


def overhang_left_out_of_the_count(b: Rewriter, node: Node) -> Value | None:
    """With `ceil_mode` and many channels, RKNN counts what hangs over the edge among an average's pads."""
    if node.kind != "AveragePool" or not (node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad")):
        return None
    if any(node.attrs.get("pads", ())) or pads_to_same_size(node.op):
        return pool_without_pads(b, node)
    return b.apply(node.op.with_attrs(count_include_pad=None), list(node.inputs), b.label)[0]


def _is_dilated_convolution(node: Node) -> bool:
    return node.kind == "Conv" and node.attrs.get("dilations", [1])[-1] > 1


def _dilated(weight: Array, dilations: Sequence[int]) -> Array:
    reaches = [(width - 1) * dilation + 1 for width, dilation in zip(weight.shape[2:], dilations)]
    spread = np.zeros((*weight.shape[:2], *reaches), weight.dtype)
    spread[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = weight
    return spread
