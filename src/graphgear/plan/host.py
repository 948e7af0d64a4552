"""The steps that run on the host, between blocks: counters, lists and optionals.

Each takes its inputs by position, None for an absent one, and its attributes by keyword. An empty optional is None.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from graphgear.errors import NoGearError, RunError
from graphgear.plan.data import Array
from graphgear.plan.routes import VALUE, first_fit, inner_routes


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


class GrowingList(Sequence[Any]):
    """An immutable list to which one item is added in constant time: the newest version owns the end of the storage."""

    __slots__ = ("_length", "_storage")

    def __init__(self, storage: list[Any]) -> None:
        self._storage = storage
        self._length = len(storage)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return islice(self._storage, self._length)

    def __getitem__(self, index: Any) -> Any:
        return self._storage[range(self._length)[index]]

    def appended(self, item: Any) -> "GrowingList":
        storage = self._storage if len(self._storage) == self._length else list(self)
        storage.append(item)
        return GrowingList(storage)


def _continues(trip: Array, limit: Array | None, condition: Array | None, **_: str) -> bool:
    return (condition is None or condition.item()) and (limit is None or trip.item() < limit.item())


def _insert(items: Sequence[Any], item: Any, position: Array | None = None) -> GrowingList:
    at = len(items) if position is None else _position(items, position, len(items))
    if at == len(items) and isinstance(items, GrowingList):
        return items.appended(item)
    storage = list(items)
    storage.insert(at, item)
    return GrowingList(storage)


def _erase(items: Sequence[Any], position: Array | None = None) -> GrowingList:
    storage = list(items)
    del storage[_position(items, np.array(-1) if position is None else position, len(items) - 1)]
    return GrowingList(storage)


def _position(items: Sequence[Any], position: Array, last: int) -> int:
    at: int = position.item()
    if not -len(items) <= at <= last:
        raise RunError(f"the position {at} is outside a sequence of {len(items)}")
    return at + len(items) if at < 0 else at


def _concat(items: Sequence[Array], axis: int, new_axis: int = 0) -> Array:
    return (np.stack if new_axis else np.concatenate)(list(items), axis)


def _split(array: Array, split: Array | None = None, axis: int = 0, keepdims: int = 1) -> GrowingList:
    length = array.shape[axis]
    if split is not None and split.ndim:
        if split.sum() != length:
            raise RunError(f"cannot split {length} into {split.tolist()}")
        return GrowingList([part.copy() for part in np.split(array, np.cumsum(split)[:-1], axis)])
    size = 1 if split is None else split.item()
    parts = [array.take(range(start, min(start + size, length)), axis) for start in range(0, length, size)]
    return GrowingList(parts if keepdims else [part.squeeze(axis) for part in parts])


def _stack(items: Sequence[Array], axis: int, reverse: int, dtype: str, shape: Sequence[int]) -> Array:
    if not items:
        return np.moveaxis(np.empty((0, *shape), dtype), 0, axis)
    return np.stack(list(items)[:: -1 if reverse else 1], axis)


def _content(optional: Any) -> Any:
    if optional is None:
        raise RunError("an optional value is empty")
    return optional


def choose_gear(size: Array, name: str, gears: Sequence[int]) -> int:
    """The position of the first gear that an inner size fits in."""
    route = first_fit(inner_routes(name, gears), {(name, VALUE): int(size)})
    if route is None:
        raise PastLastGear(name, int(size), gears[-1])
    return route.gear


def _fail(trigger: Any, message: str, node: str, is_check: int = 0) -> None:
    if is_check:
        raise RunError(
            f"the request took a branch that cannot run on its sizes: {message}",
            node=node,
            fix="Give inputs that the original model takes and that fit the gears of --inner-dim, if there are any.",
        )
    raise RunError(
        f"the request took a branch that cannot run at this gear: {message}",
        node=node,
        fix="Compile a gear whose shapes suit that branch.",
    )


HOST_OPS: dict[str, Callable[..., Any]] = {
    "Choose": choose_gear,
    "ConcatFromSequence": _concat,
    "Continues": _continues,
    "Fail": _fail,
    "Increment": lambda trip: np.asarray(trip + 1),
    "MappedItem": lambda value, trip: value if isinstance(value, np.ndarray) else value[trip.item()],
    "Optional": lambda content=None, **_: content,
    "OptionalGetElement": _content,
    "OptionalHasElement": lambda optional=None: np.array(optional is not None),
    "SequenceAt": lambda items, position: items[_position(items, position, len(items) - 1)],
    "SequenceConstruct": lambda *items: GrowingList(list(items)),
    "SequenceEmpty": lambda **_: GrowingList([]),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda items: np.array(len(items), np.int64),
    "SplitToSequence": _split,
    "Stack": _stack,
}
