"""The steps of a gear's code, each of which reads some slots and writes others.

`Run` runs a block and `Call` a section. The rest are built in: a driver does them itself, as their `apply` does.
An empty optional is None.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import numpy.typing as npt
from msgspec import Meta, Struct

from graphgear.errors import NoGearError, RunError
from graphgear.plan.data import Array, Count, GrowingList

Slot = Count
_NoSlot = Annotated[list[Slot], Meta(max_length=0)]
_AtMostOne = Annotated[list[Slot], Meta(max_length=1)]
_One = Annotated[list[Slot], Meta(min_length=1, max_length=1)]
_OneOrTwo = Annotated[list[Slot], Meta(min_length=1, max_length=2)]
_Two = Annotated[list[Slot], Meta(min_length=2, max_length=2)]
_TwoOrThree = Annotated[list[Slot], Meta(min_length=2, max_length=3)]
_PAST_LAST_GEAR = re.compile(r'the inner size ".*" is past its largest gear', re.DOTALL)


def is_past_last_gear(error: RunError) -> bool:
    """One file, and a check inside a branch, can tell it only in words."""
    return isinstance(error, PastLastGear) or _PAST_LAST_GEAR.search(error.cause) is not None


class PastLastGear(NoGearError):
    def __init__(self, name: str, size: int, largest: int) -> None:
        super().__init__(
            f'this request needs {size} for the inner size "{name}", and its largest gear is {largest}',
            fix=f"Compile with a gear of at least {size} in --inner-dim, or send a shorter request.",
        )
        self.needed = {name: size}
        self._arguments = name, size, largest

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be raised in another process."""
        return type(self), self._arguments


class _Tagged(Struct, tag=True, tag_field="op", omit_defaults=True):
    """In the plan, `op` is the name of the class."""


class Run(_Tagged):
    inputs: list[Slot]
    outputs: list[Slot]
    block: Count


class Selector(Struct):
    """The slot in which a `Choose` has left its result, and the number of gears that it chose from."""

    slot: Slot
    gears: Annotated[int, Meta(gt=0)]


class Call(_Tagged):
    inputs: list[Slot]
    outputs: list[Slot]
    sections: Annotated[list[Count], Meta(min_length=1)]
    """A table in row-major order, with an axis for each selector. The last is for the largest inner gears."""
    selectors: list[Selector] = []


class Choose(_Tagged):
    inputs: _One
    outputs: _One
    name: str
    gears: Annotated[list[Count], Meta(min_length=1)]

    def apply(self, size: Array) -> int:
        return choose_gear(size, self.name, self.gears)


class Continues(_Tagged):
    inputs: tuple[Slot, Slot | None, Slot | None]
    outputs: _One
    loop: str = ""

    def apply(self, trip: Array, limit: Array | None, condition: Array | None) -> bool:
        return (condition is None or condition.item()) and (limit is None or trip.item() < limit.item())


class Increment(_Tagged):
    inputs: _One
    outputs: _One

    def apply(self, trip: Array) -> Array:
        return np.asarray(trip + 1)


class Stack(_Tagged):
    inputs: _One
    outputs: _One
    axis: int
    reverse: bool
    dtype: str
    shape: Sequence[Count]
    """These two describe an item, for when there is none."""

    def apply(self, items: Sequence[Array]) -> Array:
        return stack(items, self.axis, self.reverse, self.dtype, self.shape)


class MappedItem(_Tagged):
    inputs: _Two
    outputs: _One

    def apply(self, value: Array | Sequence[Array], trip: Array) -> Any:
        return value if isinstance(value, np.ndarray) else value[trip.item()]


class Fail(_Tagged):
    inputs: list[Slot]
    outputs: list[Slot]
    message: str
    node: str
    is_check: bool = False
    """Whether the request's sizes are to blame, and not the gear's."""

    def apply(self, *_: Any) -> None:
        if self.is_check:
            raise RunError(
                f"the request took a branch that cannot run on its sizes: {self.message}",
                node=self.node,
                fix="Give inputs that the original model takes and that fit the gears of --inner-dim, if there are "
                "any.",
            )
        raise RunError(
            f"the request took a branch that cannot run at this gear: {self.message}",
            node=self.node,
            fix="Compile a gear whose shapes suit that branch.",
        )


class SequenceEmpty(_Tagged):
    inputs: _NoSlot
    outputs: _One

    def apply(self) -> GrowingList:
        return GrowingList([])


class SequenceConstruct(_Tagged):
    inputs: list[Slot]
    outputs: _One

    def apply(self, *items: Array) -> GrowingList:
        return GrowingList(list(items))


class SequenceInsert(_Tagged):
    inputs: _TwoOrThree
    outputs: _One

    def apply(self, items: Sequence[Array], item: Array, position: Array | None = None) -> GrowingList:
        at = len(items) if position is None else _position(items, position, len(items))
        if at == len(items) and isinstance(items, GrowingList):
            return items.appended(item)
        storage = list(items)
        storage.insert(at, item)
        return GrowingList(storage)


class SequenceErase(_Tagged):
    inputs: _OneOrTwo
    outputs: _One

    def apply(self, items: Sequence[Array], position: Array | None = None) -> GrowingList:
        storage = list(items)
        del storage[_position(items, np.array(-1) if position is None else position, len(items) - 1)]
        return GrowingList(storage)


class SequenceAt(_Tagged):
    inputs: _Two
    outputs: _One

    def apply(self, items: Sequence[Array], position: Array) -> Array:
        return items[_position(items, position, len(items) - 1)]


class SequenceLength(_Tagged):
    inputs: _One
    outputs: _One

    def apply(self, items: Sequence[Array]) -> Array:
        return np.array(len(items), np.int64)


class SplitToSequence(_Tagged):
    inputs: _OneOrTwo
    outputs: _One
    axis: int = 0
    keepdims: bool = True

    def apply(self, array: Array, split: Array | None = None) -> GrowingList:
        axis, length = self.axis, array.shape[self.axis]
        if split is not None and split.ndim:
            if split.sum() != length or (split < 0).any():
                raise RunError(f"cannot split {length} into {split.tolist()}")
            return GrowingList([part.copy() for part in np.split(array, np.cumsum(split), axis)[:-1]])
        size = 1 if split is None else split.item()
        if size < 1:
            raise RunError(f"cannot split into parts of {size}")
        parts = [array.take(range(start, min(start + size, length)), axis) for start in range(0, length, size)]
        return GrowingList(parts if self.keepdims else [part.squeeze(axis) for part in parts])


class ConcatFromSequence(_Tagged):
    inputs: _One
    outputs: _One
    axis: int
    new_axis: bool = False

    def apply(self, items: Sequence[Array]) -> Array:
        return (np.stack if self.new_axis else np.concatenate)(list(items), self.axis)


class Optional(_Tagged):
    inputs: _AtMostOne
    outputs: _One

    def apply(self, content: Any = None) -> Any:
        return content


class OptionalHasElement(_Tagged):
    inputs: _AtMostOne
    outputs: _One

    def apply(self, optional: Any = None) -> Array:
        return np.array(optional is not None)


class OptionalGetElement(_Tagged):
    inputs: _One
    outputs: _One

    def apply(self, optional: Any) -> Any:
        if optional is None:
            raise RunError("an optional value is empty")
        return optional


BuiltinStep: TypeAlias = (
    Choose
    | Continues
    | Increment
    | Stack
    | MappedItem
    | Fail
    | SequenceEmpty
    | SequenceConstruct
    | SequenceInsert
    | SequenceErase
    | SequenceAt
    | SequenceLength
    | SplitToSequence
    | ConcatFromSequence
    | Optional
    | OptionalHasElement
    | OptionalGetElement
)
Step: TypeAlias = Run | Call | BuiltinStep


def choose_gear(size: Array, name: str, gears: Sequence[int]) -> int:
    """The position of the first gear that an inner size fits in."""
    needed = int(size)
    for position, gear in enumerate(gears):
        if needed <= gear:
            return position
    raise PastLastGear(name, needed, gears[-1])


def stack(items: Sequence[Array], axis: int, reverse: bool, dtype: npt.DTypeLike, shape: Sequence[int]) -> Array:
    if not items:
        return np.moveaxis(np.empty((0, *shape), dtype), 0, axis)
    return np.stack(list(items)[:: -1 if reverse else 1], axis)


def _position(items: Sequence[Any], position: Array, last: int) -> int:
    at: int = position.item()
    if not -len(items) <= at <= last:
        raise RunError(f"the position {at} is outside a sequence of {len(items)}")
    return at + len(items) if at < 0 else at
