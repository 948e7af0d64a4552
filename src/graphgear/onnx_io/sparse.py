"""Sparse weights. The IR has only dense tensors, so a large one becomes nodes that scatter its values into zeros.

Its values and their positions are then constants like any other, which all gears share. A runtime makes the dense
weight when it loads the model, as it would from a sparse initializer.
"""

import math
from typing import NamedTuple

import numpy as np
from onnx import SparseTensorProto, TensorProto

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, MAX_FOLDED_BYTES
from graphgear.core.graph import Constant, Graph, Value
from graphgear.core.labels import NO_NOTES, Label, Origin
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_SCATTER, FIRST_OPSET_WITH_SCATTER_ELEMENTS
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, byte_size, numpy_dtype
from graphgear.errors import LimitError, ModelError
from graphgear.onnx_io.files import WeightFiles
from graphgear.onnx_io.tensors import read_tensor


class SparseWeight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    values: Tensor
    positions: Array
    """Where each value lies in the flattened tensor. No two are equal."""


def read_sparse(proto: SparseTensorProto, name: str, files: WeightFiles) -> SparseWeight:
    shape, values = tuple(proto.dims), read_tensor(proto.values, files)
    has_indices = proto.indices.data_type != TensorProto.UNDEFINED
    indices = read_tensor(proto.indices, files).numpy() if has_indices else np.zeros(0, np.int64)
    try:
        positions = _flat_positions(indices, shape, values.size)
    except ValueError as error:
        raise ModelError(f'the sparse tensor "{name}" is damaged: {error}', fix="Export the model again.") from error
    # ONNX forbids a position to repeat. onnxruntime keeps its last value, and a scatter may keep any.
    distinct, from_end = np.unique(positions[::-1], return_index=True)
    if len(distinct) < len(positions):
        return SparseWeight(name, shape, Tensor.of(values.numpy().ravel()[::-1][from_end]), distinct)
    return SparseWeight(name, shape, Tensor(values.dtype, (values.size,), values.data), positions)


def add_sparse(graph: Graph, weight: SparseWeight, opset: int, within: str) -> Value:
    """The weight as a value of `graph`. It is a dense constant if that is small, or if no operator could make it."""
    name, shape, values, positions = weight
    dtype, size = numpy_dtype(values.dtype), math.prod(shape)
    indices = Tensor.of(positions, np.int32 if size <= np.iinfo(np.int32).max else np.int64)
    can_scatter = opset >= FIRST_OPSET_WITH_SCATTER and dtype.isbuiltin == 1 and dtype.kind in "biuf"
    if not can_scatter or byte_size(values.dtype, shape) <= max(DEFAULT_FOLD_LIMIT, values.nbytes + indices.nbytes):
        return dense_constant(weight)

    def add(op: Op, inputs: list[Value], output_name: str) -> Value:
        output = graph.append(op, inputs, Label("", Origin((name,), "", within), "", NO_NOTES)).output
        output.name = output_name
        return output

    length = Constant(Tensor.of([size], np.int64), f"{name}_size")
    zeros = add(Op("ConstantOfShape", {"value": np.zeros(1, dtype)}), [length], f"{name}_zeros")
    scatter = Op("ScatterElements" if opset >= FIRST_OPSET_WITH_SCATTER_ELEMENTS else "Scatter")
    flat = add(
        scatter, [zeros, Constant(indices, f"{name}_indices"), Constant(values, f"{name}_values")], f"{name}_flat"
    )
    return add(Op("Reshape"), [flat, Constant(Tensor.of(shape, np.int64), f"{name}_shape")], name)


def dense_constant(weight: SparseWeight) -> Constant:
    name, shape, values, positions = weight
    if (nbytes := byte_size(values.dtype, shape)) > MAX_FOLDED_BYTES:
        raise LimitError(
            f'the sparse tensor "{name}" must be made dense, which takes {nbytes:,} bytes, '
            f"and the limit is {MAX_FOLDED_BYTES:,}",
            fix="Store it as a dense initializer in external data.",
        )
    dtype = numpy_dtype(values.dtype)
    dense = np.full(math.prod(shape), "", object) if dtype.hasobject else np.zeros(math.prod(shape), dtype)
    dense[positions] = values.numpy()
    return Constant(Tensor.of(dense.reshape(shape)), name)


def _flat_positions(indices: Array, shape: tuple[int, ...], count: int) -> Array:
    """Indices are positions already, or rows of coordinates. Raise `ValueError` if they fit neither."""
    if min(shape, default=0) < 0 or math.prod(shape) > np.iinfo(np.int64).max:
        raise ValueError(f"its shape {list(shape)} is not valid")
    if indices.dtype.kind != "i" or indices.shape not in ((count,), (count, len(shape))):
        raise ValueError(f"its indices are {indices.dtype}{list(indices.shape)}, for {count} values")
    indices = indices.astype(np.int64)
    limits = math.prod(shape) if indices.ndim == 1 else np.array(shape, np.int64)
    if ((indices < 0) | (indices >= limits)).any():
        raise ValueError(f"an index lies outside the shape {list(shape)}")
    if indices.ndim == 1:
        return indices
    return indices @ np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
