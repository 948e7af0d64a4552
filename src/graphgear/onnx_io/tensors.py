"""Reading tensors and attributes, whose bytes may lie in other files."""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from graphgear.core.op import RawAttribute
from graphgear.core.protos import require_known_dtype, write_tensor
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, byte_size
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
            return Tensor.of(_typed_values(proto))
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
    # An attribute that is carried along must hold its bytes, as the output will not lie beside the source's files.
    for tensor in _tensors_in(nameless):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(write_tensor(read_tensor(tensor, files), tensor.name))
    return RawAttribute(nameless.SerializeToString())


def _typed_values(proto: TensorProto) -> Array:
    """The values in float_data, int32_data or another field of numbers, as onnxruntime reads them."""
    if proto.data_type == TensorProto.BOOL:  # onnx keeps only the lowest byte, and so takes 256 for false.
        return np.array(proto.int32_data, bool).reshape(tuple(proto.dims))
    if proto.HasField("segment"):  # onnx refuses one, though its values fill the whole shape.
        proto = TensorProto(**{field.name: value for field, value in proto.ListFields() if field.name != "segment"})
    return onnx.numpy_helper.to_array(proto)


def _tensors_in(attribute: AttributeProto) -> list[TensorProto]:
    sparse_tensors = [attribute.sparse_tensor, *attribute.sparse_tensors]
    return [*attribute.tensors, *(part for sparse in sparse_tensors for part in (sparse.values, sparse.indices))]
