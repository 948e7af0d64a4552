"""Nodes that can do without a rare attribute or operator."""

from graphgear.core.graph import Node, Value
from graphgear.targets.rewrites.reading import shape_of
from graphgear.targets.target import Rewriter

_FIRST_OPSET_WITH_EQUAL_FLOATS = 11


def reshape_without_allowzero(b: Rewriter, node: Node) -> Value | None:
    """The attribute means something only where a size is 0."""
    if node.kind != "Reshape" or not node.attrs.get("allowzero") or 0 in shape_of(node.output):
        return None
    reshaped: Value = b.Reshape(node.inputs[0], b.constant(shape_of(node.output)))
    return reshaped


def nan_test_as_comparison(b: Rewriter, node: Node) -> Value | None:
    """Only a NaN is not equal to itself."""
    if node.kind != "IsNaN" or b.knowledge.opset < _FIRST_OPSET_WITH_EQUAL_FLOATS:
        return None
    is_nan: Value = b.Not(b.Equal(node.inputs[0], node.inputs[0]))
    return is_nan
