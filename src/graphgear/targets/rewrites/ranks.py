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
