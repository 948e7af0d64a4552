"""Attention reads a carried cache in float.

In integers each step would round the whole cache again, and a masked gear could not read it in place.
"""

from collections.abc import Collection, Iterator

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.program import Program
from graphgear.quantisation.roles import Role, Roles, readers_of


def cache_readers(program: Program, roles: Roles, carried: Collection[str]) -> set[Node]:
    """The nodes from each such input that grows, up to the products that have it as their second operand."""
    nodes: set[Node] = set()
    for cache in program.main.parameters:
        for join in readers_of(cache) if cache.name in carried else ():
            if join.kind == "Concat" and (later := set(_up_to_products(join.output, roles))):
                nodes |= {join, *later}
    return nodes


def _up_to_products(value: Value, roles: Roles) -> Iterator[Node]:
    for node in readers_of(value):
        if node.kind == "MatMul" and node.inputs[1] is value:
            yield node
        elif roles.of.get(node) is Role.MOVE or _is_scaling(node):
            later = list(_up_to_products(node.output, roles))
            yield from (node, *later) if later else ()


def _is_scaling(node: Node) -> bool:
    return node.kind == "Mul" and isinstance(factor := node.inputs[1], Constant) and factor.tensor.size == 1
