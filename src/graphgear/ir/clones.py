"""The plain, inline, specialising and transformable clones. The lifting clone is in `lifting`.

All keep names, defaults, flags, scopes and provenance, and none copies a weight.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar, overload

from graphgear.core import analyses
from graphgear.core.graph import Constant, Graph, Node, Parameter, Value
from graphgear.core.program import Program
from graphgear.core.types import Type
from graphgear.errors import EditError
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.ir.edits import Edit

GraphChoice = Literal["alone", "nested", "used"]
_Item = TypeVar("_Item", bound=Value | Node)


class Clone:
    """A copy in the making or made, with the map from old to new. `graph` is the copy."""

    graph: Graph

    def __init__(self, source: Graph, graphs: GraphChoice, *, constants: bool = False) -> None:
        self.source = source
        self._choice = graphs
        self._copies_constants = constants
        self._chosen: set[Graph] | None = None
        self._values = ValueMap(self._outside)
        self._unfilled: list[tuple[Graph, BodyCopier]] = []

    def lookup(self, item: _Item) -> _Item:
        """The copy of a value, graph or node. What was not copied gives itself."""
        if isinstance(item, Node):
            copy = self._values.get(item.outputs[0]) if item.outputs else None
            return copy.producer if copy and copy.producer else item  # type: ignore[return-value]
        return self._values.get(item, item)  # type: ignore[return-value]

    def _outside(self, value: Value) -> Value:
        if isinstance(value, Graph) and self._is_chosen(value):
            return self._start(value).target
        if self._copies_constants and isinstance(value, Constant):
            return Constant(value.tensor, value.name)
        return value

    def _is_chosen(self, graph: Graph) -> bool:
        if self._choice == "used":
            return True
        if self._chosen is None:
            self._chosen = set(analyses.scope(self.source))
            if self._choice == "alone":
                # A closure over the source's values cannot be shared: the copy could not call it.
                captured = analyses.free_variable_table(self.source)
                homes = {self.source}
                while more := {g for g in self._chosen - homes if any(v.graph in homes for v in captured[g])}:
                    homes |= more
                self._chosen = homes
        return graph in self._chosen

    def _start(self, graph: Graph) -> BodyCopier:
        """Make a graph's shell now and fill it later, when all that it may capture has been copied."""
        copier = BodyCopier(Graph(graph.name, self._new_parent(graph)), self._values)
        self._values[graph] = copier.target
        copier.copy_signature(graph)
        self._unfilled.append((graph, copier))
        return copier

    def _new_parent(self, graph: Graph) -> Graph | None:
        parent = self.graph if graph.parent is self.source else graph.parent and self._values.get(graph.parent)
        return parent if isinstance(parent, Graph) else graph.parent

    def _fill(self) -> None:
        for graph, copier in self._unfilled:
            copier.target.graph = self._new_parent(graph)
            copier.target.finish(copier.copy_body(graph), graph.ports)
            copier.copy_defaults(graph, copier.target)
        self._unfilled.clear()


class Specialisation(Clone):
    """What `specialise` returns."""

    def __init__(self, source: Graph, bindings: Mapping[Parameter, Type | Constant]) -> None:
        super().__init__(source, "alone")
        if any(parameter.graph is not source for parameter in bindings):
            raise EditError(f'only parameters of "{source.name}" can be bound in its copy')
        self.graph = Graph(source.name, source.parent)
        self._values[source] = source
        self._copier = BodyCopier(self.graph, self._values)
        kept = [parameter for parameter in source.parameters if not isinstance(bindings.get(parameter), Constant)]
        self._copier.copy_signature(source, kept)
        for parameter, bound in bindings.items():
            if isinstance(bound, Constant):
                self._values[parameter] = bound
            else:
                self._values[parameter].type = bound
        defaults = [parameter.default for parameter in kept if parameter.default]
        self._copier.copy_needed(source, source.outputs + defaults, source.result.after)
        self.graph.finish(self._copier.copy_body(source, ()), source.ports)
        self._fill()
        self._copier.copy_defaults(source, self.graph)
        self._fill()

    def copy_late(self, node: Node) -> Node:
        """Copy a node that the outputs do not need, with whatever it needs, and return the copy."""
        if not self.source.holds(node):
            raise EditError(f'{node.describe()} is not a node of "{self.source.name}"')
        start = self.graph.node_count
        copied = self._copier.copy_needed(self.source, (), [node])
        self._fill()
        return self.graph.added_since(start)[-1] if node in copied else self.lookup(node)


def clone_with_map(graph: Graph, *, graphs: GraphChoice = "nested", constants: bool = False) -> Clone:
    """As `clone`, but keep the map from old to new."""
    copy = Clone(graph, graphs, constants=constants)
    copy.graph = copy._start(graph).target
    copy._fill()
    return copy


@overload
def clone(source: Program, *, constants: bool = False) -> Program: ...
@overload
def clone(source: Graph, *, graphs: GraphChoice = "nested", constants: bool = False) -> Graph: ...
def clone(source: Program | Graph, *, graphs: GraphChoice = "nested", constants: bool = False) -> Program | Graph:
    """Copy a whole program, or a graph. References to a copied graph point to its copy; other values are shared.

    `graphs` says what is copied with a graph: the graphs "nested" in it, every graph "used" by it, or the graph
    "alone" but for closures over its own values. `constants` makes new `Constant`s for the same tensors.
    """
    if isinstance(source, Graph):
        return clone_with_map(source, graphs=graphs, constants=constants).graph
    main = clone_with_map(source.main, graphs="used", constants=constants).graph
    return dataclasses.replace(source, main=main, opsets=dict(source.opsets))


def inline(graph: Graph, into: Graph, arguments: Sequence[Value], *, scope: str = "") -> list[Value]:
    """Copy a graph's body into another, with arguments for its parameters, and return its outputs there."""
    with Edit() as edit:
        start = into.node_count
        edit.assign(into.result, "after", into.result.after)  # So that control edges to the result are undone too.
        outputs = append_body(graph, into, arguments, scope)
        edit._adopt(into.added_since(start))
    return outputs


def append_body(graph: Graph, into: Graph, arguments: Sequence[Value], scope: str = "") -> list[Value]:
    """As `inline`, for a graph that is being built: unchecked, and at its end."""
    copy = Clone(graph, "nested")
    copy.graph = into
    copy._values[graph] = graph
    outputs = BodyCopier(into, copy._values, scope).copy_applied(graph, arguments)
    copy._fill()
    return outputs


def specialise(graph: Graph, bindings: Mapping[Parameter, Type | Constant] | None = None) -> Specialisation:
    """Copy one graph alone, with types or constants bound to parameters, and only the nodes that its outputs need.

    A parameter bound to a constant leaves the signature. A recursive call still goes to the original, since the
    bindings need not hold for its arguments.
    """
    return Specialisation(graph, bindings or {})


def transformable(graph: Graph) -> Graph:
    """Copy a graph and those nested in it without their types, ready to be typed anew."""
    copy = clone(graph)
    for nested in analyses.scope(copy):
        for value in (*nested.parameters, *(value for node in nested.nodes for value in node.outputs)):
            value.type = None
        nested.ports = tuple(port._replace(type=None) for port in nested.ports)
    return copy
