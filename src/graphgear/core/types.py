"""The types of values. `None` in place of a type, a shape or a size means that it is not known."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto

from graphgear.sizes.expressions import Expr, Size, symbols_in

Array: TypeAlias = npt.NDArray[Any]
Dim: TypeAlias = int | Expr | str | None
"""An `Expr` stands only in a program that is being specialised. Any other spells it as text."""
Dims: TypeAlias = tuple[Dim, ...]
Elements: TypeAlias = tuple[Size | None, ...]

EXACT_IN_SINGLE = 2**24
"""A float32 holds every integer up to this one."""
MAX_TRACKED_ELEMENTS = 32
TRACKED_DTYPES = frozenset({TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL})

_NUMPY_DTYPES = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in TensorProto.DataType.values() if code}
_CODES = {dtype: code for code, dtype in _NUMPY_DTYPES.items()}
_PACKED_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}
_BITS = {
    code: next(
        (bits for stem, bits in _PACKED_BITS.items() if stem in TensorProto.DataType.Name(code)), dtype.itemsize * 8
    )
    for code, dtype in _NUMPY_DTYPES.items()
}


class TensorType(NamedTuple):
    """A tensor of one ONNX element type (a `TensorProto` code, or 0 if unknown)."""

    dtype: int
    dims: Dims | None = None
    elements: Elements | None = None
    """What is known of the contents of a small integer tensor, such as a shape, in row-major order."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The dims, if every one is a number."""
        if self.dims is None:
            return None
        for size in self.dims:
            if type(size) is not int:
                return None
        return self.dims  # type: ignore[return-value]

    @property
    def nbytes(self) -> int | None:
        shape = self.shape
        return None if shape is None or not self.dtype else byte_size(self.dtype, shape)

    def __str__(self) -> str:
        return dtype_name(self.dtype) + ("[...]" if self.dims is None else show_dims(self.dims))


UNKNOWN = TensorType(0)


@dataclass(frozen=True, slots=True)
class SequenceType:
    """An ONNX sequence whose length is not known."""

    item: "Type | None"

    def __str__(self) -> str:
        return f"seq({self.item or '?'})"


@dataclass(frozen=True, slots=True)
class OptionalType:
    item: "Type | None"

    def __str__(self) -> str:
        return f"optional({self.item or '?'})"


@dataclass(frozen=True, slots=True)
class TupleType:
    """A fixed number of values, each of its own type."""

    items: tuple["Type | None", ...]
    dtype: int = 0
    """The element type of the ONNX sequence that the tuple stands for, which no item gives if it is empty."""

    def __str__(self) -> str:
        return f"({', '.join(str(item or '?') for item in self.items)})"


@dataclass(frozen=True, slots=True)
class OpaqueType:
    """A type that is only carried along, such as a map: a serialised `TypeProto`."""

    proto: bytes

    def __str__(self) -> str:
        return str(onnx.TypeProto.FromString(self.proto).WhichOneof("value")).removesuffix("_type")


Type: TypeAlias = TensorType | SequenceType | OptionalType | TupleType | OpaqueType


def tensor_type(dtype: npt.DTypeLike, dims: list[Dim] | Dims | None = None) -> TensorType:
    """A tensor type from a numpy dtype, as in `tensor_type("float32", ["batch", 3])`."""
    return TensorType(dtype_code(np.dtype(dtype)), None if dims is None else tuple(dims))


def dims_of(type_: Type | None) -> Dims | None:
    """None unless it is a tensor of known rank."""
    return type_.dims if isinstance(type_, TensorType) else None


def tuple_type(*items: Type | None) -> TupleType:
    return TupleType(items)


def numpy_dtype(code: int) -> np.dtype[Any]:
    return _NUMPY_DTYPES[code]


def dtype_code(dtype: np.dtype[Any]) -> int:
    return TensorProto.STRING if dtype.kind in "OSU" else _CODES[dtype]


def dtype_name(code: int) -> str:
    """ONNX's name for an element type: float, int64, bfloat16."""
    return str(TensorProto.DataType.Name(code)).lower() if code else "?"


def bit_width(code: int) -> int:
    return _BITS[code]


def byte_size(dtype: int, shape: tuple[int, ...]) -> int:
    return (math.prod(shape) * _BITS[dtype] + 7) // 8


def show_dims(dims: Dims) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in dims)}]"


def is_static(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.shape is not None


def is_tracked(type_: TensorType) -> bool:
    """Whether it is of the kind whose elements a type may give."""
    shape = type_.shape if type_.dtype in TRACKED_DTYPES else None
    return shape is not None and math.prod(shape) <= MAX_TRACKED_ELEMENTS


def known_elements(type_: Type | None) -> tuple[int, ...] | None:
    """The elements, if every one is a number."""
    elements = type_.elements if isinstance(type_, TensorType) else None
    if elements is None or not all(isinstance(element, int) for element in elements):
        return None
    return elements  # type: ignore[return-value]


def map_dims(type_: Type | None, change: Callable[[Dim], Dim]) -> Type | None:
    """The type with each size changed, and without known contents."""
    if isinstance(type_, TensorType):
        return type_ if type_.dims is None else TensorType(type_.dtype, tuple(map(change, type_.dims)))
    if isinstance(type_, SequenceType | OptionalType):
        return type(type_)(map_dims(type_.item, change))
    if isinstance(type_, TupleType):
        return TupleType(tuple(map_dims(item, change) for item in type_.items), type_.dtype)
    return type_


def loosen(type_: Type | None, *, keep_sizes: bool = True) -> Type | None:
    """The type without named sizes or known contents. A name is no promise: runtimes do not check it."""
    return map_dims(type_, lambda size: size if keep_sizes and not isinstance(size, str) else None)


def without_symbols(type_: Type | None) -> Type | None:
    return map_dims(type_, lambda size: size if isinstance(size, int) else None)


def spelled_out(type_: Type | None, names: Container[str]) -> Type | None:
    """The type with each expression as text, or as unknown if it has a symbol that is not among `names`."""

    def spelled(size: Dim) -> Dim:
        if not isinstance(size, Expr):
            return size
        return str(size) if all(atom.text in names for atom in symbols_in(size)) else None

    result = map_dims(type_, spelled)
    if isinstance(result, TensorType) and isinstance(type_, TensorType) and type_.elements is not None:
        numbers = tuple(element if isinstance(element, int) else None for element in type_.elements)
        return result if numbers and set(numbers) == {None} else result._replace(elements=numbers)
    return result


def contradicts(one: Type | None, other: Type | None) -> bool:
    """Whether no value can have both types. Sizes with different names may still be equal."""
    if one is None or other is None or UNKNOWN in (one, other):
        return False
    if isinstance(one, TensorType) and isinstance(other, TensorType):
        if one.dtype and other.dtype and one.dtype != other.dtype:
            return True
        if one.dims is None or other.dims is None:
            return False
        pairs = zip(one.dims, other.dims)
        return len(one.dims) != len(other.dims) or any(type(a) is type(b) is int and a != b for a, b in pairs)
    if isinstance(one, OptionalType) or isinstance(other, OptionalType):
        return contradicts(*(t.item if isinstance(t, OptionalType) else t for t in (one, other)))
    if isinstance(one, SequenceType) and isinstance(other, SequenceType):
        return contradicts(one.item, other.item)
    if isinstance(one, TupleType) and isinstance(other, TupleType):
        return len(one.items) != len(other.items) or any(map(contradicts, one.items, other.items))
    return isinstance(one, TensorType) or isinstance(other, TensorType)


def join(one: Type | None, other: Type | None) -> Type | None:
    """The most exact type that holds the values of both."""
    if one == other:
        return one
    if isinstance(one, TensorType) and isinstance(other, TensorType):
        dtype = one.dtype or other.dtype
        if one.dims is None or other.dims is None or len(one.dims) != len(other.dims):
            return TensorType(dtype)
        return TensorType(dtype, tuple(a if a == b else None for a, b in zip(one.dims, other.dims)))
    if isinstance(one, SequenceType) and isinstance(other, SequenceType):
        return SequenceType(join(one.item, other.item))
    if isinstance(one, OptionalType) or isinstance(other, OptionalType):
        return OptionalType(join(*(t.item if isinstance(t, OptionalType) else t for t in (one, other))))
    return None
