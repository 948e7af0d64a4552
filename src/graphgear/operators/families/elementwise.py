"""Operators that work on each element alone."""

import operator
from collections.abc import Callable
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
from graphgear.operators.record import Fold, Operator, Rewrite, Rewritten
from graphgear.sizes.arithmetic import absolute, one_if_less, one_if_unequal

_PLAIN_FUNCTIONS = (
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Log", "Reciprocal", "Relu",
    "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Tan", "Tanh",
)  # fmt: skip
_UNARY = (
    "Affine", "BitwiseNot", "Celu", "Clip", "Elu", "Expm1", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log1p",
    "Mish", "ParametricSoftplus", "Scale", "ScaledTanh", "Selu", "Shrink", "Swish", "ThresholdedRelu",
    "ai.onnx.ml.Binarizer", "com.microsoft.Gelu", "com.microsoft.QuickGelu", "com.microsoft.QLinearLeakyRelu",
    "com.microsoft.QLinearSigmoid",
)  # fmt: skip
_WITH_BIAS = ("com.microsoft.BiasAdd", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")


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

    return Operator(infer, **more)


def _predicate(function: Callable[..., Any], ufunc: Callable[..., Any], **more: Any) -> Operator:
    def infer(call: OpCall) -> TensorType:
        _common_dtype(call)
        return with_computed_elements(call, TensorType(TensorProto.BOOL, common_dims(call)), OnIntegers(function))

    return Operator(infer, fold=_exactly(ufunc), **more)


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


def _dropping(neutral: float, slots: tuple[int, ...]) -> Rewrite:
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


OPERATORS = {
    **dict.fromkeys((*_UNARY, *_WITH_BIAS), Operator(like_first)),
    **dict.fromkeys(_PLAIN_FUNCTIONS, Operator(like_first, cannot_crash=True)),
    "Ceil": Operator(like_first, fold=_exactly(np.ceil)),
    "Floor": Operator(like_first, fold=_exactly(np.floor)),
    "Sqrt": Operator(like_first, fold=_exactly(np.sqrt)),
    **dict.fromkeys(("IsInf", "IsNaN"), Operator(lambda call: call.result(call.dims(), TensorProto.BOOL))),
    "Abs": _arithmetic(OnIntegers(absolute), fold=_exactly(np.abs)),
    "Neg": _arithmetic(_wrapping(operator.neg), fold=_exactly(np.negative)),
    "Add": _arithmetic(_wrapping(operator.add), fold=_exactly(np.add), rewrite=_dropping(-0.0, (1, 0))),
    "Sub": _arithmetic(_wrapping(operator.sub), fold=_exactly(np.subtract), rewrite=_dropping(0.0, (1,))),
    "Mul": _arithmetic(_wrapping(operator.mul), fold=_exactly(np.multiply), rewrite=_dropping(1.0, (1, 0))),
    "Div": _arithmetic(OnIntegers(integers.divide), fold=_fold_div, rewrite=_dropping(1.0, (1,))),
    "Mod": Operator(_mod, fold=_fold_mod),
    "Max": _arithmetic(OnIntegers(integers.greatest), is_identity=_has_one_operand),
    "Min": _arithmetic(OnIntegers(integers.least), is_identity=_has_one_operand),
    "Sum": _arithmetic(is_identity=_has_one_operand),
    **dict.fromkeys(("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mean", "PRelu"), _arithmetic()),
    "Pow": Operator(lambda call: call.result(common_dims(call))),
    "Where": Operator(_where, fold=_fold_where),
    "Not": _predicate(lambda a: 1 - a, np.logical_not),
    "And": _predicate(integers.least, np.logical_and, rewrite=_dropping(1.0, (1, 0))),
    "Or": _predicate(integers.greatest, np.logical_or, rewrite=_dropping(0.0, (1, 0))),
    "Xor": _predicate(one_if_unequal, np.logical_xor),
    "Equal": _predicate(lambda a, b: 1 - one_if_unequal(a, b), np.equal),
    "Less": _predicate(one_if_less, np.less),
    "LessOrEqual": _predicate(lambda a, b: one_if_less(a, b + 1), np.less_equal),
    "Greater": _predicate(lambda a, b: one_if_less(b, a), np.greater),
    "GreaterOrEqual": _predicate(lambda a, b: one_if_less(b, a + 1), np.greater_equal),
    **dict.fromkeys(
        ("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"),
        Operator(lambda call: call.result(common_dims(call, (0, 3)))),
    ),
    "com.microsoft.QLinearWhere": Operator(lambda call: call.result(common_dims(call, (0, 1, 4)), call.dtype(1))),
}
