"""Reading tensors and attributes, whose bytes may lie in other files."""

from typing import Any

import onnx
from onnx import AttributeProto, TensorProto

from graphgear.core.op import RawAttribute
from graphgear.core.protos import require_known_dtype
from graphgear.core.tensor import Tensor
from graphgear.core.types import byte_size
from graphgear.errors import ModelError
from graphgear.onnx_io.files import WeightFiles

_PLAIN_FIELDS: dict[int, str] = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s"}
_LIST_FIELDS: dict[int, str] = {
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}


def read_tensor(proto: TensorProto, files: WeightFiles) -> Tensor:
    dtype, shape = proto.data_type, tuple(proto.dims)
    require_known_dtype(dtype)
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
