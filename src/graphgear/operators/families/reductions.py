"""Operators that combine the elements along an axis."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graphgear.core.opsets import FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS
from graphgear.core.types import TensorType, Type, is_tracked, known_elements
from graphgear.operators.call import (
    AskKernel,
    OpCall,
    axis_in,
    element_array,
    like_first,
    no_longer,
    replaced,
    with_elements,
)
from graphgear.operators.families.integer_arithmetic import greatest, least
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
    MaskRule,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, all_axes_but, everything, same_place
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import minimum
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size, bounds, product


def reduced_axes(call: OpCall) -> list[int]:
    rank, axes = len(call.dims()), call.integers("axes", 1)
    if axes:
        return sorted({axis_in(axis, rank) for axis in axes})
    return [] if call.attrs.get("noop_with_empty_axes") else list(range(rank))


def _without_axes(call: OpCall, axes: list[int], dtype: int = 0) -> TensorType:
    if call.attrs.get("keepdims", 1):
        return call.result([1 if axis in axes else size for axis, size in enumerate(call.dims())], dtype)
    return call.result([size for axis, size in enumerate(call.dims()) if axis not in axes], dtype)


def _reduction(mask: MaskRule, on_integers: Callable[..., Size] | None = None) -> Operator:
    def infer(call: OpCall) -> TensorType:
        axes = reduced_axes(call)
        if axes and 0 in call.dims() and not call.is_symbolic:
            raise AskKernel
        result = _without_axes(call, axes)
        if on_integers is None or not axes or call.types[0].elements is None or not is_tracked(result):
            return result
        elements = np.moveaxis(element_array(call.elements(0), call.dims()), axes, range(-len(axes), 0))
        rows = elements.reshape(int(np.prod(result.shape or ())), -1).tolist()
        return with_elements(result, [None if None in row else _if_exact(on_integers(*row)) for row in rows])

    return Operator(
        infer, sizing=(1,), measurable=True, reach=lambda call: _reach_of_reduction(call, reduced_axes(call)), mask=mask
    )


def _if_exact(size: Size) -> Size | None:
    """Kernels differ in what they make of an overflow, and some add up integers as floats."""
    return size if max(map(abs, bounds(size))) < 2**31 else None


def _arg_extreme(call: OpCall) -> TensorType | None:
    axis = axis_in(call.attrs.get("axis", 0), len(call.dims()))
    if 0 in call.dims() and not call.is_symbolic:
        return None
    call.require(at_most(1, call.dims()[axis]), otherwise=f"axis {axis} of {{0}} is empty")
    return _without_axes(call, [axis], TensorProto.INT64)


def _top_k(call: OpCall) -> list[Type]:
    axis = axis_in(call.attrs.get("axis", -1), len(call.dims()))
    (count,) = call.elements(1) if call.has(1) else (call.attrs["k"],)
    if count is not None:
        shown = count if isinstance(count, int) else "k"
        for condition in (at_most(0, count), at_most(count, call.dims()[axis])):
            call.require(condition, otherwise=f"cannot take the top {shown} on axis {axis} of {{0}}")
    dims = replaced(call.dims(), axis, count)
    return [call.result(dims), call.result(dims, TensorProto.INT64)]


def _filling(neutral: float) -> MaskRule:
    return lambda call, m: call.native({0: m.fill(call.buffer(), reduced_axes(call), neutral)})


def _mask_mean(call: MaskCall, m: Masks) -> Masked:
    buffer, axes = call.buffer(), reduced_axes(call)
    if not m.padded_axes(buffer, axes):
        return call.native()
    return m.reshape(m.mean(buffer, axes), m.bounds(call.result_sizes()))


def _mask_arg_extreme(call: MaskCall, m: Masks) -> Masked:
    buffer = call.buffer()
    axis = axis_in(call.attrs.get("axis", 0), len(buffer.sizes))
    (index,) = call.native({0: m.fill(buffer, [axis], -math.inf if call.op.kind == "ArgMax" else math.inf)})
    if not call.attrs.get("select_last_index") or not m.padded_axes(buffer, [axis]):
        return index
    # The filler wins only if every real element equals it.
    return m.computed(index, lambda found: minimum(found, buffer.sizes[axis] - 1), 0, buffer.shape[axis])


def _mask_top_k(call: MaskCall, m: Masks) -> Masked:
    """Of equal elements the first wins, so a real one wins against the filler."""
    buffer = call.buffer()
    axis, worst = (
        axis_in(call.attrs.get("axis", -1), len(buffer.sizes)),
        -math.inf if call.attrs.get("largest", 1) else math.inf,
    )
    count = m.bound(call.result_sizes()[axis])
    filled = m.resized(m.fill(buffer, [axis], worst), axis, max(buffer.shape[axis], count), worst)
    op = call.op.with_attrs(sorted=None) if not isinstance(call.result_sizes()[axis], int) else call.op
    return call.native({0: filled, 1: np.array([count], np.int64)} if call.has(1) else {0: filled}, op)


def _accumulating(neutral: float) -> MaskRule:
    def rule(call: MaskCall, m: Masks) -> Masked:
        buffer, given = call.buffer(), known_elements(call.types[1]) if call.has(1) else (call.attrs.get("axis", 0),)
        axes = buffer.axes if given is None else [axis_in(given[0], len(buffer.sizes))]  # A fed axis may be any.
        return call.native({0: m.fill(buffer, axes, neutral) if call.attrs.get("reverse") else buffer})

    return rule


def softmax_axes(call: OpCall, opset: int) -> list[int]:
    """Before opset 13, it works on all axes from the given one on."""
    rank = len(call.dims())
    if opset >= FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
        return [axis_in(call.attrs.get("axis", -1), rank)]
    return list(range(axis_in(call.attrs.get("axis", 1), rank), rank))


def _mask_softmax(call: MaskCall, m: Masks) -> Masked:
    return call.native({0: m.fill(call.buffer(), softmax_axes(call, m.opset), -math.inf)})


def _reach_of_reduction(call: ReachCall, reduced: Sequence[int]) -> Reaches:
    if call.attrs.get("keepdims", 1):
        return all_axes_but(call, reduced)
    kept = [axis for axis in range(len(call.dims())) if axis not in reduced]
    return {axis: same_place(call, {0: old}) for axis, old in enumerate(kept)}


def _reach_of_arg_extreme(call: ReachCall) -> Reaches:
    return _reach_of_reduction(call, [axis_in(call.attrs.get("axis", 0), len(call.dims()))])


def _reach_of_top_k(call: ReachCall) -> Reaches:
    return all_axes_but(call, [axis_in(call.attrs.get("axis", -1), len(call.dims()))])


def _reach_of_accumulation(call: ReachCall) -> Reaches:
    given = known_elements(call.types[1]) if call.has(1) else (call.attrs.get("axis", 0),)
    return everything(call) if given is None else all_axes_but(call, [axis_in(given[0], len(call.dims()))])


def _reach_of_softmax(call: ReachCall) -> Reaches:
    return all_axes_but(call, softmax_axes(call, call.opset))


OPERATORS = {
    "ReduceSum": _reduction(_filling(0), lambda *sizes: sum(sizes)),
    "ReduceProd": _reduction(_filling(1), lambda *sizes: product(sizes)),
    "ReduceMax": _reduction(_filling(-math.inf), greatest),
    "ReduceMin": _reduction(_filling(math.inf), least),
    "ReduceMean": _reduction(_mask_mean),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), _reduction(_filling(0))),
    "ReduceLogSum": _reduction(_filling(0)),
    "ReduceLogSumExp": _reduction(_filling(-math.inf)),
    **dict.fromkeys(("ArgMax", "ArgMin"), Operator(_arg_extreme, mask=_mask_arg_extreme, reach=_reach_of_arg_extreme)),
    "TopK": Operator(_top_k, sizing=(1,), at_most=no_longer, mask=_mask_top_k, reach=_reach_of_top_k),
    "CumSum": Operator(like_first, reach=_reach_of_accumulation, mask=_accumulating(0)),
    "CumProd": Operator(like_first, reach=_reach_of_accumulation, mask=_accumulating(1)),
    "LogCumSumExp": Operator(like_first, reach=_reach_of_accumulation, mask=_accumulating(-math.inf)),
    **dict.fromkeys(
        ("Hardmax", "LogSoftmax", "Softmax"), Operator(like_first, mask=_mask_softmax, reach=_reach_of_softmax)
    ),
    "com.microsoft.BiasSoftmax": Operator(like_first),
}
