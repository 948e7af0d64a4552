"""Immutable tensors, whose bytes may still lie in a file."""

import hashlib
import io
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto

from graphgear.core.types import (
    MAX_TRACKED_ELEMENTS,
    TRACKED_DTYPES,
    Array,
    TensorType,
    bit_width,
    byte_size,
    dtype_code,
    numpy_dtype,
)
from graphgear.errors import ModelError

_CHUNK_BYTES = 1 << 18  # Small enough to stay in the processor's cache between its reading and its writing.
_SAMPLE_BYTES = 256
_KEEP_FILES = "Keep the model's files in place until the result is saved, or load the model again."
_STRUCT_FORMATS: dict[int, str] = {TensorProto.INT64: "q", TensorProto.INT32: "i", TensorProto.BOOL: "?"}


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file as it was when a model was loaded from it."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path.resolve(), status.st_size, status.st_mtime_ns)

    def read(self, start: int, stop: int) -> Iterator[bytes]:
        """The bytes in chunks. The file is checked after each, as an export may rewrite it at any time."""
        try:
            file = io.FileIO(self.path)
        except OSError as error:
            raise ModelError(f"cannot read weights from {self.path}: {error.strerror}", fix=_KEEP_FILES) from error
        with file:
            file.seek(start)
            for at in range(start, stop, _CHUNK_BYTES):
                chunk, status = file.read(min(_CHUNK_BYTES, stop - at)), os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
                    raise ModelError(f"{self.path} has changed since the model was loaded", fix=_KEEP_FILES)
                yield chunk


@dataclass(frozen=True, slots=True)
class FileSlice:
    file: SourceFile
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        return self.file.read(self.offset, self.offset + self.length)

    def head(self, size: int) -> bytes:
        return b"".join(self.file.read(self.offset, self.offset + min(size, self.length)))


class Tensor:
    """An element type, a shape and ONNX's raw bytes. A tensor of strings holds a tuple of them instead."""

    __slots__ = ("data", "dtype", "nbytes", "shape")

    def __init__(self, dtype: int, shape: tuple[int, ...], data: bytes | FileSlice | tuple[bytes, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.data = data
        self.nbytes = sum(map(len, data)) if isinstance(data, tuple) else byte_size(dtype, shape)

    @classmethod
    def of(cls, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Self:
        array = np.asarray(values, dtype)
        code = dtype_code(array.dtype)
        if code == TensorProto.STRING:
            return cls(code, array.shape, tuple(map(_encoded, array.flat)))
        if bit_width(code) < 8:
            return cls(code, array.shape, onnx.numpy_helper.from_array(array).raw_data)
        return cls(code, array.shape, array.tobytes())

    @classmethod
    def of_elements(cls, type_: TensorType) -> Self:
        """The tensor of a type that gives every element."""
        elements = type_.elements or ()
        data = struct.pack(f"<{len(elements)}{_STRUCT_FORMATS[type_.dtype]}", *elements)
        return cls(type_.dtype, type_.shape or (), data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        if self.dtype in TRACKED_DTYPES and (size := self.size) <= MAX_TRACKED_ELEMENTS:
            elements = struct.unpack(f"<{size}{_STRUCT_FORMATS[self.dtype]}", self.tobytes())
            return TensorType(self.dtype, self.shape, elements)
        return TensorType(self.dtype, self.shape)

    def chunks(self) -> Iterator[bytes]:
        """The raw bytes, in pieces small enough to stream."""
        if isinstance(self.data, FileSlice):
            return self.data.chunks()
        return iter([repr(self.data).encode() if isinstance(self.data, tuple) else self.data])

    def tobytes(self) -> bytes:
        return self.data if isinstance(self.data, bytes) else b"".join(self.chunks())

    def numpy(self) -> Array:
        """The values, read now and not kept. The array must not be written to."""
        if isinstance(self.data, tuple):
            return np.array([item.decode(errors="surrogateescape") for item in self.data], object).reshape(self.shape)
        if bit_width(self.dtype) < 8:
            proto = TensorProto(data_type=self.dtype, dims=self.shape, raw_data=self.tobytes())
            return onnx.numpy_helper.to_array(proto)
        return np.frombuffer(self.tobytes(), numpy_dtype(self.dtype)).reshape(self.shape)

    def digest(self) -> bytes:
        running = hashlib.sha256()
        for chunk in self.chunks():
            running.update(chunk)
        return running.digest()

    def __repr__(self) -> str:
        return f"Tensor({TensorType(self.dtype, self.shape)})"


def _encoded(text: str | bytes) -> bytes:
    """ONNX's strings need not be UTF-8. Those that are not come back as they were."""
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)


class TensorPool:
    """Finds tensors of equal type and bytes. A large one is read in full only if it starts as another does.

    Bytes are compared, not values: 0.0 equals -0.0, but dividing by them gives opposite infinities.
    """

    def __init__(self) -> None:
        self._found: dict[Tensor, Tensor] = {}
        self._by_start: dict[object, Tensor] = {}
        self._by_digest: dict[object, dict[bytes, Tensor]] = {}

    def first_equal(self, tensor: Tensor) -> Tensor:
        if tensor not in self._found:
            self._found[tensor] = self._search(tensor)
        return self._found[tensor]

    def _search(self, tensor: Tensor) -> Tensor:
        data = tensor.data
        start = data.head(_SAMPLE_BYTES) if isinstance(data, FileSlice) else data[:_SAMPLE_BYTES]
        key = (tensor.dtype, tensor.shape, start)
        first = self._by_start.setdefault(key, tensor)
        if first is tensor or first.data == data:
            return first
        if key not in self._by_digest:
            self._by_digest[key] = {first.digest(): first}
        return self._by_digest[key].setdefault(tensor.digest(), tensor)
