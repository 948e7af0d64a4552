"""Sizes that shape inference loses, traced back to integer formulas.

A model may work them out in floating point, as in ceil(n / 2), read them from a Range, or scale them by a constant 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import add, sub
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import MAX_TRACKED_ELEMENTS, TensorType, dims_of, is_tracked, known_elements
from graphgear.operators.call import AskOnnx, OpCall, element_array, fitting
from graphgear.operators.families.integer_arithmetic import choose
from graphgear.operators.families.resize import resized_axes
from graphgear.operators.families.slices import spans
from graphgear.operators.table import operator_of
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.sizes.arithmetic import ceil_div, floor_div, maximum, minimum, one_if_less, truncated_div
from graphgear.sizes.expressions import Expr, Size, bounds
from graphgear.sizes.ordering import is_at_most

_EXACT_BELOW: dict[int, int] = {TensorProto.FLOAT16: 2**11, TensorProto.FLOAT: 2**24, TensorProto.DOUBLE: 2**53}
_INTEGERS = (TensorProto.INT64, TensorProto.INT32)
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
    if node.attrs["to"] not in _INTEGERS or not isinstance(source, TensorType):
        return None
    if source.dtype not in _EXACT_BELOW or inputs[0].producer is None or (ratios := _Reader().of(inputs[0])) is None:
        return None
    return _with_elements(walk, node, inputs, ratios)


def _gather(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    source = inputs[0].type
    if not isinstance(source, TensorType) or source.dtype not in _INTEGERS or source.elements is not None:
        return None
    ratios = _Reader().picked(*inputs)
    return None if ratios is None or None in ratios.flat else _with_elements(walk, node, inputs, ratios)


def _resize(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    """Where data gives some of the scales, an axis whose scale is the constant 1 still keeps its size."""
    image, scales = inputs[0], inputs[:3][-1]
    dims, has_sizes = dims_of(image.type), any(value is not ABSENT for value in inputs[3:])
    if dims is None or has_sizes or node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    ratios = _Reader().of(scales) if scales is not image and walk.out.is_data(scales) else None
    call = OpCall(node.op, inputs)
    if ratios is None or ratios.shape != (len(axes := resized_axes(call)),):
        return None
    changed = {axis for axis, ratio in zip(axes, ratios) if ratio != _Ratio(1)}
    result = call.result([None if axis in changed else size for axis, size in enumerate(dims)])
    return walk.out.append(node.op, inputs, walk.label(node), node.outputs, [result])


def _with_elements(walk: Walk, node: Node, inputs: list[Value], ratios: Any) -> Sequence[Value]:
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
        self._at: dict[tuple[Value, Size], _Ratio | None] = {}

    @may_nest_deeply
    def of(self, value: Value) -> Any:
        """An array with a `_Ratio` or None for each element, or None."""
        if value not in self._known:
            shape = value.type.shape if isinstance(value.type, TensorType) else None
            is_short = shape is not None and np.prod(shape) <= MAX_TRACKED_ELEMENTS
            self._known[value] = self._read(value, value.type) if is_short else None
        return self._known[value]

    def picked(self, vector: Value, indices: Value) -> Any:
        """The same for a Gather from a vector of any length. It holds where the indices are in range."""
        dims: Any = dims_of(vector.type)
        numbers = _integers(indices)
        if dims is None or len(dims) != 1 or not isinstance(dims[0], int | Expr) or numbers is None:
            return None
        ratios: list[Any] = [self.at(vector, index + dims[0] * (index < 0)) for index in numbers.ravel().tolist()]
        return element_array(tuple(ratios), numbers.shape)

    @may_nest_deeply
    def at(self, vector: Value, index: Size) -> _Ratio | None:
        """One element of a vector, or the only one of a value that is broadcast."""
        if (vector, index) not in self._at:
            self._at[vector, index] = self._read_at(vector, index)
        return self._at[vector, index]

    def _read_at(self, vector: Value, index: Size) -> _Ratio | None:
        type_, node = vector.type, vector.producer
        if not isinstance(type_, TensorType) or type_.dims is None or len(type_.dims) > 1:
            return None
        if type_.dims in ((), (1,)) and (known := self.of(vector)) is not None and known.item() is not None:
            return known.item()  # type: ignore[no-any-return]
        if node is None or type_.dtype not in (*_INTEGERS, *_EXACT_BELOW):
            return None
        if node.kind == "Range":
            start, step = (self.at(node.inputs[slot], 0) for slot in (0, 2))
            if start is None or step is None or start.bottom != 1 or step.bottom != 1:
                return None
            is_exact = _computed("Cast", [start], type_.dtype) is not None
            return _computed("Cast", [_Ratio(start.top + index * step.top)], type_.dtype) if is_exact else None
        if node.kind == "Slice":
            try:
                span = spans(OpCall(node.op, node.inputs)).get(0)
            except AskOnnx:
                return None
            return None if span is None else self.at(node.inputs[0], span.start + span.step * index)
        if node.kind == "Concat":
            return self._in_parts(node.inputs, index)
        # A size that may or may not be 1 leaves open whether its operand is broadcast.
        are_aligned = all(dims_of(source.type) in ((), (1,), type_.dims) for source in node.inputs)
        if node.kind not in _KINDS or not are_aligned or (node.kind == "Div" and type_.dtype in _INTEGERS):
            return None
        row: list[Any] = [self.at(source, index if dims_of(source.type) == type_.dims else 0) for source in node.inputs]
        result = None if None in row else _computed(node.kind, row, type_.dtype)
        return None if result is not None and type_.dtype in _INTEGERS and result.bottom != 1 else result

    def _in_parts(self, parts: Sequence[Value], index: Size) -> _Ratio | None:
        first, *rest = parts
        length = (dims_of(first.type) or (None,))[0]
        if not isinstance(length, int | Expr):
            return None
        is_in_first = one_if_less(index, length) if rest else 1
        if isinstance(is_in_first, int):
            return self.at(first, index) if is_in_first else self._in_parts(rest, index - length)
        one, other = self.at(first, index), self._in_parts(rest, index - length)
        if one is None or other is None or one.bottom != 1 or other.bottom != 1:
            return None
        return _Ratio(choose(is_in_first, one.top, other.top))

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
        if node.kind == "Gather" and self.of(node.inputs[0]) is None:
            return self.picked(*node.inputs)
        if node.kind == "Concat":  # One part may be known although another is not.
            parts = [self.of(part) for part in node.inputs]
            shapes: list[Any] = [dims_of(part.type) for part in node.inputs]
            if all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes):
                parts = [np.full(shape, None) if part is None else part for part, shape in zip(parts, shapes)]
                return np.concatenate(parts, node.attrs["axis"])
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
    if dtype in _INTEGERS:
        return result if fitting(result.top, dtype) is not None else None
    return result if max(map(abs, bounds(result.top))) < _EXACT_BELOW[dtype] else None


def _array(ratios: list[Any], type_: TensorType) -> Any:
    return element_array(tuple(ratios), type_.dims or ())


def _integers(value: Value) -> Any:
    numbers = known_elements(value.type)
    return None if numbers is None else np.array(numbers).reshape(value.type.dims)  # type: ignore[union-attr]


HANDLERS: dict[str, Handler] = {
    "Cast": _cast,
    "Gather": _gather,
    "Range": _range,
    "Resize": _resize,
    "Upsample": _resize,
}
