"""Cutting and padding tensors in the plainest forms."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import is_static, known_elements
from graphgear.operators.call import OpCall, replaced
from graphgear.operators.families.padding import pads_by_axis
from graphgear.operators.families.slices import spans
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import operands, part, reshaped, toolkit
from graphgear.targets.target import Rewriter


def slice_forwards_on_named_axes(b: Rewriter, node: Node) -> Value | None:
    """nncase aborts on a Slice that names no axes, or that runs backwards to the start. That becomes a Gather."""
    if node.kind != "Slice" or len(node.inputs) < 3 or 0 in shape_of(node.output):
        return None
    value, *_, axes, steps = operands(node, 5)
    if any(known_elements(each.type) is None for each in node.inputs[1:] if each is not ABSENT):
        return None
    if axes is not ABSENT and (steps is ABSENT or all(step > 0 for step in known_elements(steps.type) or ())):
        return None
    for axis, span in spans(OpCall(node.op, node.inputs)).items():
        if span is None or not isinstance(span.start, int):
            return None
        stop = span.start + span.step * shape_of(node.output)[axis]
        if span.step > 0:
            value = toolkit(b).slice(value, axis, span.start, stop, span.step)
        else:
            value = b.Gather(value, np.arange(span.start, stop, span.step, dtype=np.int64), axis=axis)
    return value


def uneven_split_as_slices(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """nncase and RKNN fail if `num_outputs` does not divide the axis. RKNN also does if a part is empty."""
    if node.kind != "Split" or not all(is_static(v.type) for v in node.outputs):
        return None
    axis = node.attrs.get("axis", 0) % len(shape_of(node.inputs[0]))
    lengths = [shape_of(result)[axis] for result in node.outputs]
    if len(set(lengths)) == 1 or ("num_outputs" not in node.attrs and 0 not in lengths):
        return None
    return [part(b, node.inputs[0], axis, *ends) for ends in pairwise(accumulate(lengths, initial=0))]


def pad_spelled_out(b: Rewriter, node: Node) -> Value | None:
    """A Pad becomes a Concat or a Gather, unless it only adds zeros for a Conv.

    nncase merges a Pad into the Pad, Conv or pool after it, whatever it fills in or cuts off. It also ignores `axes`.
    """
    if node.kind != "Pad" or len(node.inputs) < 2 or 0 in shape_of(node.inputs[0]) + shape_of(node.output):
        return None
    value, amounts, filler, axes = operands(node, 4)
    if not all(each is ABSENT or isinstance(each, Constant) for each in (amounts, axes)) or _adds_zeros_for_conv(node):
        return None
    if filler is ABSENT or 0 in shape_of(filler):
        filler = b.constant(0, dtype_of(value))
    mode = node.attrs.get("mode", "constant")
    for axis, (before, after) in pads_by_axis(OpCall(node.op, node.inputs)).items():
        assert isinstance(before, int) and isinstance(after, int)
        start, stop = max(-before, 0), shape_of(value)[axis] - max(-after, 0)
        added = max(before, 0), max(after, 0)
        if start >= stop:
            return None
        if mode == "constant" or added == (0, 0):
            value = bordered(b, part(b, value, axis, start, stop), axis, added, filler)
        else:
            value = b.Gather(value, np.pad(np.arange(start, stop, dtype=np.int64), added, mode), axis=axis)
    return value


def rare_pad_spelled_out(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a Pad to the CPU if it wraps around or holds indices or the like."""
    is_rare = node.kind == "Pad" and (node.attrs.get("mode") == "wrap" or dtype_of(node.output) in (np.int32, np.int64))
    return pad_spelled_out(b, node) if is_rare else None


def _adds_zeros_for_conv(node: Node) -> bool:
    _, amounts, filler, axes = operands(node, 4)
    is_zero = filler is ABSENT or (isinstance(filler, Constant) and not filler.numpy().any())
    only_adds = isinstance(amounts, Constant) and amounts.numpy().min() >= 0
    is_plain = is_zero and only_adds and axes is ABSENT and node.attrs.get("mode", "constant") == "constant"
    return is_plain and all(user.kind == "Conv" for user in node.output.users)


def bordered(b: Rewriter, value: Value, axis: int, lengths: tuple[int, int], filler: Value) -> Value:
    """With that many fillers before it and after it."""

    def border(length: int) -> list[Value]:
        return [b.Expand(reshaped(b, filler, [1]), list(replaced(shape_of(value), axis, length)))] if length else []

    joined: Value = b.Concat(*border(lengths[0]), value, *border(lengths[1]), axis=axis)
    return joined
