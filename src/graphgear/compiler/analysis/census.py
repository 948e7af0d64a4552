"""What a program is made of: its operators and weights, and which of its nodes are static or do much work."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, is_static
from graphgear.operators.table import has_constant_sizing, operator_of

_MAX_LIGHT_BYTES = 1 << 18
_MAX_LIGHT_MULTIPLY_ADDS = 1 << 20


def is_static_node(node: Node) -> bool:
    """Whether all its shapes are known, and each operand that sets a size is a constant."""
    return has_constant_sizing(node) and all(is_static(value.type) for value in values_of(node))


class Census:
    """A graph's nodes by their op. Layers repeat, so what is asked of each op is asked of few."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.by_op: defaultdict[Op, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            self.by_op[node.op].append(node)

    def nodes_where(self, is_wanted: Callable[[Op], object]) -> list[Node]:
        return [node for op, nodes in self.by_op.items() if is_wanted(op) for node in nodes]

    @property
    def heavy_nodes(self) -> list[Node]:
        return self.nodes_where(lambda op: operator_of(op).multiply_adds)

    @cached_property
    def is_static(self) -> bool:
        """Whether each node is."""
        nodes, parameters = self.graph.nodes, self.graph.parameters
        types = {value.type for node in nodes for value in node.outputs} | {each.type for each in parameters}
        if not all(map(is_static, types)):
            return all(map(is_static_node, reversed(nodes)))  # A size that is open mostly stays so to the end.
        return all(map(has_constant_sizing, self.nodes_where(lambda op: operator_of(op).sizing)))


def is_heavy(node: Node) -> bool:
    return operator_of(node.op).multiply_adds is not None


def is_light(graph: Graph, weights: Iterable[Tensor], multiply_adds: int) -> bool:
    """Whether a block is done in about the time that it takes to wake a second thread."""
    if multiply_adds > _MAX_LIGHT_MULTIPLY_ADDS or sum(tensor.nbytes for tensor in weights) > _MAX_LIGHT_BYTES:
        return False
    types = {value.type for node in graph.nodes for value in node.inputs + node.outputs} - {None}
    sizes = [type_.nbytes if isinstance(type_, TensorType) else None for type_ in types]
    return all(size is not None and size <= _MAX_LIGHT_BYTES for size in sizes)


def values_of(node: Node) -> list[Value]:
    return [*(value for value in node.arguments if value is not ABSENT), *(v for v in node.outputs if v.is_used)]


def count_operators(graphs: Sequence[Graph]) -> dict[str, int]:
    return by_operator(Counter([node.op for graph in graphs for node in graph.nodes]))


def by_operator(op_counts: Mapping[Op, int]) -> dict[str, int]:
    counts: defaultdict[str, int] = defaultdict(int)
    for op, count in op_counts.items():
        counts[op.kind.removeprefix("graphgear.")] += count
    return dict(sorted(counts.items()))
