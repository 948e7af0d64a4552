"""Taking ranges of an axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphgear.core.op import Op
from graphgear.core.types import Array, Dim, TensorType, Type
from graphgear.operators.call import AskOnnx, Clash, OpCall, axis_in, no_longer, replaced
from graphgear.operators.families.reshapes import keeps_dims
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked, by_batch
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import (
    Reach,
    ReachCall,
    Reaches,
    Stencil,
    all_axes_but,
    by_first_axis,
    same_axes,
)
from graphgear.operators.record import FIRST, Operator
from graphgear.sizes.arithmetic import ceil_div, clamp, maximum, minimum, one_if_less
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size
from graphgear.sizes.ordering import differ, is_at_most

_END_MARKS = (2**31 - 1, 2**63 - 1)
_BEYOND_ANY_TENSOR = 2**62


class Span(NamedTuple):
    """The indices that a Slice takes on one axis."""

    start: Size
    step: int
    length: Size


def spans(call: OpCall) -> dict[int, Span | None]:
    """For each axis that a Slice names, what it takes, if that is known."""
    starts, ends = map(call.size_elements, (1, 2)) if call.has(1) else (call.attrs["starts"], call.attrs["ends"])
    return _spans(call.dims(), starts, ends, call.integers("axes", 3), call.integers("steps", 4))


def _spans(dims: Sequence[Size], starts: Any, ends: Any, axes: Any, steps: Any) -> dict[int, Span | None]:
    axes, steps = axes or range(len(starts)), steps or (1,) * len(starts)
    if 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        raise Clash("a step is 0, or the starts, ends, axes and steps differ in length")
    named = [axis_in(axis, len(dims)) for axis in axes]
    return {axis: _span(dims[axis], *bounds) for axis, *bounds in zip(named, starts, ends, steps)}


def _span(size: Size, start: Size | None, end: Size | None, step: int) -> Span | None:
    if start is None or end is None:
        return None
    if step > 0:
        first, stop = _position(start, size, 0, size), _position(end, size, 0, size)
        return Span(first, step, ceil_div(maximum(stop - first, 0), step))
    # Going backwards to the largest integer gives nothing in ONNX, and everything in onnxruntime.
    if not all(differ(end, mark) for mark in _END_MARKS):
        return None
    first, stop = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    return Span(first, step, ceil_div(maximum(first - stop, 0), -step))


def _position(index: Size, size: Size, low: Size, high: Size) -> Size:
    if isinstance(index, int) and index >= _BEYOND_ANY_TENSOR:
        return high
    if isinstance(index, int) and index <= -_BEYOND_ANY_TENSOR:
        return clamp(low, low, high)
    return clamp(index + size * one_if_less(index, 0), low, high)


def _slice(call: OpCall) -> TensorType:
    dims: list[Dim] = list(call.dims())
    try:
        taken = spans(call)
    except AskOnnx:
        return call.result([None] * len(dims))
    for axis, span in taken.items():
        dims[axis] = None if span is None else span.length
    return call.result(dims)


def _longest_slice(call: OpCall, axis: int) -> Size:
    """x[k:k + n] has at most n elements, wherever k lies."""
    dims = call.dims()
    try:
        starts, ends = call.wrapping_elements(1), call.wrapping_elements(2)
        axes, steps = call.integers("axes", 3) or range(len(starts)), call.integers("steps", 4) or (1,) * len(starts)
    except (AskOnnx, IndexError):
        return dims[axis]
    for named, start, end, step in zip(axes, starts, ends, steps):
        is_forwards = named % len(dims) == axis and step > 0
        if is_forwards and start is not None and end is not None and is_at_most(0, end - start):
            return minimum(dims[axis], ceil_div(end - start, step))
    return dims[axis]


def _fold_slice(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    array: Array = arrays[0]
    given = [None if operand is None else operand.tolist() for operand in arrays[1:]]
    lists = [*given, None, None][:4] if given else [op.attrs.get(name) for name in ("starts", "ends", "axes", "steps")]
    for axis, span in _spans(array.shape, *lists).items():
        if span is None:
            return None
        array = array[(slice(None),) * axis + (slice(span.start, None, span.step),)]
        array = array[(slice(None),) * axis + (slice(span.length),)]
    return array


def _takes_everything(call: OpCall, result: Type) -> bool:
    return keeps_dims(call, result) and all(span and span.step > 0 for span in spans(call).values())


def split_sizes(call: OpCall) -> list[Size | None]:
    size, parts = call.dims()[call.attrs.get("axis", 0)], call.op.results
    if call.has(1) and call.dims(1) != (0,):
        is_long = call.types[1].elements is None and call.inputs[1].graph is None
        return list(call.array(1).tolist() if is_long else call.elements(1))
    if call.attrs.get("split"):
        return list(call.attrs["split"])
    part = ceil_div(size, parts)
    return [*[part] * (parts - 1), size - part * (parts - 1) if "num_outputs" in call.attrs else part]


def _split(call: OpCall) -> list[Type]:
    dims, sizes = call.dims(), split_sizes(call)
    axis = axis_in(call.attrs.get("axis", 0), len(dims))
    known = [size for size in sizes if size is not None]
    message = f"cannot split axis {axis} of {{0}} into these {len(sizes)} parts"
    if len(sizes) != call.op.results:
        raise call.clash(message)
    for size in known:
        call.require(at_most(0, size), otherwise=message)
    if len(known) == len(sizes):
        call.require(equal(sum(known), dims[axis]), otherwise=message)
    return [call.result(replaced(dims, axis, size)) for size in sizes]


def _fold_split(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> list[Array]:
    axis, given = op.attrs.get("axis", 0), arrays[1] if len(arrays) > 1 else None
    sizes = given if given is not None and given.size else op.attrs.get("split") or [shape[axis]] * op.results
    return np.split(arrays[0], np.cumsum(sizes)[:-1], axis)


def _taken(m: Masks, buffer: Buffer, axis: int, span: Span) -> Buffer:
    start, step, length = span
    if span == (0, 1, buffer.sizes[axis]):
        return buffer
    if not m.domain.covers(start):
        return m.take(buffer, axis, length, lambda position: start + step * position)
    first, count = m.bound(start), m.bound(length)
    if step < 0 or m.domain.is_possible(at_most(start + 1, first), at_most(1, length)):
        return m.take(buffer, axis, length, lambda position: start + step * position)
    kept = buffer.holding_only([other for other in buffer.axes if other != axis])
    value = m.slice(buffer.value, axis, first, first + step * count, step)
    return kept._replace(value=value, sizes=replaced(buffer.sizes, axis, length))


def _mask_slice(call: MaskCall, m: Masks) -> Masked:
    buffer = call.buffer()
    for axis, span in spans(call).items():
        if span is None:
            raise NoMaskRule("data decides what it takes")
        buffer = _taken(m, buffer, axis, span._replace(length=call.result_sizes()[axis]))
    return buffer


def _mask_split(call: MaskCall, m: Masks) -> Masked:
    buffer = call.buffer()
    axis = axis_in(call.attrs.get("axis", 0), len(buffer.sizes))
    lengths = [call.result_sizes(slot)[axis] for slot in range(call.op.results)]
    if all(isinstance(length, int) for length in lengths) and not m.padded_axes(buffer, [axis]):
        return call.native()
    return [_taken(m, buffer, axis, Span(sum(lengths[:part]), 1, length)) for part, length in enumerate(lengths)]


def _reach_of_slice(call: ReachCall) -> Reaches:
    """A start that counts from the end moves with the size, and so is no stencil."""
    reaches = same_axes(call, call.result_axes)
    starts = call.size_elements(1) if call.has(1) else call.attrs["starts"]
    for (axis, span), start in zip(spans(call).items(), starts):
        if span != (0, 1, call.dims()[axis]):
            del reaches[axis]
            if span is not None and span.step > 0 and isinstance(start, int) and start >= 0:
                reaches[axis] = [Reach(0, axis, Stencil(span.step, start, start))]
    return reaches


def _picked_by_slice(call: OpCall) -> dict[int, Size | None]:
    return {
        axis: None if span is None else span.start + max(span.step, 0) * (span.length - 1)
        for axis, span in spans(call).items()
        if span is None or span.length != call.dims()[axis]
    }


OPERATORS = {
    "Slice": Operator(
        _slice,
        sizing=(1, 2, 3, 4),
        at_most=_longest_slice,
        fold=_fold_slice,
        moves=FIRST,
        is_identity=_takes_everything,
        reach=_reach_of_slice,
        sets_only_sizes=(2,),
        picks=_picked_by_slice,
        mask=_mask_slice,
    ),
    "DynamicSlice": Operator(_slice, sizing=(1, 2, 3), mask=_mask_slice, reach=_reach_of_slice, picks=_picked_by_slice),
    "Split": Operator(
        _split,
        sizing=(1,),
        at_most=no_longer,
        measurable=True,
        fold=_fold_split,
        moves=FIRST,
        is_identity=keeps_dims,
        mask=_mask_split,
        reach=lambda call: all_axes_but(call, [axis_in(call.attrs.get("axis", 0), len(call.dims()))]),
    ),
    "Crop": Operator(measurable=True, mask=by_batch, reach=by_first_axis, picks=lambda call: {2: None, 3: None}),
    "CenterCropPad": Operator(sizing=(1,)),
}
