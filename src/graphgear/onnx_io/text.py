"""Writing a model in ONNX's text format."""

from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import TensorProto

from graphgear.errors import LimitError, OutputError
from graphgear.files.staging import write_text
from graphgear.onnx_io.writer import Pieces, size_of

_MAX_BYTES = 64 << 20
_BINARY = "Give the path the suffix .onnx."


def write_as_text(path: Path, pieces: Pieces, keep: Iterable[Path]) -> int:
    """Return the bytes written. onnx's printer cannot spell every model, so the text is read back first."""
    if size_of(pieces) > _MAX_BYTES:
        raise LimitError(
            f"the model has {size_of(pieces):,} bytes, and the limit for text is {_MAX_BYTES:,}", fix=_BINARY
        )
    model = onnx.ModelProto.FromString(b"".join(p if isinstance(p, bytes) else p.tobytes() for p in pieces))
    try:
        text = onnx.printer.to_text(model)
        is_same = _meaning(onnx.parser.parse_model(text).graph) == _meaning(model.graph)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError):
        is_same = False
    if not is_same:
        raise OutputError(
            f"onnx {onnx.__version__} cannot write this model as text that reads back the same, as happens with "
            "complex or 4-bit weights",
            fix=_BINARY,
        )
    write_text(path, text, keep=keep)
    return path.stat().st_size


def _meaning(graph: onnx.GraphProto) -> object:
    """All of a graph but its notes, in a form that does not depend on how a tensor is stored."""
    return (
        [(info.name, info.type) for info in (*graph.input, *graph.output)],
        [(tensor.name, _values(tensor)) for tensor in graph.initializer],
        [
            (n.domain, n.op_type, n.input[:], n.output[:], [(a.name, _attribute(a)) for a in n.attribute])
            for n in graph.node
        ],
    )


def _attribute(attribute: onnx.AttributeProto) -> object:
    if attribute.HasField("g"):
        return _meaning(attribute.g)
    return _values(attribute.t) if attribute.HasField("t") else repr(onnx.helper.get_attribute_value(attribute))


def _values(tensor: TensorProto) -> object:
    data = tensor.string_data[:] or onnx.numpy_helper.to_array(tensor).tobytes()
    return (tensor.data_type, tensor.dims[:], data)
