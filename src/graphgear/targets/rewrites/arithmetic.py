"""Other spellings of arithmetic."""

from graphgear.core.graph import Value
from graphgear.targets.rewrites.matching import replacing
from graphgear.targets.target import Rewriter


@replacing(lambda b, x: b.Reciprocal(x))
def reciprocal_as_division(b: Rewriter, x: Value) -> Value:
    quotient: Value = b.Div(1, x)
    return quotient
