"""Making a tensor from a few numbers."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, TensorType, Type, is_tracked
from graphgear.operators.call import OpCall, fitting, with_elements
from graphgear.operators.families.concatenation import asked_sizes
from graphgear.operators.masks.call import MaskCall, Masked, unchanged
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import broadcasting
from graphgear.operators.record import Operator, Rewritten
from graphgear.sizes.arithmetic import ceil_div, maximum


def _constant_of_shape(call: OpCall) -> TensorType:
    value = call.attrs.get("value")
    result = call.result(asked_sizes(call, 0), value.dtype if value else TensorProto.FLOAT)
    if not is_tracked(result) or value is None:
        return result
    return with_elements(result, value.type.elements * int(np.prod(result.shape or ())))


def _fold_constant_of_shape(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array:
    return np.full(shape, op.attrs["value"].numpy().reshape(()) if "value" in op.attrs else np.float32(0))


def _range(call: OpCall) -> TensorType | None:
    (start,), (limit,) = call.wrapping_elements(0), call.wrapping_elements(1)
    (step,) = call.elements(2) if call.has(2) else (1,)
    if start is None or limit is None or not isinstance(step, int) or step == 0:
        return None
    # Only the distance must be known, as in Range(offset, offset + n) for an offset that is fed.
    distance = fitting(limit - start if step > 0 else start - limit, TensorProto.INT64)
    if distance is None or (fitting(distance, call.dtype()) is None and not isinstance(distance, int)):
        return call.result([None])
    count = ceil_div(maximum(distance, 0), abs(step))
    result = call.result([count])
    if isinstance(count, int) and is_tracked(result):
        return with_elements(result, [start + index * step for index in range(count)])
    return result


def _fold_range(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    dtype = arrays[0].dtype
    return np.arange(*(array.item() for array in arrays), dtype=dtype) if dtype.kind == "i" else None


def _with_scalar_constants(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    """onnxruntime takes a vector of one for a scalar, but only as long as it is no constant."""
    vectors = [v for v in inputs if isinstance(v, Constant) and v.tensor.shape and v.tensor.size == 1]
    scalars: dict[Value, Value] = {v: Constant(Tensor(v.tensor.dtype, (), v.tensor.data), v.name) for v in vectors}
    return (op, [scalars.get(value, value) for value in inputs]) if scalars else None


def _mask_constant_of_shape(call: MaskCall, m: Masks) -> Masked:
    return call.native({0: np.array(m.bounds(call.result_sizes()), np.int64)})


def _mask_range(call: MaskCall, m: Masks) -> Masked:
    (count,), b = call.result_sizes(), m.b
    steps = b.Cast(m.positions(m.bound(count)), to=call.dtype())
    if call.has(2):
        steps = b.Mul(steps, m.reshape(call.buffer(2).value, []))
    return b.Add(steps, m.reshape(call.buffer(0).value, []))  # type: ignore[no-any-return]


_RANGE = Operator(
    _range,
    sizing=(0, 1, 2),
    measurable=True,
    distrusts_onnx=True,
    fold=_fold_range,
    rewrite=_with_scalar_constants,
    mask=_mask_range,
)

OPERATORS = {
    "ConstantOfShape": Operator(
        _constant_of_shape,
        sizing=(0,),
        fold=_fold_constant_of_shape,
        mask=_mask_constant_of_shape,
        reach=lambda call: broadcasting(call, ()),
        sets_only_sizes=(0,),
    ),
    **dict.fromkeys(("Range", "com.microsoft.Range"), _RANGE),
    "EyeLike": Operator(
        lambda call: call.result(call.dims(), call.attrs.get("dtype", 0)), reads_only_shape=True, mask=unchanged
    ),
}
