"""The types of slots and of blocks' ports, as the plan writes them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from graphgear.core.types import OptionalType, SequenceType, TensorType, TupleType, Type, numpy_dtype
from graphgear.plan.data import UNKNOWN_TYPE, ValueType
from graphgear.plan.schema import Jump, Segment
from graphgear.plan.steps import Choose, Continues, Increment, SequenceConstruct, SequenceInsert


class TypeTable:
    """Numbers the types of one plan. `listed` becomes its `types`."""

    def __init__(self) -> None:
        self.listed: list[ValueType] = []
        self._numbers: dict[ValueType, int] = {}
        self._numbers_of_ir_types: dict[Type | None, int] = {}

    def numbers(self, types: Iterable[Type | None]) -> list[int]:
        known, types = self._numbers_of_ir_types, list(types)
        for type_ in types:
            if type_ not in known:
                known[type_] = self._number(_value_type(type_))
        return [known[type_] for type_ in types]

    def slots(self, types: Sequence[Type | None], segments: Sequence[Segment]) -> list[int]:
        """`types` are those of the slots' values. A loop's counters and lists get theirs from the steps."""
        if None not in types:
            return self.numbers(types)
        slots = [_value_type(type_) for type_ in types]
        _complete(slots, segments)
        return [self._number(type_) for type_ in slots]

    def _number(self, type_: ValueType) -> int:
        if type_ not in self._numbers:
            self._numbers[type_] = len(self.listed)
            self.listed.append(type_)
        return self._numbers[type_]


def _value_type(type_: Type | None) -> ValueType:
    match type_:
        case TensorType(dtype, dims):
            shape = None if dims is None else tuple(size if isinstance(size, int) else None for size in dims)
            return ValueType(numpy_dtype(dtype).name if dtype else None, shape)
        case SequenceType(item):
            return replace(_value_type(item), kind="sequence")
        case TupleType(items, dtype):
            element = _value_type(items[0] if items else TensorType(dtype))
            return ValueType(element.dtype, None, "sequence")
        case OptionalType(item):
            content = _value_type(item)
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
