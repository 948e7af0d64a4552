"""How values cross an If or a Loop that data decides, where only real ONNX values can pass.

A *crossing* says which real values, its *leaves*, stand for a value on the way. The crossings of all that may arrive at
one place are merged. Each arrival is then taken apart into those leaves, and put together again on the other side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from onnx import TensorProto

from graphgear.core.graph import Graph, Value
from graphgear.core.labels import Label
from graphgear.core.op import Op
from graphgear.core.protos import read_type_attribute
from graphgear.core.types import UNKNOWN, OptionalType, SequenceType, TensorType, Type, join, loosen, numpy_dtype
from graphgear.errors import ModelError
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.virtual import UNDEFINED, Function, Maybe, Pack


@dataclass(frozen=True)
class Same:
    """Always this one value, which is visible on both sides and so need not pass."""

    value: Value


@dataclass(frozen=True)
class Group:
    items: tuple["Crossing", ...]
    dtype: int


Crossing: TypeAlias = Type | Same | Group | None
"""None is the crossing of `UNDEFINED`."""


def crossing_of(value: Value, inside: Graph | None = None) -> Crossing:
    """With `inside`, the crossing of a value that leaves that graph: one from outside it is `Same`."""
    if value is UNDEFINED:
        return None
    if isinstance(value, Pack):
        return Group(tuple(crossing_of(item, inside) for item in value.items), value.dtype)
    if isinstance(value, Maybe):
        content = _as_type(crossing_of(value.content)) if value.content else read_type_attribute(value.op.attrs["type"])
        return OptionalType(loosen(content))
    if isinstance(value, Function) and inside is not None and value.graph is inside:
        raise _not_data(value)
    if isinstance(value, Function) or (inside is not None and value.graph is not inside):
        return Same(value)
    return loosen(value.type) or UNKNOWN


def merge(one: Crossing, other: Crossing) -> Crossing:
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, Group) and isinstance(other, Group) and len(one.items) == len(other.items):
        return Group(tuple(map(merge, one.items, other.items)), one.dtype or other.dtype)
    if isinstance(one, Group) and not one.items and isinstance(found := _as_type(other), SequenceType | OptionalType):
        return found
    if isinstance(other, Group) and not other.items:
        return merge(other, one)
    return join(_as_type(one), _as_type(other)) or UNKNOWN


def leaf_types(crossings: Sequence[Crossing]) -> list[Type]:
    types: list[Type] = []
    for crossing in crossings:
        if isinstance(crossing, Group):
            types += leaf_types(crossing.items)
        elif crossing is not None and not isinstance(crossing, Same):
            types.append(crossing)
    return types


def take_apart(out: Emitter, values: Sequence[Value], crossings: Sequence[Crossing], label: Label) -> list[Value]:
    leaves: list[Value] = []
    for value, crossing in zip(values, crossings):
        if value is UNDEFINED:
            leaves += [_placeholder(out, type_, label) for type_ in leaf_types([crossing])]
        elif isinstance(crossing, Group) and isinstance(value, Pack):
            leaves += take_apart(out, value.items, crossing.items, label)
        elif isinstance(crossing, SequenceType) and isinstance(value, Pack) and isinstance(crossing.item, TensorType):
            leaves.append(
                materialise(out, Pack(value.items, crossing.item.dtype), label)
            )  # An empty tuple has no type.
        elif crossing is not None and not isinstance(crossing, Same):
            leaves.append(materialise(out, value, label))
    return leaves


def put_together(leaves: Iterator[Value], crossings: Sequence[Crossing]) -> list[Value]:
    values: list[Value] = []
    for crossing in crossings:
        if isinstance(crossing, Group):
            values.append(Pack(put_together(leaves, crossing.items), crossing.dtype))
        else:
            values.append(
                UNDEFINED if crossing is None else crossing.value if isinstance(crossing, Same) else next(leaves)
            )
    return values


def materialise(out: Emitter, value: Value, label: Label) -> Value:
    """A real value for a virtual one. A real value stands for itself."""
    if isinstance(value, Function) or value is UNDEFINED:
        raise _not_data(value)
    if isinstance(value, Maybe):
        op, inputs = value.op, [materialise(out, value.content, label)] if value.content else []
    elif isinstance(value, Pack) and value.items:
        op, inputs = Op("SequenceConstruct"), list(value.items)
        if any(not isinstance(item.type, TensorType) or item.type.dtype != value.dtype for item in inputs):
            raise ModelError(
                "a tuple of mixed or nested items is used where ONNX needs a sequence",
                fix="Return its items as separate outputs.",
            )
    elif isinstance(value, Pack):
        op, inputs = Op("SequenceEmpty", {"dtype": value.dtype or TensorProto.FLOAT}), []
    else:
        return value
    return out.append(op, inputs, label, (), [_as_type(crossing_of(value)) or UNKNOWN])[0]


def _as_type(crossing: Crossing) -> Type | None:
    if isinstance(crossing, Same):
        if isinstance(crossing.value, Function):
            raise _not_data(crossing.value)
        return loosen(crossing.value.type)
    if isinstance(crossing, Group):
        items = [_as_type(item) for item in crossing.items]
        return SequenceType(reduce(join, items) if items else TensorType(crossing.dtype or TensorProto.FLOAT))
    return crossing


def _placeholder(out: Emitter, type_: Type, label: Label) -> Value:
    if isinstance(type_, SequenceType) and isinstance(type_.item, TensorType):
        return materialise(out, Pack((), type_.item.dtype), label)
    if not isinstance(type_, TensorType) or not type_.dtype:
        raise ModelError(f"a loop made from recursion cannot carry a value of type {type_}", fix="Write it as a Loop.")
    sizes = [size if isinstance(size, int) else 0 for size in type_.dims or ()]
    zero = out.constant("" if type_.dtype == TensorProto.STRING else 0, numpy_dtype(type_.dtype))
    return out.apply(Op("Expand"), [zero, out.constant(sizes)], label)[0]


def _not_data(value: Value) -> ModelError:
    return ModelError(
        f'the function "{value.name}" is used as data: it is an output, or leaves a branch or loop that data decides',
        fix="Call it where it is made, or choose between functions with Switch.",
    )
