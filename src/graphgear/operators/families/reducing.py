"""Operators that combine the elements along an axis."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from graphgear.core.types import TensorType, Type, is_tracked
from graphgear.operators.call import AskKernel, OpCall, axis_in, element_array, like_first, replaced, with_elements
from graphgear.operators.families.integer_arithmetic import greatest, least
from graphgear.operators.record import Operator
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


def _reduction(on_integers: Callable[..., Size] | None = None) -> Operator:
    def infer(call: OpCall) -> TensorType:
        axes = reduced_axes(call)
        if axes and 0 in call.dims():
            raise AskKernel
        result = _without_axes(call, axes)
        if on_integers is None or not axes or call.types[0].elements is None or not is_tracked(result):
            return result
        elements = np.moveaxis(element_array(call.elements(0), call.dims()), axes, range(-len(axes), 0))
        rows = elements.reshape(int(np.prod(result.shape or ())), -1).tolist()
        return with_elements(result, [None if None in row else _if_exact(on_integers(*row)) for row in rows])

    return Operator(infer, sizing=(1,), measurable=True)


def _if_exact(size: Size) -> Size | None:
    """Kernels differ in what they make of an overflow, and some add up integers as floats."""
    return size if max(map(abs, bounds(size))) < 2**31 else None


def _arg_extreme(call: OpCall) -> TensorType | None:
    axis = axis_in(call.attrs.get("axis", 0), len(call.dims()))
    if 0 in call.dims():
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


OPERATORS = {
    "ReduceSum": _reduction(lambda *sizes: sum(sizes)),
    "ReduceProd": _reduction(lambda *sizes: product(sizes)),
    "ReduceMax": _reduction(greatest),
    "ReduceMin": _reduction(least),
    **dict.fromkeys(
        ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceSumSquare"), _reduction()
    ),
    **dict.fromkeys(("ArgMax", "ArgMin"), Operator(_arg_extreme)),
    "TopK": Operator(_top_k, sizing=(1,)),
    **dict.fromkeys(("CumProd", "CumSum", "LogCumSumExp"), Operator(like_first)),
    **dict.fromkeys(
        ("Hardmax", "LogSoftmax", "Softmax", "com.microsoft.BiasSoftmax", "com.microsoft.QLinearSoftmax"),
        Operator(like_first),
    ),
}
