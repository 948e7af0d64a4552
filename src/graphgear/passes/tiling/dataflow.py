"""Which values each node of a symbolic program really reads, once its sizes are formulas."""

from collections.abc import Callable, Iterable

from graphgear.core.analyses import free_variables
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.types import TensorType
from graphgear.passes.masking.symbolic_program import Symbolic
from graphgear.sizes.expressions import symbols_in


class Dataflow:
    """The nodes of the main graph, with replacements laid over some. The program itself stays as it is."""

    def __init__(self, symbolic: Symbolic) -> None:
        self.symbolic = symbolic
        self.nodes = symbolic.program.main.nodes
        self.replaced: dict[Value, Value] = {}
        self._sizes = {*symbolic.symbols.values(), *(atom for atom, each in symbolic.inner.items() if each.is_bounded)}

    @property
    def outputs(self) -> list[Value]:
        return list(map(self.resolved, self.symbolic.program.main.outputs))

    def resolved(self, value: Value) -> Value:
        return self.replaced.get(value, value)

    def is_formula(self, value: Value) -> bool:
        """Whether the sizes give every element, so that no node has to run for it."""
        elements = value.type.elements if isinstance(value.type, TensorType) else None
        return elements is not None and all(each is not None and symbols_in(each) <= self._sizes for each in elements)

    def operands(self, node: Node) -> list[Value]:
        """The computed or fed values that it reads, itself or in its bodies."""
        return [self.resolved(value) for value in read_by(node) if value.graph and not self.is_formula(value)]

    def needed(self, results: Iterable[Value], is_given: Callable[[Value], bool]) -> tuple[list[Node], list[Value]]:
        """The nodes that compute these results, in order, and the values from which they start."""
        nodes: set[Node] = set()
        given: dict[Value, None] = {}
        waiting = [value for value in results if value.graph and not self.is_formula(value)]
        while waiting:
            value = waiting.pop()
            if value.producer is None or is_given(value):
                given[value] = None
            elif value.producer not in nodes:
                nodes.add(value.producer)
                waiting += self.operands(value.producer)
        return [node for node in self.nodes if node in nodes], list(given)


def read_by(node: Node) -> list[Value]:
    bodies = [body for body in node.bodies if isinstance(body, Graph)]
    return [*node.arguments, *(value for body in bodies for value in free_variables(body, total=True))]
