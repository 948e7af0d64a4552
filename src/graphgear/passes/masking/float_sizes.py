"""Sizes that a model works out in floating point, as in ceil(n / 2), as integer formulas where that is exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import add, sub
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import Constant, Node, Value
from graphgear.core.types import MAX_TRACKED_ELEMENTS, TensorType, is_tracked, known_elements
from graphgear.operators.call import element_array, fitting
from graphgear.operators.table import operator_of
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.sizes.arithmetic import ceil_div, floor_div, maximum, minimum, truncated_div
from graphgear.sizes.expressions import Size, bounds
from graphgear.sizes.ordering import is_at_most

_EXACT_BELOW: dict[int, int] = {TensorProto.FLOAT16: 2**11, TensorProto.FLOAT: 2**24, TensorProto.DOUBLE: 2**53}
_ON_NUMERATORS: dict[str, Callable[[Size, Size], Size]] = {"Add": add, "Sub": sub, "Max": maximum, "Min": minimum}
_KINDS = ("Cast", "Ceil", "Div", "Floor", "Mul", "Neg", *_ON_NUMERATORS)


@dataclass(frozen=True)
class _Ratio:
    """A float. Unless it `is_exact` it was rounded once, which cannot have carried it past a whole number."""

    top: Size
    bottom: Size = 1
    is_exact: bool = True


def _cast(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    source = inputs[0].type
    if node.attrs["to"] not in (TensorProto.INT64, TensorProto.INT32) or not isinstance(source, TensorType):
        return None
    if source.dtype not in _EXACT_BELOW or inputs[0].producer is None or (ratios := _Reader().of(inputs[0])) is None:
        return None
    (result,) = walk.out.apply(node.op, inputs, walk.label(node), node.outputs)
    if isinstance(result.type, TensorType) and result.producer is not None and is_tracked(result.type):
        found = [ratio and truncated_div(ratio.top, ratio.bottom) for ratio in ratios.flat]
        known = result.type.elements or [None] * len(found)
        result.type = result.type._replace(elements=tuple(o if n is None else n for n, o in zip(found, known)))
    return [result]


def _range(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    """A Range of floats that are whole numbers."""
    if not isinstance(type_ := inputs[0].type, TensorType) or type_.dtype not in _EXACT_BELOW:
        return None
    found = [_Reader().of(value) for value in inputs]
    ratios = [array.item() for array in found if array is not None and array.size == 1]
    if len(ratios) < len(inputs) or not all(ratio and ratio.bottom == 1 for ratio in ratios):
        return None
    start, limit, step = (ratio.top for ratio in ratios)
    if not isinstance(step, int) or step == 0 or isinstance(limit - start, int):
        return None
    count = ceil_div(maximum(limit - start if step > 0 else start - limit, 0), abs(step))
    return walk.out.append(node.op, inputs, walk.label(node), node.outputs, [TensorType(type_.dtype, (count,))])


class _Reader:
    def __init__(self) -> None:
        self._known: dict[Value, Any] = {}

    @may_nest_deeply
    def of(self, value: Value) -> Any:
        """An array with a `_Ratio` or None for each element, or None."""
        if value not in self._known:
            shape = value.type.shape if isinstance(value.type, TensorType) else None
            is_short = shape is not None and np.prod(shape) <= MAX_TRACKED_ELEMENTS
            self._known[value] = self._read(value, value.type) if is_short else None
        return self._known[value]

    def _read(self, value: Value, type_: Any) -> Any:
        if is_tracked(type_):
            sizes = [fitting(element, type_.dtype) for element in type_.elements or ()]
            return _array([None if size is None else _Ratio(size) for size in sizes], type_) if sizes else None
        if type_.dtype not in _EXACT_BELOW:
            return None
        if isinstance(value, Constant):
            numbers = value.numpy().ravel().tolist()
            return _array([_Ratio(*Fraction(n).as_integer_ratio()) if np.isfinite(n) else None for n in numbers], type_)
        node = value.producer
        if node is None or node.op.results != 1:
            return None
        operator = operator_of(node.op)
        if operator.moves:
            arrays = [self.of(v) if slot in operator.moves else _integers(v) for slot, v in enumerate(node.inputs)]
            if any(array is None for array in (arrays[:1] if operator.keeps_bytes else arrays)):
                return None
            return (
                arrays[0].reshape(type_.shape) if operator.fold is None else operator.fold(node.op, arrays, type_.shape)
            )
        arrays = [self.of(source) for source in node.inputs] if node.kind in _KINDS else [None]
        if any(array is None for array in arrays):
            return None
        rows = zip(*(np.broadcast_to(array, type_.shape).flat for array in arrays))
        return _array([None if None in row else _computed(node.kind, row, type_.dtype) for row in rows], type_)


def _computed(kind: str, operands: Sequence[_Ratio], dtype: int) -> _Ratio | None:
    one, other = operands[0], operands[-1]
    if kind in ("Floor", "Ceil"):
        return _Ratio((floor_div if kind == "Floor" else ceil_div)(one.top, one.bottom))
    if kind == "Neg":
        return _Ratio(-one.top, one.bottom, one.is_exact)
    if len(operands) > 2 or not (one.is_exact and other.is_exact):
        return None
    left, right, bottom = one.top * other.bottom, other.top * one.bottom, one.bottom * other.bottom
    if kind == "Div":
        if not is_at_most(1, right):
            return None
        whole = floor_div(left, right)
        is_power_of_two = isinstance(right, int) and right & (right - 1) == 0
        result = _Ratio(whole) if whole * right == left else _Ratio(left, right, is_power_of_two)
    elif kind == "Mul":
        result = _Ratio(one.top * other.top, bottom)
    elif kind == "Cast":
        result = one
    else:
        result = _Ratio(_ON_NUMERATORS[kind](left, right), bottom)
    return result if max(map(abs, bounds(result.top))) < _EXACT_BELOW[dtype] else None


def _array(ratios: list[Any], type_: TensorType) -> Any:
    return element_array(tuple(ratios), type_.dims or ())


def _integers(value: Value) -> Any:
    numbers = known_elements(value.type)
    return None if numbers is None else np.array(numbers).reshape(value.type.dims)  # type: ignore[union-attr]


HANDLERS: dict[str, Handler] = {"Cast": _cast, "Range": _range}
