"""Protobuf's framing, for the jobs that a protobuf library cannot do.

A library parses and serialises whole messages. We must step over gigabytes of weights without reading them, splice
messages that are already serialised, and read a model's metadata in the runtime, which never imports onnx.
"""

from collections.abc import Iterator
from functools import lru_cache
from mmap import mmap

Parts = list[bytes | memoryview]
"""Serialised fields that are yet to be joined."""

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_ONE_BYTE = [bytes([number]) for number in range(128)]


class Model:
    IR_VERSION, PRODUCER, DOMAIN, VERSION, DOC, GRAPH, OPSET, METADATA = 1, 2, 4, 5, 6, 7, 8, 14


class Graph:
    NODE, NAME, INITIALIZER, DOC, INPUT, OUTPUT, VALUE_INFO = 1, 2, 5, 10, 11, 12, 13


class Node:
    OUTPUT, NAME, OP_TYPE, ATTRIBUTE = 2, 3, 4, 5


class Attribute:
    NAME, GRAPH, TYPE = 1, 6, 20
    TYPE_GRAPH = 5


class Tensor:
    DIMS, DATA_TYPE, FLOAT_DATA, NAME, RAW_DATA, DOUBLE_DATA, EXTERNAL_DATA = 1, 2, 4, 8, 9, 10, 13


class ValueInfo:
    NAME, TYPE = 1, 2


class Type:
    """The fields on the way from a TypeProto to a tensor's element type and dimensions."""

    TENSOR, DTYPE, SHAPE, DIM, DIM_VALUE = 1, 1, 2, 1, 1


def varint(number: int) -> bytes:
    if number < 128:
        return _ONE_BYTE[number]
    return bytes([number & 127 | 128]) + varint(number >> 7)


def integer(field: int, number: int) -> bytes:
    return varint(field << 3) + varint(number)


@lru_cache(4096)
def header(field: int, size: int) -> bytes:
    """What stands before `size` bytes of a string or message."""
    return varint(field << 3 | _SIZED) + varint(size)


def sized(field: int, payload: bytes) -> bytes:
    return header(field, len(payload)) + payload


def text(field: int, string: str) -> bytes:
    payload = string.encode()
    return header(field, len(payload)) + payload


def nested(field: int, message: Parts) -> Parts:
    """As `sized`, but a large message is not copied at each level of nesting."""
    return [header(field, sum(map(len, message))), *message]


def graph_attribute(name: str, graph: Parts) -> Parts:
    """A node's field that holds a serialised subgraph."""
    kind = integer(Attribute.TYPE, Attribute.TYPE_GRAPH)
    return nested(Node.ATTRIBUTE, [text(Attribute.NAME, name), *nested(Attribute.GRAPH, graph), kind])


def fields(data: bytes | mmap, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each field's number, its start, its payload's start and its end. Raise ValueError if one is cut short."""
    while start < end:
        tag, payload = (data[start], start + 1) if data[start] < 128 else read_varint(data, start, end)
        kind = tag & 7
        if kind == _SIZED:
            is_short = payload < end and data[payload] < 128
            size, payload = (data[payload], payload + 1) if is_short else read_varint(data, payload, end)
            stop = payload + size
        elif kind == _VARINT:
            stop = read_varint(data, payload, end)[1]
        elif kind in (_FIXED32, _FIXED64):
            stop = payload + (4 if kind == _FIXED32 else 8)
        else:
            raise ValueError(f"no protobuf field starts at byte {start:,}")
        if stop > end:
            raise ValueError(f"the data ends {stop - end:,} bytes early")
        yield tag >> 3, start, payload, stop
        start = stop


def payloads(message: bytes) -> dict[int, list[bytes]]:
    """The payloads of a message's fields, by field number."""
    found: dict[int, list[bytes]] = {}
    for field, _, start, end in fields(message, 0, len(message)):
        found.setdefault(field, []).append(message[start:end])
    return found


def read_varint(data: bytes | mmap, at: int, end: int) -> tuple[int, int]:
    number = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
        shift += 7
    raise ValueError("the data ends inside a number")
