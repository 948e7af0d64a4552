"""Types, tensors, attributes and notes, from protobuf and to it."""

from collections.abc import Iterable
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, TypeProto

from graphgear.core.labels import NO_NOTES, Notes
from graphgear.core.op import Op, RawAttribute
from graphgear.core.tensor import Tensor
from graphgear.core.types import OpaqueType, OptionalType, SequenceType, TensorType, Type
from graphgear.errors import ModelError

_KNOWN_DTYPES = frozenset(TensorProto.DataType.values())


def read_type(proto: TypeProto) -> Type | None:
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        tensor = proto.tensor_type
        require_known_dtype(tensor.elem_type)
        if not tensor.HasField("shape"):
            return TensorType(tensor.elem_type)
        # Exporters write an unknown size as -1, too.
        dims = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in tensor.shape.dim
        ]
        return TensorType(tensor.elem_type, tuple(dims))
    if kind == "sequence_type":
        return SequenceType(read_type(proto.sequence_type.elem_type))
    if kind == "optional_type":
        return OptionalType(read_type(proto.optional_type.elem_type))
    return OpaqueType(proto.SerializeToString()) if kind else None


def read_type_attribute(attribute: RawAttribute) -> Type | None:
    return read_type(AttributeProto.FromString(attribute.proto).tp)


def write_type(type_: Type | None) -> TypeProto:
    """An empty proto stands for a type that is unknown, or that ONNX lacks."""
    proto = TypeProto()
    if isinstance(type_, TensorType) and type_.dtype:
        proto.tensor_type.elem_type = type_.dtype
        if type_.dims is not None:
            shape = proto.tensor_type.shape
            shape.SetInParent()
            for size in type_.dims:
                dim = shape.dim.add()
                if isinstance(size, int):
                    dim.dim_value = size
                elif size:
                    dim.dim_param = str(size)
    elif isinstance(type_, SequenceType):
        proto.sequence_type.elem_type.CopyFrom(write_type(type_.item))
    elif isinstance(type_, OptionalType):
        proto.optional_type.elem_type.CopyFrom(write_type(type_.item))
    elif isinstance(type_, OpaqueType):
        proto.ParseFromString(type_.proto)
    return proto


def write_tensor(tensor: Tensor, name: str = "") -> TensorProto:
    if isinstance(tensor.data, tuple):
        return TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape, string_data=tensor.data)
    return TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape, raw_data=tensor.tobytes())


def write_attribute(name: str, value: Any) -> AttributeProto:
    if type(value) is int:
        return AttributeProto(name=name, type=AttributeProto.INT, i=value)
    if isinstance(value, RawAttribute):
        proto = AttributeProto.FromString(value.proto)
        proto.name = name
        return proto
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    return onnx.helper.make_attribute(name, _plain(value))


def write_node(op: Op, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> onnx.NodeProto:
    """A node without its bodies."""
    attributes = [write_attribute(name, value) for name, value in op.attrs.items()]
    domain = op.domain or None
    return onnx.NodeProto(op_type=op.name, domain=domain, input=inputs, output=outputs, attribute=attributes)


def read_notes(proto: onnx.NodeProto | onnx.GraphProto | onnx.ValueInfoProto | onnx.FunctionProto) -> Notes:
    if not proto.doc_string and not proto.metadata_props:
        return NO_NOTES
    return Notes(proto.doc_string, tuple([(entry.key, entry.value) for entry in proto.metadata_props]))


def note_fields(notes: Notes) -> dict[str, Any]:
    """Keyword arguments for a message that has a doc_string and metadata_props."""
    entries = [onnx.StringStringEntryProto(key=key, value=value) for key, value in notes.metadata]
    return {"doc_string": notes.doc or None, "metadata_props": entries}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return write_tensor(value) if isinstance(value, Tensor) else value


def require_known_dtype(dtype: int) -> None:
    if dtype not in _KNOWN_DTYPES:
        raise ModelError(f"the element type {dtype} is newer than onnx {onnx.__version__}", fix="Upgrade onnx.")
