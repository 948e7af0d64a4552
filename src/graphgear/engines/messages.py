"""What passes through the pipes between graphgear and its worker process."""

import io
import pickle
import struct
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

GREETING = b"graphgear's worker is ready\n"
_LENGTH = struct.Struct("<Q")
_PIPE_BYTES = 1 << 16  # A read allocates all that it asks for, and a pipe gives no more than this.


class Invocation(NamedTuple):
    """Answer with `function(hosted, *arguments)`, where `hosted` is the object that is kept under `key`."""

    key: int
    make: Callable[[], Any] | None
    """Makes that object. None if the worker has it already."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Release(NamedTuple):
    """Drop an object. There is no answer."""

    key: int


class Answer(NamedTuple):
    result: Any = None
    error: Exception | None = None


class EngineFailed(Exception):
    """An engine raised an error or crashed. It stands for the engines' own exceptions, which share no base class."""


def encode(message: Invocation | Release | Answer) -> memoryview:
    """Its length and then its pickle, in one piece, so that an interrupt cannot fall between the two."""
    buffer = io.BytesIO()
    buffer.write(bytes(_LENGTH.size))
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(message)
    encoded = buffer.getbuffer()
    _LENGTH.pack_into(encoded, 0, len(encoded) - _LENGTH.size)
    return encoded


def decode(payload: bytearray) -> Any:
    return pickle.loads(payload)


def send(pipe: IO[bytes], encoded: memoryview) -> None:
    while encoded:
        encoded = encoded[pipe.write(encoded) :]


def receive(pipe: IO[bytes]) -> bytearray:
    """Raise `EOFError` if the other side has ended."""
    (length,) = _LENGTH.unpack(_read_exactly(pipe, _LENGTH.size))
    return _read_exactly(pipe, length)


def _read_exactly(pipe: IO[bytes], length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        piece = pipe.read(min(length - len(data), _PIPE_BYTES))
        if not piece:
            raise EOFError
        data += piece
    return data


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Left to itself, numpy unpickles one of its own dtypes as a copy, whose `isbuiltin` is 0.
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return np.dtype, (value.char,)
        return NotImplemented
