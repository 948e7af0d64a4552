"""Types, tensors, attributes and notes, from protobuf and to it."""

from collections.abc import Iterable
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, TypeProto

from graphgear.errors import ModelError
from graphgear.ir.labels import NO_NOTES, Notes
from graphgear.ir.op import Op, RawAttribute
from graphgear.ir.tensor import Tensor
from graphgear.ir.types import OpaqueType, OptionalType, SequenceType, TensorType, Type, byte_size
from graphgear.onnx_io.files import WeightFiles

_KNOWN_DTYPES = frozenset(TensorProto.DataType.values())
_PLAIN_FIELDS: dict[int, str] = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s"}
_LIST_FIELDS: dict[int, str] = {
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}


def read_type(proto: TypeProto) -> Type | None:
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        tensor = proto.tensor_type
        _require_known_dtype(tensor.elem_type)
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
                    dim.dim_param = size
    elif isinstance(type_, SequenceType):
        proto.sequence_type.elem_type.CopyFrom(write_type(type_.item))
    elif isinstance(type_, OptionalType):
        proto.optional_type.elem_type.CopyFrom(write_type(type_.item))
    elif isinstance(type_, OpaqueType):
        proto.ParseFromString(type_.proto)
    return proto


def read_tensor(proto: TensorProto, files: WeightFiles) -> Tensor:
    dtype, shape = proto.data_type, tuple(proto.dims)
    _require_known_dtype(dtype)
    try:
        if not dtype or min(shape, default=0) < 0:
            raise ValueError("its element type or shape is not valid")
        if proto.data_location == TensorProto.EXTERNAL and dtype != TensorProto.STRING:
            return Tensor(dtype, shape, files.locate(proto, byte_size(dtype, shape)))
        data = tuple(proto.string_data) if dtype == TensorProto.STRING else proto.raw_data
        if not data and 0 not in shape:
            return Tensor.of(onnx.numpy_helper.to_array(proto))
        tensor = Tensor(dtype, shape, data)
        if len(data) != (tensor.size if dtype == TensorProto.STRING else tensor.nbytes):
            raise ValueError(f"its data does not fill the shape {list(shape)}")
    except ValueError as error:
        raise ModelError(f'the tensor "{proto.name}" is damaged: {error}', fix="Export the model again.") from error
    return tensor


def write_tensor(tensor: Tensor, name: str = "") -> TensorProto:
    if isinstance(tensor.data, tuple):
        return TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape, string_data=tensor.data)
    return TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape, raw_data=tensor.tobytes())


def read_attribute(proto: AttributeProto, files: WeightFiles) -> Any:
    kind = proto.type
    if kind in _PLAIN_FIELDS:
        return getattr(proto, _PLAIN_FIELDS[kind])
    if kind == AttributeProto.TENSOR:
        return read_tensor(proto.t, files)
    # An empty list does not show its type, so only that of integers can be a plain tuple.
    if kind in _LIST_FIELDS and ((items := tuple(getattr(proto, _LIST_FIELDS[kind]))) or kind == AttributeProto.INTS):
        return items
    if kind == AttributeProto.GRAPHS:
        raise ModelError(f'the attribute "{proto.name}" is a list of graphs, which graphgear does not support')
    nameless = AttributeProto()
    nameless.CopyFrom(proto)
    nameless.ClearField("name")
    return RawAttribute(nameless.SerializeToString())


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


def _require_known_dtype(dtype: int) -> None:
    if dtype not in _KNOWN_DTYPES:
        raise ModelError(f"the element type {dtype} is newer than onnx {onnx.__version__}", fix="Upgrade onnx.")
