"""Kinds of node that toolchains cannot take. Each is a test for `Target.limits`."""

import math

from graphgear.core.graph import ABSENT, Node
from graphgear.core.types import TensorType
from graphgear.operators.table import operator_of


def random_numbers(node: Node) -> bool:
    return operator_of(node.op).is_random([None if value is ABSENT else value.type for value in node.inputs])


def empty_tensors(node: Node) -> bool:
    """An empty constant does not count: that is how old opsets leave an operand out."""
    computed = [value for value in (*node.inputs, *node.outputs) if value.graph is not None and value.is_used]
    return any(isinstance(v.type, TensorType) and math.prod(v.type.shape or ()) == 0 for v in computed)
