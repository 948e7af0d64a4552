"""Whether nodes are static, and whether they do much work."""

from collections.abc import Iterable, Sequence

from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, is_static
from graphgear.operators.table import operator_of

_MAX_LIGHT_BYTES = 1 << 18
_MAX_LIGHT_MULTIPLY_ADDS = 1 << 20


def is_static_node(node: Node) -> bool:
    """Whether all its shapes are known, and each operand that sets a size is a constant."""
    return _has_constant_sizing(node) and all(is_static(value.type) for value in values_of(node))


def is_static_graph(graph: Graph) -> bool:
    """Whether each node is static. Layers repeat, so it first looks at each type and each operator once."""
    nodes = graph.nodes
    types = {value.type for node in nodes for value in node.outputs} | {each.type for each in graph.parameters}
    if not all(map(is_static, types)):
        return all(map(is_static_node, nodes))
    with_sizing = {op for op in {node.op for node in nodes} if operator_of(op).sizing}
    return all(_has_constant_sizing(node) for node in nodes if node.op in with_sizing)


def heavy_nodes(nodes: Sequence[Node]) -> list[Node]:
    heavy = {op for op in {node.op for node in nodes} if operator_of(op).multiply_adds is not None}
    return [node for node in nodes if node.op in heavy]


def is_heavy(node: Node) -> bool:
    return operator_of(node.op).multiply_adds is not None


def is_light(graph: Graph, weights: Iterable[Tensor], multiply_adds: int) -> bool:
    """Whether a block is done in about the time that it takes to wake a second thread."""
    if multiply_adds > _MAX_LIGHT_MULTIPLY_ADDS or sum(tensor.nbytes for tensor in weights) > _MAX_LIGHT_BYTES:
        return False
    types = {value.type for node in graph.nodes for value in node.inputs + node.outputs} - {None}
    sizes = [type_.nbytes if isinstance(type_, TensorType) else None for type_ in types]
    return all(size is not None and size <= _MAX_LIGHT_BYTES for size in sizes)


def _has_constant_sizing(node: Node) -> bool:
    inputs = node.inputs
    return all(inputs[slot].graph is None for slot in operator_of(node.op).sizing if slot < len(inputs))


def values_of(node: Node) -> list[Value]:
    return [*(value for value in node.arguments if value is not ABSENT), *(v for v in node.outputs if v.is_used)]
