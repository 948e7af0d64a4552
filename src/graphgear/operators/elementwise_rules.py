"""Type rules for elementwise operators. They also do shape arithmetic, on Python integers."""

import operator
from collections.abc import Callable

from onnx import TensorProto

from graphgear.core.op import Op
from graphgear.core.types import Dims, TensorType, dtype_name
from graphgear.operators.rules import Clash, Inputs, broadcast, elements_of, rule, tracked

_RANGES: dict[int, range] = {
    TensorProto.INT64: range(-(2**63), 2**63),
    TensorProto.INT32: range(-(2**31), 2**31),
    TensorProto.BOOL: range(2),
}


def _truncating_div(a: int, b: int) -> int | None:
    return None if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[..., int | None]] = {
    "Abs": abs,
    "Add": operator.add,
    "Div": _truncating_div,
    "Max": lambda *items: max(items),
    "Min": lambda *items: min(items),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_PREDICATES: dict[str, Callable[..., int | None]] = {
    "And": operator.and_,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Not": operator.not_,
    "Or": operator.or_,
    "Xor": operator.xor,
}


_SHAPE_KEEPERS = (
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Celu", "Clip", "Cos", "Cosh", "CumSum", "Elu", "Erf",
    "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "LogSoftmax", "Mish", "Reciprocal", "Relu",
    "Round", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Softmax", "Softplus", "Softsign", "Sqrt", "Tan", "Tanh",
    "ThresholdedRelu", "Trilu", "LpNormalization", "MeanVarianceNormalization",
    "com.microsoft.Gelu", "com.microsoft.FastGelu", "com.microsoft.QuickGelu", "com.microsoft.BiasGelu",
    "com.microsoft.BiasSoftmax", "com.microsoft.BiasAdd", "com.microsoft.RotaryEmbedding", "com.microsoft.MoE",
    "com.microsoft.QMoE", "com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu",
    "com.microsoft.QLinearSoftmax", "com.microsoft.GroupNorm",
)  # fmt: skip


@rule(*_SHAPE_KEEPERS)
def _like_first_input(op: Op, inputs: Inputs) -> TensorType:
    first: TensorType = inputs[0]
    return first if first.elements is None else TensorType(first.dtype, first.dims)


@rule(*_ARITHMETIC, "Mod", "Sum", "Mean", "PRelu", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def _arithmetic(op: Op, inputs: Inputs) -> TensorType:
    return _apply(_ARITHMETIC.get(op.kind), _common_dtype(inputs), inputs)


@rule(*_PREDICATES)
def _predicate(op: Op, inputs: Inputs) -> TensorType:
    _common_dtype(inputs)
    return _apply(_PREDICATES[op.kind], TensorProto.BOOL, inputs)


@rule("Pow")
def _power(op: Op, inputs: Inputs) -> TensorType:
    return _apply(None, inputs[0].dtype, inputs)


@rule("Where")
def _where(op: Op, inputs: Inputs) -> TensorType:
    dtype, dims = _common_dtype(inputs[1:]), _common_dims(inputs)
    rows = _rows(inputs, dims) if inputs[0].elements is not None else None
    if rows is None:
        return TensorType(dtype, dims)
    return tracked(dtype, dims, [None if chosen is None else a if chosen else b for chosen, a, b in rows])


@rule("Cast", "CastLike")
def _cast(op: Op, inputs: Inputs) -> TensorType:
    source: TensorType = inputs[0]
    dtype = op.attrs["to"] if op.kind == "Cast" else inputs[1].dtype
    if source.elements is None or source.dims is None or dtype not in _RANGES:
        return TensorType(dtype, source.dims)
    convert = bool if dtype == TensorProto.BOOL else int
    return tracked(dtype, source.dims, [_fitting(None if e is None else convert(e), dtype) for e in source.elements])


def _apply(function: Callable[..., int | None] | None, dtype: int, inputs: Inputs) -> TensorType:
    dims = _common_dims(inputs)
    if function is None or inputs[0].elements is None or (rows := _rows(inputs, dims)) is None:
        return TensorType(dtype, dims)
    return tracked(dtype, dims, [None if None in row else _fitting(function(*row), dtype) for row in rows])


def _rows(inputs: Inputs, dims: Dims) -> list[tuple[int | None, ...]] | None:
    """For each element of the result, the element of each input that it comes from."""
    count = dims[0] if dims else 1
    columns = [elements_of(type_) for type_ in inputs]
    if not isinstance(count, int) or None in columns:
        return None
    return list(zip(*(column * count if len(column) == 1 else column for column in columns if column is not None)))


def _fitting(number: int | None, dtype: int) -> int | None:
    """Overflow is left to the real kernel."""
    return number if number is not None and number in _RANGES[dtype] else None


def _common_dims(inputs: Inputs) -> Dims:
    dims: Dims = inputs[0].dims
    for other in inputs[1:]:
        dims = broadcast(dims, other.dims)
    return dims


def _common_dtype(inputs: Inputs) -> int:
    dtype: int = inputs[0].dtype
    for other in inputs:
        if other.dtype != dtype:
            raise Clash(f"the inputs mix the element types {dtype_name(dtype)} and {dtype_name(other.dtype)}")
    return dtype
