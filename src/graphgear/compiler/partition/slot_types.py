"""The types of slots and of blocks' ports, as the plan writes them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from graphgear.core.types import OptionalType, SequenceType, TensorType, TupleType, Type, numpy_dtype
from graphgear.plan.data import UNKNOWN_TYPE, ValueType
from graphgear.plan.schema import Jump, Segment
from graphgear.plan.steps import Choose, Continues, Increment, SequenceConstruct, SequenceInsert


def slot_types(types: Iterable[Type | None], segments: Sequence[Segment]) -> list[ValueType]:
    """`types` are those of the slots' values. A loop's counters and lists get theirs from the steps."""
    slots = list(map(value_type, types))
    if UNKNOWN_TYPE in slots:
        _complete(slots, segments)
    return slots


@lru_cache(4096)
def value_type(type_: Type | None) -> ValueType:
    match type_:
        case TensorType(dtype, dims):
            shape = None if dims is None else tuple(size if isinstance(size, int) else None for size in dims)
            return ValueType(numpy_dtype(dtype).name if dtype else None, shape)
        case SequenceType(item):
            return replace(value_type(item), kind="sequence")
        case TupleType(items, dtype):
            element = value_type(items[0] if items else TensorType(dtype))
            return ValueType(element.dtype, None, "sequence")
        case OptionalType(item):
            content = value_type(item)
            return replace(content, kind="optional sequence" if content.kind == "sequence" else "optional")
    return UNKNOWN_TYPE


def _complete(slots: list[ValueType], segments: Sequence[Segment]) -> None:
    def offer(slot: int, type_: ValueType) -> None:
        if slots[slot].dtype is None and type_ != UNKNOWN_TYPE:
            slots[slot] = type_

    for segment in segments:
        for step in segment.steps:
            match step:
                case Choose():
                    offer(step.outputs[0], ValueType("int64", ()))
                case Continues():
                    offer(step.outputs[0], ValueType("bool", ()))
                case Increment():
                    offer(step.outputs[0], slots[step.inputs[0]])
                case SequenceConstruct():
                    offer(step.outputs[0], ValueType(kind="sequence"))
                case SequenceInsert():
                    for slot in (step.inputs[0], step.outputs[0]):
                        offer(slot, ValueType(slots[step.inputs[1]].dtype, None, "sequence"))
    for segment in segments:
        if isinstance(segment.exit, Jump):  # What is passed to a parameter has that parameter's type.
            for slot, parameter in zip(segment.exit.values, segments[segment.exit.target].parameters):
                offer(slot, slots[parameter])
