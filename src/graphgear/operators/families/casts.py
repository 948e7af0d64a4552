"""Changing the element type."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import EXACT_IN_SINGLE, Array, TensorType, Type, dtype_name, numpy_dtype
from graphgear.operators.call import RANGES, Clash, OpCall, fitting, with_elements
from graphgear.operators.families.elementwise import mask_keeping_zero
from graphgear.operators.masks.call import MaskCall, Masked, unchanged
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import pointwise
from graphgear.operators.record import Operator, Rewritten
from graphgear.sizes.arithmetic import one_if_unequal

_HALVES = (numpy_dtype(TensorProto.FLOAT16), numpy_dtype(TensorProto.BFLOAT16))


def _cast(call: OpCall) -> TensorType:
    dtype = call.attrs["to"] if call.op.kind == "Cast" else call.dtype(1)
    if not dtype or dtype not in TensorProto.DataType.values():
        raise Clash(f"there is no element type {dtype} to cast to")
    result = TensorType(dtype, call.types[0].dims)
    if call.types[0].elements is None or dtype not in RANGES:
        return result
    if dtype == TensorProto.BOOL:
        return with_elements(result, [None if e is None else one_if_unequal(e, 0) for e in call.elements(0)])
    return with_elements(result, [fitting(element, dtype) for element in call.elements(0)])


def _is_identity(call: OpCall, result: Type) -> bool:
    """With saturation, a cast between equal 8-bit float types turns infinities into numbers."""
    source = call.types[0]
    return isinstance(source, TensorType) and source.dtype == call.attrs["to"] and "float8" not in dtype_name(source[0])


def _fold(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    array: Array = arrays[0]
    dtype = numpy_dtype(op.attrs["to"])
    # Runtimes reach half precision through single precision, and rounding twice may differ from rounding once.
    if array.dtype in _HALVES:
        array = array.astype(np.float32)
    if dtype in _HALVES:
        is_small_integer = array.dtype.kind in "biu" and np.abs(array.astype(float)).max(initial=0) <= EXACT_IN_SINGLE
        return array.astype(np.float32).astype(dtype) if array.dtype == np.float32 or is_small_integer else None
    if array.dtype.kind not in "biuf" or dtype.kind not in "biuf" or array.dtype.isbuiltin != 1 or dtype.isbuiltin != 1:
        return None
    result = array.astype(dtype)
    is_out_of_range = array.dtype.kind == "f" and dtype.kind in "iu" and not np.array_equal(result, np.trunc(array))
    return None if is_out_of_range else result


def _name_the_type(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    target = inputs[1].type
    if not isinstance(target, TensorType) or not target.dtype:
        return None
    return Op("Cast", {**op.attrs, "to": target.dtype}), inputs[:1]


def _mask_cast(call: MaskCall, m: Masks) -> Masked:
    if call.dtype() == TensorProto.STRING:  # Not every text is a number.
        return call.native({0: m.fill_all(call.buffer(), 0)})
    keeps_zero = call.attrs["to"] != TensorProto.STRING and "e8m0" not in dtype_name(call.attrs["to"])
    return mask_keeping_zero(call, m) if keeps_zero else call.native()


OPERATORS = {
    "Cast": Operator(
        _cast, takes_any_type=True, fold=_fold, is_identity=_is_identity, mask=_mask_cast, reach=pointwise
    ),
    "CastLike": Operator(_cast, rewrite=_name_the_type),
    "BitCast": Operator(mask=unchanged, reach=pointwise),
}
