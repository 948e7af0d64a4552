"""The values that a plan deals in: their types, the tensors that it stores, and sequences."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt
from msgspec import Meta, Struct

Array: TypeAlias = npt.NDArray[Any]
Count = Annotated[int, Meta(ge=0)]


class ValueType(Struct, frozen=True, omit_defaults=True):
    """What a slot or a block's port holds. None stands for what is not known, or not the same in every run."""

    dtype: str | None = None
    """As numpy spells it. Of a sequence or an optional, this and the shape are those of the tensors in it."""
    shape: tuple[Count | None, ...] | None = None
    kind: Literal["tensor", "sequence", "optional", "optional sequence", "unknown"] = "tensor"


UNKNOWN_TYPE = ValueType(kind="unknown")


class Data(Struct, omit_defaults=True):
    """A tensor: in the file of weights, or written out."""

    dtype: str
    shape: list[Count]
    offset: Count | None = None
    values: list[bool | int | float | str] | None = None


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


def written_out(array: Array) -> Data:
    # JSON has no infinities, and numpy reads them back from strings.
    values = [str(v) if isinstance(v, float) and not np.isfinite(v) else v for v in array.ravel().tolist()]
    return Data(array.dtype.name, list(array.shape), values=values)


def to_array(data: Data, weights: Path | None = None) -> Array:
    """The array is read-only."""
    if data.values is not None or weights is None:
        array = np.array(data.values, data.dtype).reshape(data.shape)
    else:
        array = np.fromfile(weights, data.dtype, int(np.prod(data.shape)), offset=data.offset or 0).reshape(data.shape)
    array.flags.writeable = False
    return array
