"""Gathers and scatters by plainer indices: one number for each place, counted from the start."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_SCATTER_ELEMENTS, FIRST_OPSET_WITH_WHERE
from graphgear.core.types import Array
from graphgear.targets.rewrites.high_ranks import MAX_RANK
from graphgear.targets.rewrites.queries import dtype_of, highest_rank, is_own_work, is_quantised, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, part, reshaped
from graphgear.targets.target import Rewriter


def indices_from_the_start(b: Rewriter, node: Node) -> Value | None:
    """QNN and nncase read and write outside the tensor at a negative index, except in a Gather."""
    is_indexed = node.kind in ("GatherElements", "GatherND", "ScatterElements", "ScatterND")
    return _with_indices_from_the_start(b, node) if is_indexed else None


def integer_lookup_from_the_start(b: Rewriter, node: Node) -> Value | None:
    """QNN does so in a Gather too, unless it picks floats."""
    is_lookup = node.kind == "Gather" and dtype_of(node.output).kind != "f" and b.is_data(node.inputs[1])
    return _with_indices_from_the_start(b, node) if is_lookup else None


def rare_gather_by_rows(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a GatherND to the CPU, or gets it wrong, if it has batches, five axes or no floats."""
    if node.kind not in ("GatherElements", "GatherND") or has_empty_operand(node) or is_quantised(node):
        return None
    is_rare = node.kind == "GatherND" and (node.attrs.get("batch_dims") or dtype_of(node.output).kind != "f")
    if not is_rare and highest_rank(node) <= MAX_RANK:
        return None
    return reshaped(b, b.Gather(*_as_rows(b, node), axis=0), shape_of(node.output))


def rare_scatter_by_rows(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a ScatterElements that adds or multiplies to the CPU, and takes such a ScatterND."""
    if node.kind not in ("ScatterElements", "ScatterND") or has_empty_operand(node) or is_quantised(node):
        return None
    is_rare = node.kind == "ScatterElements" and node.attrs.get("reduction") in ("add", "mul")
    if (not is_rare and highest_rank(node) <= MAX_RANK) or b.knowledge.opset < FIRST_OPSET_WITH_SCATTER_ELEMENTS:
        return None
    table, rows = _as_rows(b, node)
    (count,), op = shape_of(rows), Op("ScatterND").with_attrs(reduction=node.attrs.get("reduction"))
    updates = reshaped(b, node.inputs[2], [count, shape_of(table)[1]])
    return reshaped(b, b.apply(op, [table, reshaped(b, rows, [count, 1]), updates], b.label)[0], shape_of(node.output))


def gathered_scalar_as_vector(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a Gather that gives a block's scalar result to the CPU, and then may fail to run the block."""
    if node.kind != "Gather" or shape_of(node.output):
        return None
    return reshaped(b, b.Gather(node.inputs[0], reshaped(b, node.inputs[1], [1]), axis=0), ())


def scalar_index_as_vector(b: Rewriter, node: Node) -> Value | None:
    """RKNN gives a fed scalar an axis, and a Gather by it then has one axis too many."""
    if node.kind != "Gather" or shape_of(node.inputs[1]) or node.inputs[1].graph is None or has_empty_operand(node):
        return None
    data, index = node.inputs
    return reshaped(b, b.apply(node.op, [data, reshaped(b, index, [1])], b.label)[0], shape_of(node.output))


def _with_indices_from_the_start(b: Rewriter, node: Node) -> Value | None:
    data, indices, *updates = node.inputs
    if is_own_work(b, node) or has_empty_operand(node) or b.knowledge.opset < FIRST_OPSET_WITH_WHERE:
        return None
    if isinstance(indices, Constant) and indices.numpy().min() >= 0:
        return None
    if node.kind.endswith("ND"):
        sizes = shape_of(data)[node.attrs.get("batch_dims", 0) :][: shape_of(indices)[-1]]
        counted = _from_the_start(b, indices, list(sizes))
    else:
        counted = _from_the_start(b, indices, shape_of(data)[node.attrs.get("axis", 0)])
    return b.apply(node.op, [data, counted, *updates], b.label)[0]


def _from_the_start(b: Rewriter, indices: Value, sizes: int | list[int]) -> Value:
    counted: Value = b.Where(b.Less(indices, 0), b.Add(indices, sizes), indices)
    return counted


def _as_rows(b: Rewriter, node: Node) -> tuple[Value, Value]:
    """A node's data as a matrix, and a vector of the rows that its indices mean."""
    data, indices = node.inputs[:2]
    shape, given = shape_of(data), shape_of(indices)
    if node.kind.endswith("ND"):
        batches, depth = node.attrs.get("batch_dims", 0), given[-1]
        indexed, tuples = shape[: batches + depth], reshaped(b, indices, [math.prod(given[:-1]), depth])
        coordinates = {batches + column: part(b, tuples, 1, column, column + 1) for column in range(depth)}
        offsets = _offsets(given[:-1], indexed, range(batches))
    else:
        axis = node.attrs.get("axis", 0) % len(shape)
        indexed, coordinates = shape, {axis: b.Cast(indices, to=TensorProto.INT64)}
        offsets = _offsets(given, indexed, [other for other in range(len(shape)) if other != axis])
    rows = b.constant(offsets if offsets.any() else 0)
    for axis, coordinate in coordinates.items():
        counted = _from_the_start(b, reshaped(b, coordinate, offsets.shape), shape[axis])
        rows = b.Add(b.Mul(counted, math.prod(indexed[axis + 1 :])), rows)
    return reshaped(b, data, [math.prod(indexed), math.prod(shape[len(indexed) :])]), rows


def _offsets(places: Sequence[int], indexed: Sequence[int], axes: Sequence[int]) -> Array:
    """For each place among the indices, the rows that come before it on these axes, where it is its own index."""
    offsets, grid = np.zeros(places, np.int64), np.indices(places, sparse=True)
    for axis in axes:
        offsets += grid[axis] * math.prod(indexed[axis + 1 :])
    return offsets.ravel()
