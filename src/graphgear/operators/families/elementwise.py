"""Operators that work on each element alone."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, Dim, TensorType, Type, dtype_name, numpy_dtype
from graphgear.operators.call import Clash, OpCall, like_first
from graphgear.operators.families import integer_arithmetic as integers
from graphgear.operators.families.integer_arithmetic import OnIntegers, with_computed_elements
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
    MaskRule,
    unchanged,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import pointwise
from graphgear.operators.record import Fold, Operator, RewriteRule, Rewritten
from graphgear.sizes.arithmetic import absolute, one_if_less, one_if_unequal


def common_dims(call: OpCall, slots: range | tuple[int, ...] | None = None) -> tuple[Dim, ...]:
    dims: tuple[Dim, ...] = ()
    for slot in slots or range(len(call.inputs)):
        dims = call.broadcast(dims, call.dims(slot)) if dims else call.dims(slot)
    return dims


def _common_dtype(call: OpCall, first: int = 0) -> int:
    dtype = call.dtype(first)
    for other in call.types[first:]:
        if other.dtype != dtype:
            raise Clash(f"the inputs mix the element types {dtype_name(dtype)} and {dtype_name(other.dtype)}")
    return dtype


def _arithmetic(on_integers: OnIntegers | None = None, **more: Any) -> Operator:
    def infer(call: OpCall) -> TensorType:
        return with_computed_elements(call, TensorType(_common_dtype(call), common_dims(call)), on_integers)

    return Operator(infer, is_pointwise=True, reach=pointwise, **{"mask": mask_elementwise, **more})


def _predicate(function: Callable[..., Any], ufunc: Callable[..., Any], **more: Any) -> Operator:
    def infer(call: OpCall) -> TensorType:
        _common_dtype(call)
        return with_computed_elements(call, TensorType(TensorProto.BOOL, common_dims(call)), OnIntegers(function))

    return Operator(infer, fold=_exactly(ufunc), mask=mask_elementwise, reach=pointwise, **more)


def _mod(call: OpCall) -> TensorType:
    function = integers.c_remainder if call.attrs.get("fmod") else integers.remainder
    return with_computed_elements(call, TensorType(_common_dtype(call), common_dims(call)), OnIntegers(function))


def _where(call: OpCall) -> TensorType:
    result = TensorType(_common_dtype(call, 1), common_dims(call))
    return with_computed_elements(call, result, OnIntegers(integers.choose, survives_overflow=True))


def _exactly(ufunc: Callable[..., Any]) -> Fold:
    """For what is exact in IEEE arithmetic and on integers."""
    return lambda op, arrays, shape: ufunc(*arrays) if arrays[0].dtype.kind in "biuf" else None


def _require_safe_division(dividend: Array, divisor: Array) -> None:
    """An integer division by 0, or of the least integer by -1, traps."""
    is_least = dividend.dtype.kind == "i" and (dividend == np.iinfo(dividend.dtype).min).any()
    if dividend.dtype.kind in "iu" and (is_least or not divisor.all()):
        raise ZeroDivisionError


def _fold_div(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    dividend, divisor = arrays
    _require_safe_division(dividend, divisor)
    if dividend.dtype.kind in "iu":
        return np.asarray((dividend - np.fmod(dividend, divisor)) // divisor)
    return np.asarray(dividend / divisor) if dividend.dtype.kind == "f" else None


def _fold_mod(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    _require_safe_division(*arrays)
    return np.asarray(np.mod(*arrays)) if arrays[0].dtype.kind in "iu" and not op.attrs.get("fmod") else None


def _fold_where(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    """Not for floats, as onnxruntime's turns -0.0 into 0.0."""
    return np.asarray(np.where(*arrays)) if arrays[1].dtype.kind in "biu" else None


def _has_one_operand(call: OpCall, result: Type) -> bool:
    return len(call.inputs) == 1


def _dropping(neutral: float, slots: tuple[int, ...]) -> RewriteRule:
    """Drops an operand that holds only `neutral`. Bytes are compared: adding 0.0 turns -0.0 into 0.0."""

    @cache
    def element(dtype: int) -> bytes | None:
        return np.array(neutral).astype(numpy_dtype(dtype)).tobytes() if numpy_dtype(dtype).kind in "biuf" else None

    def holds_only_neutral(tensor: Tensor) -> bool:
        one, data = element(tensor.dtype), tensor.data
        return type(data) is bytes and one is not None and data.startswith(one) and data == one * tensor.size

    def rewrite(op: Op, inputs: list[Value], result: Type) -> Rewritten:
        for slot in slots:
            operand = inputs[slot]
            if (
                type(operand) is Constant
                and holds_only_neutral(operand.tensor)
                and _keeps_shape(operand, inputs[1 - slot])
            ):
                return inputs[1 - slot]
        return None

    return rewrite


def _keeps_shape(small: Constant, large: Value) -> bool:
    """Whether broadcasting the two is sure to give the shape of `large`."""
    if not isinstance(large.type, TensorType):
        return False
    ours, theirs = small.tensor.shape, large.type.dims or ()
    return len(ours) <= len(theirs) and all(size in (1, other) for size, other in zip(ours[::-1], theirs[::-1]))


def _wrapping(function: Callable[..., Any]) -> OnIntegers:
    return OnIntegers(function, survives_overflow=True)


KeepsZero = Callable[[Sequence[bool], Sequence[Buffer]], bool]
"""Given which operands hold 0 somewhere, and the operands: whether the result holds 0 there."""


def broadcast_operands(call: MaskCall, m: Masks, slots: Sequence[int] | None = None) -> dict[int, Buffer]:
    sizes = call.result_sizes()
    return {slot: m.broadcast(call.buffer(slot), sizes) for slot in (call.slots if slots is None else slots)}


def _masking(keeps_zero: KeepsZero | None = None) -> MaskRule:
    def rule(call: MaskCall, m: Masks) -> Masked:
        operands, sizes = broadcast_operands(call, m), call.result_sizes()
        (result,) = call.native(operands)
        if keeps_zero is None or not any(operand.holds for operand in operands.values()):
            return result
        holds = {}
        for axis in range(len(sizes)):
            are_zero = [each.holds.get(axis - len(sizes) + len(each.sizes)) == 0 for each in operands.values()]
            if keeps_zero(are_zero, list(operands.values())):
                holds[axis] = 0.0
        return Buffer(result, sizes, holds=holds)

    return rule


def _product_is_zero(are_zero: Sequence[bool], operands: Sequence[Buffer]) -> bool:
    """Zero times an infinity or a NaN is not zero."""
    return any(are_zero) and all(is_zero or each.is_finite for is_zero, each in zip(are_zero, operands))


mask_elementwise = _masking()
mask_keeping_zero = _masking(lambda are_zero, _: all(are_zero))
_mask_product = _masking(_product_is_zero)


def _mask_division(call: MaskCall, m: Masks) -> Masked:
    """Between integers, a division by 0 traps, and so does that of the least by -1."""
    operands = broadcast_operands(call, m)
    if numpy_dtype(call.dtype()).kind in "iu":
        operands[1] = m.fill_all(operands[1], 1)
        divisor = call.inputs[1]
        if not isinstance(divisor, Constant) or (divisor.numpy() == -1).any():
            operands[0] = m.fill_all(operands[0], 0)
    return call.native(operands)


def _function(mask: MaskRule = mask_elementwise, **more: Any) -> Operator:
    return Operator(like_first, is_pointwise=True, reach=pointwise, mask=mask, **more)


def _each(kinds: str, operator: Operator) -> dict[str, Operator]:
    return dict.fromkeys(kinds.split(), operator)


OPERATORS = {
    **_each("Acos Acosh Asin Atanh Cos Cosh Sinh Tan", _function(cannot_crash=True)),
    **_each("Exp Log Reciprocal Sigmoid Softplus", _function(cannot_crash=True)),
    **_each("Asinh Atan Erf Relu Round Sign Sin Softsign Tanh", _function(mask_keeping_zero, cannot_crash=True)),
    **_each("Celu Elu Gelu HardSwish LeakyRelu Mish Selu Swish", _function(mask_keeping_zero)),
    **_each("Affine Clip HardSigmoid ParametricSoftplus Scale ScaledTanh Shrink ThresholdedRelu", _function()),
    **_each("BitwiseNot Expm1 Log1p ai.onnx.ml.Binarizer", _function()),
    **_each("com.microsoft.Gelu com.microsoft.QuickGelu", _function(mask_keeping_zero)),
    **_each("com.microsoft.BiasAdd com.microsoft.BiasGelu com.microsoft.FastGelu", _function()),
    **_each("com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid", _function()),
    "Ceil": _function(mask_keeping_zero, fold=_exactly(np.ceil)),
    "Floor": _function(mask_keeping_zero, fold=_exactly(np.floor)),
    "Sqrt": _function(mask_keeping_zero, fold=_exactly(np.sqrt)),
    **_each(
        "IsInf IsNaN",
        Operator(lambda call: call.result(call.dims(), TensorProto.BOOL), mask=unchanged, reach=pointwise),
    ),
    "Abs": _arithmetic(OnIntegers(absolute), fold=_exactly(np.abs), mask=mask_keeping_zero),
    "Neg": _arithmetic(_wrapping(operator.neg), fold=_exactly(np.negative), mask=mask_keeping_zero),
    "Add": _arithmetic(
        _wrapping(operator.add),
        fold=_exactly(np.add),
        commutes=True,
        rewrite=_dropping(-0.0, (1, 0)),
        mask=mask_keeping_zero,
    ),
    "Sub": _arithmetic(
        _wrapping(operator.sub),
        fold=_exactly(np.subtract),
        rewrite=_dropping(0.0, (1,)),
        mask=mask_keeping_zero,
    ),
    "Mul": _arithmetic(
        _wrapping(operator.mul),
        fold=_exactly(np.multiply),
        commutes=True,
        rewrite=_dropping(1.0, (1, 0)),
        mask=_mask_product,
    ),
    "Div": _arithmetic(
        OnIntegers(integers.divide),
        fold=_fold_div,
        rewrite=_dropping(1.0, (1,)),
        mask=_mask_division,
    ),
    "Mod": Operator(_mod, fold=_fold_mod, reach=pointwise, mask=_mask_division),
    "Max": _arithmetic(OnIntegers(integers.greatest), is_identity=_has_one_operand, commutes=True),
    "Min": _arithmetic(OnIntegers(integers.least), is_identity=_has_one_operand, commutes=True),
    "Sum": _arithmetic(is_identity=_has_one_operand, mask=mask_keeping_zero, commutes=True),
    "Mean": _arithmetic(commutes=True),
    "PRelu": _arithmetic(),
    "BitShift": _arithmetic(),
    **_each("BitwiseAnd BitwiseOr BitwiseXor", _arithmetic(commutes=True)),
    "Pow": Operator(
        lambda call: call.result(common_dims(call)), is_pointwise=True, mask=mask_elementwise, reach=pointwise
    ),
    "Where": Operator(_where, fold=_fold_where, reach=pointwise, mask=mask_elementwise),
    "Not": _predicate(lambda a: 1 - a, np.logical_not),
    "And": _predicate(integers.least, np.logical_and, rewrite=_dropping(1.0, (1, 0)), commutes=True),
    "Or": _predicate(integers.greatest, np.logical_or, rewrite=_dropping(0.0, (1, 0)), commutes=True),
    "Xor": _predicate(one_if_unequal, np.logical_xor, commutes=True),
    "Equal": _predicate(lambda a, b: 1 - one_if_unequal(a, b), np.equal, commutes=True),
    "Less": _predicate(one_if_less, np.less),
    "LessOrEqual": _predicate(lambda a, b: one_if_less(a, b + 1), np.less_equal),
    "Greater": _predicate(lambda a, b: one_if_less(b, a), np.greater),
    "GreaterOrEqual": _predicate(lambda a, b: one_if_less(b, a + 1), np.greater_equal),
    "StringConcat": _arithmetic(),
    **_each(
        "RegexFullMatch ai.onnx.ml.CategoryMapper ai.onnx.ml.LabelEncoder",
        Operator(measurable=True, mask=unchanged, reach=pointwise),
    ),
    **_each(
        "com.microsoft.QLinearAdd com.microsoft.QLinearMul",
        Operator(lambda call: call.result(common_dims(call, (0, 3))), mask=mask_elementwise, reach=pointwise),
    ),
    "com.microsoft.QLinearWhere": Operator(
        lambda call: call.result(common_dims(call, (0, 1, 4)), call.dtype(1)), mask=mask_elementwise, reach=pointwise
    ),
}
