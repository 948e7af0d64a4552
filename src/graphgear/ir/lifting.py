"""The lifting clone, which turns captures into parameters."""

from collections.abc import Sequence

from graphgear.core.analyses import free_variable_table
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.labels import Label, Origin
from graphgear.core.op import PARTIAL, Op
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.ir.edits import Edit

_PARTIAL = Op(PARTIAL)
_LABEL = Label(origin=Origin(made_by="lift_captures"))


def lift(graph: Graph) -> Graph:
    """Copy a graph and every graph that it uses, so that none of the copies has a free variable.

    A copy takes what its original captured as leading parameters, in the order of `free_variables(total=True)`.
    A `Partial` binds them wherever the graph is used.
    """
    captures = free_variable_table(graph)
    copies = {original: Graph(original.name) for original in captures}
    for original in captures:
        _Lifter(original, copies, captures).run()
    return copies[graph]


class _Lifter(BodyCopier):
    def __init__(self, original: Graph, copies: dict[Graph, Graph], captures: dict[Graph, list[Value]]) -> None:
        super().__init__(copies[original], ValueMap(self._outside))
        self.original = original
        self.copies = copies
        self.captures = captures
        self.closures: dict[Node, None] = {}

    def run(self) -> None:
        for value in self.captures[self.original]:
            self.values[value] = self.target.add_parameter(value.name, value.type)
        self.copy_signature(self.original)
        self.target.finish(self.copy_body(self.original), self.original.ports)
        self.copy_defaults(self.original, self.target)
        for closure in self.closures:
            if not closure.output.is_used:
                Edit().remove(closure)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.kind == PARTIAL and (closure := inputs[0].producer) and closure in self.closures:
            inputs = closure.inputs + inputs[1:]  # One Partial serves for both.
        return super().emit(node, inputs)

    def _outside(self, value: Value) -> Value:
        if not isinstance(value, Graph):
            return value
        bound = [self.values[captured] for captured in self.captures[value]]
        if not bound:
            return self.copies[value]
        closure = self.target.append(_PARTIAL, [self.copies[value], *bound], _LABEL)
        self.closures[closure] = None
        return closure.output
