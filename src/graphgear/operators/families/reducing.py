"""Operators that combine the elements along an axis."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.types import TensorType, Type, is_tracked, known_elements, numpy_dtype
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
from graphgear.operators.masks.buffers import Buffer, Content
from graphgear.operators.masks.call import (
    ContentRule,
    MaskCall,
    Masked,
    MaskRule,
    bounded,
    finite_where_real,
    never_negative,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import maximum, minimum
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size, bounds, product

_FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS = 13
_LARGEST_FLOAT16 = 65504


def reduced_axes(call: OpCall) -> list[int]:
    rank, axes = len(call.dims()), call.integers("axes", 1)
    if axes:
        return sorted({axis_in(axis, rank) for axis in axes})
    return [] if call.attrs.get("noop_with_empty_axes") else list(range(rank))


def _without_axes(call: OpCall, axes: list[int], dtype: int = 0) -> TensorType:
    if call.attrs.get("keepdims", 1):
        return call.result([1 if axis in axes else size for axis, size in enumerate(call.dims())], dtype)
    return call.result([size for axis, size in enumerate(call.dims()) if axis not in axes], dtype)


def _reduction(
    mask: MaskRule, on_integers: Callable[..., Size] | None = None, content: ContentRule | None = None
) -> Operator:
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

    return Operator(infer, sizing=(1,), measurable=True, mask=mask, content=content)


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


def to_real_mean(m: Masks, mean: Value, buffer: Buffer, axes: Sequence[int]) -> Value:
    """The mean of the real elements, from that of a buffer with zeros in its padding. A sum could overflow float16."""
    if not m.padded_axes(buffer, axes):
        return mean
    if len(axes) == 1 or math.prod(buffer.shape[axis] for axis in axes) <= _LARGEST_FLOAT16:
        return _without_padding_counted(m, mean, buffer, axes)
    # One axis at a time. In float16, as on an NPU, a mean over so many zeros could vanish, and its factor overflow.
    value = buffer.value
    for axis in reversed(axes):
        value = reduce_buffer(m, "ReduceMean", value, [axis])
        if m.padded_axes(buffer, [axis]):
            value = _without_padding_counted(m, value, buffer, [axis])
    return m.reshape(value, Buffer(mean, ()).shape)


def _without_padding_counted(m: Masks, mean: Value, buffer: Buffer, axes: Sequence[int]) -> Value:
    count = m.number(
        maximum(product(buffer.sizes[axis] for axis in axes), 1),
        TensorProto.DOUBLE if buffer.dtype == TensorProto.DOUBLE else TensorProto.FLOAT,
    )
    whole = m.constant(math.prod(buffer.shape[axis] for axis in axes), Buffer(count, ()).dtype)
    corrected: Value = m.b.Mul(mean, m.b.Cast(m.b.Div(whole, count), to=buffer.dtype))
    return corrected


def reduce_buffer(m: Masks, kind: str, value: Value, axes: Sequence[int], keepdims: int = 1) -> Value:
    first_opset_with_input = 13 if kind == "ReduceSum" else 18
    if m.opset >= first_opset_with_input:
        reduced: Value = m.b.op(kind, value, np.array(axes, np.int64), keepdims=keepdims)
    else:
        reduced = m.b.op(kind, value, axes=list(axes), keepdims=keepdims)
    return reduced


def _mask_mean(call: MaskCall, m: Masks) -> Masked:
    axes = reduced_axes(call)
    filled = m.fill(call.buffer(), axes, 0)
    if numpy_dtype(filled.dtype).kind not in "iu" or not m.padded_axes(filled, axes):
        return to_real_mean(m, call.native({0: filled})[0], filled, axes)
    count = m.number(maximum(product(filled.sizes[axis] for axis in axes), 1), filled.dtype)
    quotient: Value = m.b.Div(reduce_buffer(m, "ReduceSum", filled.value, axes, call.attrs.get("keepdims", 1)), count)
    return quotient


def _extreme_content(call: MaskCall) -> Content:
    """Of no elements, the maximum is infinite."""
    is_never_empty = all(bounds(call.dims()[axis])[0] > 0 for axis in reduced_axes(call))
    return call.content() if is_never_empty else Content.INFINITE


def _total_content(call: MaskCall) -> Content:
    return min(call.content(), Content.NON_NEGATIVE)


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
    m.works_along(call.result_sizes()[axis])
    filled = m.resized(m.fill(buffer, [axis], worst), axis, max(buffer.shape[axis], count), worst)
    op = call.op.with_attrs(sorted=None) if not isinstance(call.result_sizes()[axis], int) else call.op
    return call.native({0: filled, 1: np.array([count], np.int64)} if call.has(1) else {0: filled}, op)


def _accumulating(neutral: float) -> MaskRule:
    def rule(call: MaskCall, m: Masks) -> Masked:
        buffer, given = call.buffer(), known_elements(call.types[1]) if call.has(1) else (call.attrs.get("axis", 0),)
        axes = buffer.axes if given is None else [axis_in(given[0], len(buffer.sizes))]  # A fed axis may be any.
        m.works_along(*(buffer.sizes[axis] for axis in axes))
        return call.native({0: m.fill(buffer, axes, neutral) if call.attrs.get("reverse") else buffer})

    return rule


def softmax_axes(call: MaskCall, m: Masks) -> list[int]:
    """Before opset 13, it works on all axes from the given one on."""
    rank = len(call.dims())
    if m.opset >= _FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
        return [axis_in(call.attrs.get("axis", -1), rank)]
    return list(range(axis_in(call.attrs.get("axis", 1), rank), rank))


def _mask_softmax(call: MaskCall, m: Masks) -> Masked:
    buffer, axes = call.buffer(), softmax_axes(call, m)
    padded = m.padded_axes(buffer, axes)
    if not padded:
        return call.native()
    m.works_along(*(buffer.sizes[axis] for axis in axes))
    # An empty axis keeps its first element, as a row that is all -inf would turn into NaN.
    may_be_empty = [axis for axis in padded if m.domain.extremes(buffer.sizes[axis])[0] < 1]
    sizes = tuple(maximum(size, 1) if axis in may_be_empty else size for axis, size in enumerate(buffer.sizes))
    kept = buffer._replace(sizes=sizes).holding_only([]) if may_be_empty else buffer
    if buffer.content >= Content.FINITE:
        filled = m.make_harmless(kept, -math.inf, axes).value
    else:  # For the same reason, rows of padding get zeros.
        filler = m.b.Where(m.inside(kept, padded), m.constant(0, buffer.dtype), m.constant(-math.inf, buffer.dtype))
        filled = m.select(m.inside(buffer, m.padded_axes(buffer)), buffer, filler)
    (result,) = call.native({0: filled})
    if call.op.kind != "Softmax" or may_be_empty:
        return result
    return Buffer(result, buffer.sizes, Content.NON_NEGATIVE, dict.fromkeys(padded, 0.0))


OPERATORS = {
    "ReduceSum": _reduction(_filling(0), lambda *sizes: sum(sizes), _total_content),
    "ReduceProd": _reduction(_filling(1), lambda *sizes: product(sizes)),
    "ReduceMax": _reduction(_filling(-math.inf), greatest, _extreme_content),
    "ReduceMin": _reduction(_filling(math.inf), least, _extreme_content),
    "ReduceMean": _reduction(_mask_mean, content=_total_content),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), _reduction(_filling(0), content=never_negative)),
    "ReduceLogSum": _reduction(_filling(0)),
    "ReduceLogSumExp": _reduction(_filling(-math.inf), content=_extreme_content),
    **dict.fromkeys(("ArgMax", "ArgMin"), Operator(_arg_extreme, mask=_mask_arg_extreme)),
    "TopK": Operator(_top_k, sizing=(1,), at_most=no_longer, mask=_mask_top_k, content=finite_where_real),
    "CumSum": Operator(like_first, mask=_accumulating(0), content=_total_content),
    "CumProd": Operator(like_first, mask=_accumulating(1)),
    "LogCumSumExp": Operator(like_first, mask=_accumulating(-math.inf)),
    **dict.fromkeys(("Hardmax", "LogSoftmax"), Operator(like_first, mask=_mask_softmax, content=finite_where_real)),
    "Softmax": Operator(like_first, mask=_mask_softmax, content=bounded),
    "com.microsoft.BiasSoftmax": Operator(like_first),
}
