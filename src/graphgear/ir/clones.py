"""The plain, inline, specialising and transformable clones. The lifting clone is in `lifting`.

All keep names, defaults, flags, scopes and provenance, and none copies a weight.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar, overload

from graphgear.core import analyses
from graphgear.core.graph import RETURN, Constant, Graph, Node, Parameter, Value
from graphgear.core.program import Program
from graphgear.core.types import Type
from graphgear.errors import EditError
from graphgear.ir.arguments import require_choice, require_kind
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.ir.edits import Edit
from graphgear.ir.history import unrecorded
from graphgear.ir.retyping import Earlier, Retyping, may_differ

GraphChoice = Literal["alone", "nested", "used"]
_Item = TypeVar("_Item", bound=Value | Node)


class Clone:
    """A copy in the making or made, with the map from old to new. `graph` is the copy of the first source."""

    graph: Graph

    def __init__(self, source: Graph | Sequence[Graph], graphs: GraphChoice, *, constants: bool = False) -> None:
        require_choice(graphs, GraphChoice, "choice of graphs")
        require_kind(source, Sequence[Graph] if isinstance(source, Sequence) else Graph, "a clone")
        self._sources = list(source) if isinstance(source, Sequence) else [source]
        if not self._sources:
            raise EditError("a clone needs at least one graph")
        self.source = self._sources[0]
        self._choice = graphs
        self._copies_constants = constants
        self._chosen: set[Graph] | None = None
        self._values = ValueMap(self._outside)
        self._copiers: dict[Graph, BodyCopier] = {}
        self._unfilled: list[Graph] = []
        self._nodes_before: dict[Graph, list[Node]] = {}
        """What a graph held before the copy began, if the copy goes into it."""

    @property
    def graphs(self) -> list[Graph]:
        """The copy of each source."""
        return [self.graph, *map(self.lookup, self._sources[1:])]

    def lookup(self, item: _Item) -> _Item:
        """The copy of a value, graph or node. What was not copied gives itself."""
        require_kind(item, Value | Node, "lookup")
        copy = self._copy_of(item) if isinstance(item, Node) else self._values.get(item)
        return copy or item  # type: ignore[return-value]

    def _copy_of(self, node: Node) -> Node | None:
        if node.graph not in self._copiers:
            return None
        if node.op is RETURN:
            return self._copiers[node.graph].target.result
        if not node.outputs:
            return next(iter(self._copiers[node.graph].stand_ins(node)), None)
        copy = self._values.get(node.output)
        return None if copy is None else analyses.definition_of(copy)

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
            self._chosen = {nested for source in self._sources for nested in analyses.scope(source)}
            if len(self._sources) > 1:  # One source may use a graph that is nested in another.
                used = {graph for source in self._sources for graph in analyses.reachable_graphs(source)}
                self._chosen |= {graph for graph in used if not self._chosen.isdisjoint(analyses.ancestors(graph))}
            if self._choice == "alone":
                # A closure over the source's values cannot be shared: the copy could not call it.
                captured = {g: v for source in self._sources for g, v in analyses.free_variable_table(source).items()}
                homes = set(self._sources)
                while more := {g for g in self._chosen - homes if any(v.graph in homes for v in captured[g])}:
                    homes |= more
                self._chosen = homes
        return graph in self._chosen

    def _start(self, graph: Graph) -> BodyCopier:
        """Make a graph's shell now and fill it later, when all that it may capture has been copied."""
        copier = BodyCopier(Graph(graph.name, self._new_parent(graph)), self._values)
        self._values[graph] = copier.target
        copier.copy_signature(graph)
        self._copiers[graph] = copier
        self._unfilled.append(graph)
        return copier

    def _new_parent(self, graph: Graph) -> Graph | None:
        return self._copiers[graph.parent].target if graph.parent in self._copiers else graph.parent

    def _take_over(self, copier: BodyCopier) -> None:
        """The source's body goes through this copier, and references to the source stay as they are."""
        self.graph, self._copiers[self.source] = copier.target, copier
        self._values[self.source] = self.source

    def _fill(self) -> None:
        for graph in self._unfilled:
            copier = self._copiers[graph]
            copier.target.graph = self._new_parent(graph)
            copier.target.finish(copier.copy_body(graph, self._nodes_before.get(graph)), graph.ports)
            copier.copy_defaults(graph, copier.target)
        self._unfilled.clear()


class Specialisation(Clone):
    """What `specialise` returns."""

    def __init__(self, source: Graph, bindings: Mapping[Parameter, Type | Constant]) -> None:
        super().__init__(source, "alone")
        require_kind(bindings, Mapping[Parameter, Type | Constant | None], "specialise")
        if any(parameter.graph is not source for parameter in bindings):
            raise EditError(f'only parameters of "{source.name}" can be bound in its copy')
        self._copier = BodyCopier(Graph(source.name, source.parent), self._values)
        self._take_over(self._copier)
        self._copier.bind_signature(source, bindings)
        self._changed = {old for old in bindings if may_differ(old, self._values[old])}
        kept = [parameter for parameter in source.parameters if not isinstance(bindings.get(parameter), Constant)]
        defaults = [parameter.default for parameter in kept if parameter.default]
        self._copier.copy_needed(source, source.outputs + defaults, source.result.after)
        self.graph.finish(self._copier.copy_body(source, ()), source.ports)
        self._fill()
        self._copier.copy_defaults(source, self.graph)
        self._fill()
        self._retype(
            [user for parameter in source.parameters if parameter in self._changed for user in parameter.users]
        )

    def copy_late(self, node: Node) -> Node:
        """Copy a node that the outputs do not need, with whatever it needs, and return the copy."""
        if not self.source.holds(node):
            raise EditError(f'{node.describe()} is not a node of "{self.source.name}"')
        copied = self._copier.copy_needed(self.source, (), [node])
        self._fill()
        self._retype(copied if self._changed else [])
        return self.lookup(node)

    def _retype(self, originals: Sequence[Node]) -> None:
        """The copies have the types of their originals, which the bindings may contradict."""
        earlier = {copy: Earlier(node.op, node.inputs) for node in originals if (copy := self._copy_of(node))}
        with unrecorded():
            Retyping(Edit(), None).after_change_of(earlier)


def clone_with_map(graph: Graph | Sequence[Graph], *, graphs: GraphChoice = "nested", constants: bool = False) -> Clone:
    """As `clone`, but keep the map from old to new."""
    copy = Clone(graph, graphs, constants=constants)
    # Outermost first, as a graph is filled after those whose values it captures.
    for source in sorted(dict.fromkeys(copy._sources), key=lambda source: len(list(analyses.ancestors(source)))):
        if source not in copy._copiers:
            copy._start(source)
            copy._fill()
    copy.graph = copy.lookup(copy.source)
    return copy


@overload
def clone(source: Program, *, constants: bool = False) -> Program: ...
@overload
def clone(source: Graph, *, graphs: GraphChoice = "nested", constants: bool = False) -> Graph: ...
@overload
def clone(source: Sequence[Graph], *, graphs: GraphChoice = "nested", constants: bool = False) -> list[Graph]: ...
def clone(
    source: Program | Graph | Sequence[Graph], *, graphs: GraphChoice = "nested", constants: bool = False
) -> Program | Graph | list[Graph]:
    """Copy a program, a graph or several. References to a copied graph point to its copy; other values are shared.

    `graphs` says what is copied with a graph: the graphs "nested" in it, every graph "used" by it, or the graph
    "alone" but for closures over its own values. `constants` makes new `Constant`s for the same tensors.
    """
    if not isinstance(source, Program):
        copy = clone_with_map(source, graphs=graphs, constants=constants)
        return copy.graph if isinstance(source, Graph) else copy.graphs
    require_choice(graphs, GraphChoice, "choice of graphs")
    main = clone_with_map(source.main, graphs="used", constants=constants).graph
    return dataclasses.replace(source, main=main, opsets=dict(source.opsets))


def inline(graph: Graph, into: Graph, arguments: Sequence[Value], *, scope: str = "") -> list[Value]:
    """Copy a graph's body into another, with arguments for its parameters, and return its outputs there."""
    require_kind([graph, into], Sequence[Graph], "inline")
    require_kind(arguments, Sequence[Value], "inline")
    require_kind(scope, str, "the scope of inline")
    with Edit() as edit:
        start = into.node_count
        edit._assign(into.result, "after", into.result.after)  # So that control edges to the result are undone too.
        outputs = append_body(graph, into, arguments, scope)
        edit._adopt(into.added_since(start))
    return outputs


def append_body(graph: Graph, into: Graph, arguments: Sequence[Value], scope: str = "") -> list[Value]:
    """As `inline`, for a graph that is being built: unchecked, and at its end."""
    copy = Clone(graph, "nested")
    if graph in analyses.ancestors(into):  # As when one step of a recursion is unrolled.
        copy._nodes_before[into] = into.nodes
    copier = BodyCopier(into, copy._values, scope)
    copy._take_over(copier)
    outputs = copier.copy_applied(graph, arguments)
    copy._fill()
    return outputs


def specialise(graph: Graph, bindings: Mapping[Parameter, Type | Constant] | None = None) -> Specialisation:
    """Copy one graph alone, with types or constants bound to parameters, and only the nodes that its outputs need.

    A parameter bound to a constant leaves the signature. A recursive call still goes to the original, since the
    bindings need not hold for its arguments.
    """
    return Specialisation(graph, {} if bindings is None else bindings)


def transformable(graph: Graph) -> Graph:
    """Copy a graph and those nested in it without their types, ready to be typed anew."""
    copy = clone(graph)
    for nested in analyses.scope(copy):
        for value in (*nested.parameters, *(value for node in nested.nodes for value in node.outputs)):
            value.type = None
        nested.ports = tuple(port._replace(type=None) for port in nested.ports)
    return copy
