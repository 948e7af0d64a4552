"""The same work on tensors of another rank."""

import math

from graphgear.core.graph import Constant, Node, Value
from graphgear.targets.rewrites.reading import shape_of
from graphgear.targets.target import Rewriter


def vector_product_as_matrices(b: Rewriter, node: Node) -> Value | None:
    """A MatMul's operand of rank 1 becomes a row or a column."""
    if node.kind != "MatMul" or all(len(shape_of(operand)) > 1 for operand in node.inputs):
        return None
    if any(0 in shape_of(operand) for operand in node.inputs):
        return None
    left, right = node.inputs
    left = b.along("Unsqueeze", left, 0) if len(shape_of(left)) == 1 else left
    right = b.along("Unsqueeze", right, 1) if len(shape_of(right)) == 1 else right
    product: Value = b.Reshape(b.MatMul(left, right), b.constant(shape_of(node.output)))
    return product


def scatter_by_a_list(b: Rewriter, node: Node) -> Value | None:
    """A ScatterND's indices become a matrix with a row for each update."""
    if node.kind != "ScatterND" or len(shape_of(node.inputs[1])) <= 2 or 0 in shape_of(node.inputs[2]):
        return None
    data, indices, updates = node.inputs
    depth = shape_of(indices)[-1]
    rows = b.Reshape(indices, b.constant([-1, depth]))
    items = b.Reshape(updates, b.constant([-1, *shape_of(data)[depth:]]))
    return b.apply(node.op, [data, rows, items], b.label)[0]


def arithmetic_on_merged_heads(b: Rewriter, node: Node) -> Value | None:
    """Arithmetic with a constant that is the same for all heads is done with the batch and the heads as one axis.

    nncase moves such a constant up through the Transpose and the Reshape that split the heads off, and then aborts.
    """
    if node.kind not in ("Add", "Sub", "Mul", "Div") or len(shape := shape_of(node.output)) != 4 or 0 in shape:
        return None
    constants = [value for value in node.inputs if isinstance(value, Constant) and value.tensor.size > 1]
    if len(constants) != 1 or math.prod(shape_of(constants[0])[:-2]) != 1 or shape not in map(shape_of, node.inputs):
        return None
    merged = [b.Reshape(value, b.constant([-1, *(1, *shape_of(value))[-2:]])) for value in node.inputs]
    result: Value = b.Reshape(b.op(node.kind, *merged), b.constant(shape))
    return result
