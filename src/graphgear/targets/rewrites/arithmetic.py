"""Other spellings of arithmetic."""

from graphgear.core.graph import Node, Value
from graphgear.targets.rewrites.reading import dtype_of
from graphgear.targets.target import Rewriter


def reciprocal_as_division(b: Rewriter, node: Node) -> Value | None:
    if node.kind != "Reciprocal":
        return None
    quotient: Value = b.Div(b.constant(1, dtype_of(node.output)), node.inputs[0])
    return quotient
