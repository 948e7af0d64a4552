"""Cutting a symbolic program where an inner size becomes known, so that what follows can have gears of its own."""

from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import dataclass, field
from typing import TypeAlias

from graphgear.core.analyses import free_variables, reachable_graphs
from graphgear.core.graph import Graph, Node, Parameter, Value
from graphgear.operators.table import operator_of
from graphgear.passes.masking.symbolic_program import Symbolic, symbols_of
from graphgear.sizes.expressions import Atom, symbols_in

Passed: TypeAlias = Value | Atom
"""What goes from one section to a later one: a buffer, or a real size as a scalar."""


@dataclass(eq=False)
class Cut:
    """The nodes of one section."""

    nodes: list[Node]
    outputs: list[int] = field(default_factory=list)
    """The slots of the program's outputs that it gives."""
    takes: dict[Passed, None] = field(default_factory=dict)
    gives: dict[Passed, None] = field(default_factory=dict)
    symbols: set[Atom] = field(default_factory=set)
    """All on which its shapes and masks depend."""
    finds: list[Atom] = field(default_factory=list)
    """The inner sizes whose gears are chosen after it."""


class Cutter:
    def __init__(self, symbolic: Symbolic, bounded: Collection[Atom], is_formula: Callable[[Value], bool]) -> None:
        self._symbolic = symbolic
        self._main = main = symbolic.program.main
        self._bounded = bounded
        self._is_formula = is_formula
        self._nodes = [node for node in main.nodes if not all(map(is_formula, node.outputs)) or not node.outputs]
        self._geared = [
            atom
            for atom, inner in symbolic.inner.items()
            if atom in bounded and len(inner.gears) > 1 and inner.node.graph is main
        ]
        self._cut_of: dict[Node | None, int] = {}

    def cut(self, reported: Iterable[Atom]) -> list[Cut]:
        """`reported` are the symbols whose values the gear gives besides its outputs."""
        if not self._geared:
            return [Cut(self._main.nodes, list(range(len(self._main.outputs))), gives=dict.fromkeys(reported))]
        symbols = {node: self._symbols_at(node) for node in self._nodes}
        cuts = [Cut(nodes) for nodes in self._groups(symbols)]
        self._cut_of = {node: index for index, cut in enumerate(cuts) for node in cut.nodes}
        for index, cut in enumerate(cuts):
            for node in cut.nodes:
                self._provide(cuts, index, self._operands(node), symbols[node])
        for slot, value in enumerate(self._main.outputs):
            index = len(cuts) - 1 if self._is_formula(value) else self._home(value)
            cuts[index].outputs.append(slot)
            self._provide(cuts, index, [value], symbols_of(value.type, with_elements=self._is_formula(value)))
        for atom in dict.fromkeys([*self._geared, *reported]):
            self._give(cuts, atom)
        for atom in self._geared:
            cuts[self._home(atom)].finds.append(atom)
        return cuts

    def _groups(self, symbols: dict[Node, set[Atom]]) -> list[list[Node]]:
        """A node runs as soon as the gears that it needs are chosen."""
        needs = {atom: position + 1 for position, atom in enumerate(self._geared)}
        levels: dict[Node | None, int] = {}
        groups: list[list[Node]] = [[] for _ in range(len(self._geared) + 1)]
        for node in self._nodes:
            # A node that measures a size runs before its gear is chosen, at the largest.
            sizes = [needs[atom] for atom in symbols[node] & needs.keys() if self._measurer(atom) is not node]
            sources = [self._source(atom) for atom in symbols[node]]
            earlier = [levels.get(value.producer, 0) for value in self._operands(node)]
            levels[node] = max([0, *sizes, *earlier, *(levels.get(source, 0) for source in sources)])
            groups[levels[node]].append(node)
        return [groups[0], *(part for group in groups[1:] for part in self._with_own_tail(group, symbols) if part)]

    def _with_own_tail(self, nodes: list[Node], symbols: dict[Node, set[Atom]]) -> list[list[Node]]:
        """What depends on no other size than the inner ones is set apart, so that all outer gears can share it."""
        others = {atom for atom in self._bounded if atom not in self._geared}
        head: set[Node | None] = set()
        for node in reversed(nodes):
            if node in head or not others.isdisjoint(symbols[node]):
                head.update(
                    [node], [value.producer for value in self._operands(node)], map(self._source, symbols[node])
                )
        tail = [node for node in nodes if node not in head]
        if not any(operator_of(node.op).multiply_adds for node in tail):
            return [nodes]
        return [[node for node in nodes if node in head], tail]

    def _provide(self, cuts: list[Cut], index: int, values: Iterable[Value], symbols: Set[Atom]) -> None:
        cut = cuts[index]
        for value in values:
            if value.graph is self._main and not self._is_formula(value) and self._home(value) < index:
                cut.takes[value] = None
                if not isinstance(value, Parameter):
                    cuts[self._home(value)].gives[value] = None
        for atom in sorted(symbols - cut.symbols, key=lambda atom: atom.text):
            cut.symbols.add(atom)
            if self._is_passed(atom) and self._home(atom) < index:
                cut.takes[atom] = None
                self._give(cuts, atom)
            elif atom in self._symbolic.inner:
                self._provide(cuts, index, [], symbols_in(self._symbolic.inner[atom].formula or 0))

    def _give(self, cuts: list[Cut], atom: Atom) -> None:
        cuts[self._home(atom)].gives[atom] = None
        self._provide(cuts, self._home(atom), [], {atom})

    def _is_passed(self, atom: Atom) -> bool:
        if atom in self._symbolic.elements:
            return self._symbolic.elements[atom][0].graph is self._main
        inner = self._symbolic.inner.get(atom)
        return inner is not None and atom in self._bounded and inner.node.graph is self._main

    def _home(self, passed: Passed) -> int:
        """The first cut that knows it."""
        if isinstance(passed, Value):
            return self._cut_of.get(passed.producer, 0)
        inner = self._symbolic.inner.get(passed)
        operands = symbols_in(inner.formula or 0) if inner else ()
        return max([self._cut_of.get(self._source(passed), 0), *map(self._home, operands)])

    def _source(self, atom: Atom) -> Node | None:
        """The node after which a symbol can be read."""
        return self._symbolic.elements[atom][0].producer if atom in self._symbolic.elements else self._measurer(atom)

    def _measurer(self, atom: Atom) -> Node | None:
        inner = self._symbolic.inner.get(atom)
        return inner.node if inner is not None and inner.formula is None else None

    def _operands(self, node: Node) -> list[Value]:
        captured = [
            value for body in node.bodies if isinstance(body, Graph) for value in free_variables(body, total=True)
        ]
        return [*node.arguments, *captured]

    def _symbols_at(self, outer: Node) -> set[Atom]:
        bodies = [graph for body in outer.bodies if isinstance(body, Graph) for graph in reachable_graphs(body)]
        found = {atom for body in bodies for each in self._symbolic.requirements.get(body, ()) for atom in each.symbols}
        found.update(*(symbols_of(value.type) for body in bodies for value in body.outputs))
        for node in [outer, *(node for body in bodies for node in body.nodes)]:
            for slot, value in enumerate(node.inputs):
                is_read = self._is_formula(value) or slot in operator_of(node.op).sizing
                found |= symbols_of(value.type, with_elements=is_read)
            found.update(*(symbols_of(value.type, with_elements=False) for value in node.outputs))
        return found
