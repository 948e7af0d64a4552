"""Reading a model's file without reading its weights."""

import mmap
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from graphgear.core.tensor import FileSlice, SourceFile
from graphgear.errors import ModelError
from graphgear.files import wire
from graphgear.files.paths import file_beside

_LAZY_BYTES = 4096
_INLINE_KEY = "graphgear.inline"

# The fields through which a message can lead to a weight.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# Packed floats and doubles are stored just as raw data is.
_FIELDS_LIKE_RAW_DATA: dict[int, int] = {
    TensorProto.FLOAT: wire.Tensor.FLOAT_DATA,
    TensorProto.COMPLEX64: wire.Tensor.FLOAT_DATA,
    TensorProto.DOUBLE: wire.Tensor.DOUBLE_DATA,
    TensorProto.COMPLEX128: wire.Tensor.DOUBLE_DATA,
}
_DATA_LOCATION_FIELD = 14
_MAX_NESTING = 100

_EXPORT_FIRST = "Export the model to ONNX first."
_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model", "Run `git lfs pull` to fetch the real file."),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", _EXPORT_FIRST),
    (0, b"\x80", "a Python pickle, which graphgear never opens", _EXPORT_FIRST),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT_FIRST),
    (0, b"GGUF", "a GGUF file", _EXPORT_FIRST),
    (0, b"\x1f\x8b", "compressed with gzip", "Unpack it first."),
    (0, b"<!", "a web page", "Download the file itself, not the page that shows it."),
    (0, b"<html", "a web page", "Download the file itself, not the page that shows it."),
    (0, b"<", "text", "If it is ONNX's text format, give it the suffix .onnxtxt."),
    (4, b"TFL3", "a TensorFlow Lite model", _EXPORT_FIRST),
    (4, b"ORTM", "in onnxruntime's own format", "Use the .onnx file that it was made from."),
    (8, b'{"', "a safetensors file, which holds weights and no graph", _EXPORT_FIRST),
)


def read_model(path: Path) -> onnx.ModelProto:
    """Parse a .onnx or .onnxtxt file. Large weights stay in the file, where `WeightFiles` finds them."""
    try:
        if path.stat().st_size == 0:
            raise ModelError(f"{path} is empty", fix="Download or export the model again.")
        if is_text(path):
            return _parse_text(path)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse_binary(path, data)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", fix="Give a .onnx or .onnxtxt file.") from error


class WeightFiles:
    """Finds the bytes of tensors that a parsed model does not hold, and remembers the files that it met."""

    def __init__(self, model: Path | None) -> None:
        self.model = model
        self.files: dict[str, SourceFile] = {"": SourceFile.at(model)} if model else {}

    def locate(self, tensor: TensorProto, nbytes: int) -> FileSlice:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self.files[""] if _INLINE_KEY in entries and self.model else self._open(entries.get("location", ""))
        offset, length = entries.get("offset") or "0", entries.get("length") or str(nbytes)
        if not (offset.isdecimal() and length.isdecimal()) or int(length) not in (0, nbytes):
            raise ModelError(
                f'the tensor "{tensor.name}" needs {nbytes:,} bytes, but is given {length} at offset {offset}',
                fix="Export the model again.",
            )
        if int(offset) + nbytes > file.size:
            raise ModelError(
                f'the external data file {file.path} is too short: it has {file.size:,} bytes, and "{tensor.name}" '
                f"ends at byte {int(offset) + nbytes:,}",
                fix="The file is truncated, or is a Git LFS pointer. Download it again.",
            )
        return FileSlice(file, int(offset), nbytes)

    def _open(self, location: str) -> SourceFile:
        if location and location in self.files:
            return self.files[location]
        if self.model is None:
            raise ModelError(f'the model keeps weights in "{location}"', fix="Pass its path instead of a ModelProto.")
        path = file_beside(self.model, location)
        if path is None:
            raise ModelError(
                f'the external data location "{location}" is outside the model\'s folder',
                fix="Save the model again with its data in a file beside it.",
            )
        if not path.is_file():
            raise ModelError(f"the external data file {path} is missing", fix="Put it beside the model.")
        return self.files.setdefault(location, SourceFile.at(path))


def _parse_text(path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(path.read_text(encoding="utf-8-sig"))
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(
            f"{path} is not in ONNX's text format: {' '.join(detail.split())[:300]}",
            fix="Correct the text, and save it as UTF-8. A binary model needs the suffix .onnx.",
        ) from error


def _parse_binary(path: Path, data: mmap.mmap) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(_without_weights(data, 0, len(data), "model", 0))
        if model.HasField("graph"):
            return model
        detail = "it holds no graph"
    except (ValueError, DecodeError) as error:
        detail = str(error)
    for offset, magic, what, fix in _OTHER_FORMATS:
        if data[offset : offset + len(magic)] == magic:
            raise ModelError(f"{path} is {what}", fix=fix)
    if data[:1] == wire.integer(wire.Model.IR_VERSION, 0)[:1]:
        raise ModelError(f"{path} is truncated or damaged: {detail}", fix="Download or export the model again.")
    raise ModelError(f"{path} is not an ONNX model", fix=_EXPORT_FIRST)


def _without_weights(data: mmap.mmap, start: int, end: int, kind: str, depth: int) -> bytes:
    """A message in which each large tensor's bytes have given way to a note of where they are."""
    if depth > _MAX_NESTING:
        raise ValueError("its messages nest too deeply")
    routes, parts, kept_from = _ROUTES[kind], [], start
    for field, field_start, payload, stop in wire.fields(data, start, end):
        if stop - payload >= _LAZY_BYTES and field in routes:
            if routes[field] == "tensor":
                inner = _tensor_without_bytes(data, payload, stop)
            else:
                inner = _without_weights(data, payload, stop, routes[field], depth + 1)
            parts += [data[kept_from:field_start], wire.header(field, len(inner)), inner]
            kept_from = stop
    return b"".join([*parts, data[kept_from:end]])


def _tensor_without_bytes(data: mmap.mmap, start: int, end: int) -> bytes:
    stored = _stored_bytes(data, start, end)
    if stored is None or stored.stop - stored.payload < _LAZY_BYTES // 2:
        return data[start:end]
    place = {_INLINE_KEY: "", "offset": str(stored.payload), "length": str(stored.stop - stored.payload)}
    entries = [onnx.StringStringEntryProto(key=key, value=value) for key, value in place.items()]
    note = TensorProto(data_location=TensorProto.EXTERNAL, external_data=entries)
    return data[start : stored.start] + data[stored.stop : end] + note.SerializeToString()


class _Field(NamedTuple):
    start: int
    payload: int
    stop: int


def _stored_bytes(data: mmap.mmap, start: int, end: int) -> _Field | None:
    """The one field of a tensor that holds its raw bytes, if there is one.

    A tensor may fill several. As in onnxruntime, external data counts first, then raw_data, then the field of its type.
    """
    fields: dict[int, list[_Field]] = {}
    for number, field_start, payload, stop in wire.fields(data, start, end):
        fields.setdefault(number, []).append(_Field(field_start, payload, stop))

    def integer(number: int) -> int:
        return wire.read_varint(data, fields[number][-1].payload, end)[0] if number in fields else 0

    if integer(_DATA_LOCATION_FIELD) == TensorProto.EXTERNAL:
        return None
    if wire.Tensor.RAW_DATA in fields:
        return fields[wire.Tensor.RAW_DATA][-1]  # Protobuf keeps the last of several.
    pieces = fields.get(_FIELDS_LIKE_RAW_DATA.get(integer(wire.Tensor.DATA_TYPE), 0), [])
    return pieces[0] if len(pieces) == 1 else None


def is_text(path: Path) -> bool:
    return path.suffix.lower() == ".onnxtxt"
