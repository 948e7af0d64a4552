"""The same work on tensors of another rank."""

from graphgear.core.graph import Node, Value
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
