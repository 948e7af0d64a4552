"""The Pad operator."""

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import Array, Dim, TensorType, Type, known_elements
from graphgear.operators.call import AskKernel, OpCall, axis_in, replaced
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import absolute, clamp, maximum, minimum, remainder
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size


def pads_by_axis(call: OpCall) -> dict[int, tuple[Size | None, Size | None]]:
    """What is added before and after each axis that the node names."""
    rank, pads = len(call.dims()), call.elements(1) if call.has(1) else call.attrs["pads"]
    axes = call.integers("axes", 3) or range(rank)
    if len(pads) != 2 * len(axes):
        raise AskKernel
    return {axis_in(axis, rank): (before, after) for axis, before, after in zip(axes, pads, pads[len(axes) :])}


def _pad(call: OpCall) -> TensorType:
    dims: list[Dim] = list(call.dims())
    mode = call.attrs.get("mode", "constant")
    for size in call.dims() if mode == "wrap" else ():
        call.assume(at_most(1, size), otherwise="{0} is empty, and cannot be wrapped")
    for axis, (before, after) in pads_by_axis(call).items():
        size = call.dims()[axis]
        if before is None or after is None:
            dims[axis] = None
        elif (before, after) != (0, 0):
            conditions, kept = [at_most(0, size + before + after)], size + minimum(before, 0) + minimum(after, 0)
            if mode != "constant":
                conditions.append(at_most(1, kept))
            if mode == "reflect":
                conditions += [at_most(before + 1, kept), at_most(after + 1, kept)]
            for condition in conditions:
                if condition.never_holds:
                    raise AskKernel  # Versions of onnxruntime differ in what they take.
                call.require(condition, otherwise=f"axis {axis} of {{0}} is too short for its pads")
            dims[axis] = size + before + after
    return call.result(dims)


def _fold_pad(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    array, (pads, filler, axes) = arrays[0], [*arrays, None, None, None][1:4]
    if op.attrs.get("mode", "constant") != "constant" or pads is None or axes is not None or (pads < 0).any():
        return None
    if not array.ndim or array.dtype.kind not in "biuf":
        return None
    return np.pad(array, pads.reshape(2, -1).T, constant_values=0 if filler is None else filler.reshape(()))


def _adds_nothing(call: OpCall, result: Type) -> bool:
    pads = known_elements(call.types[1]) if call.has(1) else call.attrs.get("pads")
    return pads is not None and not any(pads)


def _mask_pad(call: MaskCall, m: Masks) -> Masked:
    buffer, mode, sizes = call.buffer(), call.attrs.get("mode", "constant"), call.result_sizes()
    m.bounds(sizes)
    changed = {axis: pads for axis, pads in pads_by_axis(call).items() if pads != (0, 0)}
    if not m.padded_axes(buffer, changed) and all(isinstance(n, int) for pads in changed.values() for n in pads):
        return call.native()
    for axis, (before, after) in changed.items():
        assert before is not None
        assert after is not None
        if mode == "constant":
            buffer = m.shifted(buffer, axis, before, m.bound(sizes[axis]), _pad_value(call, m))
            buffer = buffer.holding_only([])._replace(sizes=replaced(buffer.sizes, axis, sizes[axis]))
        else:
            buffer = m.take(buffer, axis, sizes[axis], partial(_source, mode, buffer.sizes[axis], before, after))
    return buffer


def _pad_value(call: MaskCall, m: Masks) -> float | Value:
    if not call.has(2):
        return m.b.value(np.array("", object)) if call.dtype() == TensorProto.STRING else call.attrs.get("value", 0.0)  # type: ignore[no-any-return]
    given = call.inputs[2]
    if isinstance(given, Constant) and given.numpy().dtype.kind in "biuf":
        number: float = given.numpy().item()
        return number
    return m.reshape(call.buffer(2).value, [])


def _source(mode: str, size: Size, before: Size, after: Size, position: Size) -> Size:
    """A negative pad cuts the axis first, and the rest is what gets repeated."""
    start, kept = maximum(-before, 0), size + minimum(before, 0) + minimum(after, 0)
    offset = position - maximum(before, 0)
    if mode == "wrap":
        return start + remainder(offset, kept)
    return start + (clamp(offset, 0, kept - 1) if mode == "edge" else kept - 1 - absolute(kept - 1 - absolute(offset)))


def _reach_of_pad(call: ReachCall) -> Reaches:
    reaches, mode = same_axes(call, call.result_axes), call.attrs.get("mode", "constant")
    for axis, (before, after) in pads_by_axis(call).items():
        if (before, after) == (0, 0):
            continue
        del reaches[axis]
        if not isinstance(before, int) or not isinstance(after, int):
            continue
        if mode == "constant":
            reaches[axis] = [Reach(0, axis, Stencil(1, -before, -before))]
        elif mode != "wrap" and min(before, after) >= 0:  # A mirror reads as far inside as the position lies outside.
            reaches[axis] = [Reach(0, axis, Stencil(1, -before - 2 * after, before))]
    return reaches


OPERATORS = {
    "Pad": Operator(
        _pad,
        sizing=(1, 3),
        measurable=True,
        fold=_fold_pad,
        is_identity=_adds_nothing,
        mask=_mask_pad,
        reach=_reach_of_pad,
    ),
    "com.microsoft.Pad": Operator(_pad, sizing=(1,), measurable=True, mask=_mask_pad, reach=_reach_of_pad),
}
