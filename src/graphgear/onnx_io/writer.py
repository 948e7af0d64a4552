"""Writing encoded graphs to files, with their weights streamed from wherever they lie."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import TensorProto

from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.protos import write_tensor
from graphgear.core.tensor import Tensor, TensorPool
from graphgear.files import wire
from graphgear.files.checksums import new_checksum
from graphgear.files.staging import staged
from graphgear.onnx_io.encoder import EncodedGraph, Encoder

Pieces = list[bytes | Tensor]
"""A file in order: bytes, and tensors that stand for their raw bytes."""

ALIGNMENT = 64
_MAX_PROTOBUF_BYTES = 2**31 - 2**20
_INLINE_BYTES = 128
# Runtimes read shapes, axes and split sizes while they load, and look for them only inline.
_INLINE_INDEX_BYTES = 2048
_OLDEST_IR = 4
_BUFFER_BYTES = 1 << 16  # So that small tensors share a system call.
_MIN_RESERVED_BYTES = 1 << 18


class WeightFile:
    """A file of raw tensors, each distinct one once and aligned for mapping."""

    def __init__(self, name: str, known: TensorPool | None = None) -> None:
        self.name = name
        self.size = 0
        self.pieces: Pieces = []
        self._equal = known or TensorPool()
        self._offsets: dict[Tensor, int] = {}
        self._fields: dict[str, bytes] = {}

    def add(self, tensor: Tensor) -> int:
        """Return the tensor's offset."""
        first = self._equal.first_equal(tensor)
        if first not in self._offsets:
            gap = -self.size % ALIGNMENT
            self.pieces += [bytes(gap), first]
            self._offsets[first] = self.size + gap
            self.size += gap + first.nbytes
        return self._offsets[first]

    def initializers(self, tensors: Mapping[str, Tensor]) -> bytes:
        """The graph's fields for tensors. Each refers to this file, unless it is small."""
        known = self._fields
        return b"".join([known.get(name) or self._initializer(name, tensor) for name, tensor in tensors.items()])

    def _initializer(self, name: str, tensor: Tensor) -> bytes:
        if is_kept_inline(tensor):
            proto = write_tensor(tensor, name)
        else:
            proto = TensorProto(
                name=name, data_type=tensor.dtype, dims=tensor.shape, data_location=TensorProto.EXTERNAL
            )
            for key, value in (("location", self.name), ("offset", self.add(tensor)), ("length", tensor.nbytes)):
                proto.external_data.add(key=key, value=str(value))
        field = self._fields[name] = wire.sized(wire.Graph.INITIALIZER, proto.SerializeToString())
        return field


def is_kept_inline(tensor: Tensor) -> bool:
    """Whether a tensor is written in the model even where there is a file of weights."""
    limit = _INLINE_INDEX_BYTES if tensor.dtype == TensorProto.INT64 else _INLINE_BYTES
    return tensor.nbytes <= limit or tensor.dtype == TensorProto.STRING


def model_fields(program: Program, domains: Iterable[str], metadata: Mapping[str, str] | None = None) -> bytes:
    """All of a `ModelProto` but its graph. Only the opsets of `domains` are imported."""
    model = onnx.ModelProto.FromString(program.header)
    for domain in sorted(domains):
        model.opset_import.add(domain=domain, version=program.opsets.get(domain, 1))
    if not model.ir_version:
        model.ir_version = max(onnx.helper.find_min_ir_version_for(model.opset_import, True), _OLDEST_IR)
    if metadata:
        onnx.helper.set_model_props(model, {entry.key: entry.value for entry in model.metadata_props} | dict(metadata))
    return model.SerializeToString()


def model_pieces(fields: bytes, graph: EncodedGraph, weights: WeightFile | None = None) -> Pieces:
    """A model whose initializers are in `weights`, or else inline."""
    pieces: Pieces = [graph.fields]
    if weights is not None:
        pieces.append(weights.initializers(graph.initializers))
    else:
        pieces += [piece for name, tensor in graph.initializers.items() for piece in _inline_initializer(name, tensor)]
    return [fields, wire.header(wire.Model.GRAPH, size_of(pieces)), *pieces]


def write_pieces(path: Path, pieces: Pieces) -> int:
    size = size_of(pieces)
    with _new_file(path, size) as file:
        file.writelines(_chunks(pieces))
    return size


def write_with_checksum(path: Path, pieces: Pieces) -> str:
    checksum = new_checksum()
    with _new_file(path, size_of(pieces)) as file:
        for chunk in _chunks(pieces):
            checksum.update(chunk)
            file.write(chunk)
    return checksum.hexdigest()


def write_model(path: Path, fields: bytes, graph: EncodedGraph, keep: Iterable[Path]) -> int:
    """Write one .onnx file, with a data file beside it if protobuf cannot hold it. Return the bytes written."""
    pieces, keep = model_pieces(fields, graph), list(keep)
    written = 0
    with staged(path, keep=keep) as draft:
        if size_of(pieces) > _MAX_PROTOBUF_BYTES:
            weights = WeightFile(_data_file_name(path, graph))
            written += write_pieces(draft, model_pieces(fields, graph, weights))
            with staged(path.with_name(weights.name), keep=keep) as data_draft:
                written += write_pieces(data_draft, weights.pieces)
        else:
            written += write_pieces(draft, pieces)
    return written


def _data_file_name(path: Path, graph: EncodedGraph) -> str:
    """After its content, so that no model finds another's weights, and an earlier one is whole until it is replaced."""
    weights, checksum = WeightFile(""), new_checksum()
    weights.initializers(graph.initializers)
    for chunk in _chunks(weights.pieces):
        checksum.update(chunk)
    return f"{path.name}.{checksum.hexdigest()}.data"


def interface_names(graph: Graph) -> list[str]:
    return [parameter.name for parameter in graph.parameters] + [port.name for port in graph.ports]


def encode_program(program: Program) -> EncodedGraph:
    main = program.main
    return Encoder(interface_names(main)).encode(main)


def _inline_initializer(name: str, tensor: Tensor) -> Pieces:
    if tensor.nbytes <= _INLINE_BYTES or tensor.dtype == TensorProto.STRING:
        return [wire.sized(wire.Graph.INITIALIZER, write_tensor(tensor, name).SerializeToString())]
    start = TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape).SerializeToString()
    start += wire.header(wire.Tensor.RAW_DATA, tensor.nbytes)
    return [wire.header(wire.Graph.INITIALIZER, len(start) + tensor.nbytes) + start, tensor]


def size_of(pieces: Pieces) -> int:
    return sum([len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces])


@contextmanager
def _new_file(path: Path, size: int) -> Iterator[BinaryIO]:
    with path.open("wb", buffering=_BUFFER_BYTES) as file:
        # Reserving a large file's space at once is quicker than growing it. If the disk is full, writing says so.
        if sys.platform == "linux" and size > _MIN_RESERVED_BYTES:
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, size)
        yield file


def _chunks(pieces: Pieces) -> Iterator[bytes]:
    for piece in pieces:
        yield from [piece] if isinstance(piece, bytes) else piece.chunks()
