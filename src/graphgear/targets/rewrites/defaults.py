"""Nodes that can do without a rare attribute or operator."""

from graphgear.core.graph import Node, Value
from graphgear.core.types import known_elements
from graphgear.targets.rewrites.matching import replacing
from graphgear.targets.rewrites.reading import shape_of
from graphgear.targets.target import Rewriter

_FIRST_OPSET_WITH_EQUAL_FLOATS = 11


def reshape_with_plain_sizes(b: Rewriter, node: Node) -> Value | None:
    """A Reshape states every size, with no -1, no 0 for a copy, and no `allowzero`."""
    if node.kind != "Reshape" or 0 in shape_of(node.output):
        return None
    if not node.attrs.get("allowzero") and known_elements(node.inputs[1].type) == shape_of(node.output):
        return None
    reshaped: Value = b.Reshape(node.inputs[0], b.constant(shape_of(node.output)))
    return reshaped


@replacing(lambda b, x: b.IsNaN(x))
def nan_test_as_comparison(b: Rewriter, x: Value) -> Value | None:
    """Only a NaN is not equal to itself."""
    return b.Not(b.Equal(x, x)) if b.knowledge.opset >= _FIRST_OPSET_WITH_EQUAL_FLOATS else None
