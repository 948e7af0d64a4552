"""Inner sizes: those that data decides. In the symbolic program each is one symbol, which masks treat as any other."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from onnx import TensorProto

from graphgear.base.limits import MAX_DEEP_FORMULA_LENGTH
from graphgear.core.analyses import ancestors
from graphgear.core.graph import ABSENT, Graph, Node
from graphgear.core.types import Dim, TensorType, Type
from graphgear.operators.call import AskOnnx, OpCall, fitting
from graphgear.operators.table import operator_of
from graphgear.passes.specialiser.symbols import Demand, Symbols
from graphgear.passes.specialiser.virtual import only_element
from graphgear.sizes.arithmetic import maximum, minimum, substitute
from graphgear.sizes.conditions import Comparison, Requirement, at_most
from graphgear.sizes.expressions import LARGEST_SIZE, Atom, Expr, Size, bounds, polynomial, symbol, symbols_in

InnerGears = Mapping[str | None, Sequence[int]]
"""By name, the ascending gears of an inner size. Those under None are for each size that has no bound of its own."""

_BEYOND_ANY_BUFFER = 1 << 30


class InnerSize(NamedTuple):
    node: Node
    """The first whose result has it."""
    formula: Size | None
    """In the elements of integer tensors. None if only running the node tells it."""
    limit: Size | None
    """Its bound of its own."""
    gears: tuple[int, ...]

    @property
    def is_bounded(self) -> bool:
        return self.limit is not None or bool(self.gears)


class InnerSymbols(Symbols):
    """After: each size of a node's result is a formula of the request's dimensions and of inner sizes alone."""

    def __init__(self, dimensions: Collection[Atom], gears: InnerGears, implied: Mapping[str, Size]) -> None:
        """`implied` has the limits that `implied_limits` found in an earlier walk."""
        super().__init__(MAX_DEEP_FORMULA_LENGTH)
        self.inner: dict[Atom, InnerSize] = {}
        """In the order in which they were met. Some belong to nodes that were dropped."""
        self._dimensions = set(dimensions)
        self._gears = gears
        self._implied = implied

    def of_results(self, node: Node, types: Sequence[Type]) -> Sequence[Type]:
        counts: list[Size] = []  # An operator that selects makes one selection for all its results.

        def settled(size: Dim, name: str, slot: int, axis: int) -> Size:
            if isinstance(size, int):
                return size
            formula = size if isinstance(size, Expr) and size.length <= MAX_DEEP_FORMULA_LENGTH else None
            if formula is not None and not all(self._is_visible(atom, node.graph) for atom in symbols_in(formula)):
                formula = None
            if formula is not None and (known := self._in_known_sizes(formula, node)) is not None:
                return known
            if formula is not None and not all(map(self._can_be_read, symbols_in(formula))):
                formula = None
            if formula is None and counts:
                return counts[0]
            made = self._new(f"{name}:{axis}", node, formula, self._limit(node, slot, axis, formula))
            if formula is None and operator_of(node.op).at_most and operator_of(node.op).sized_by_data:
                counts.append(made)
            return made

        results = list(types)
        for slot, (value, type_) in enumerate(zip(node.outputs, types)):
            if isinstance(type_, TensorType) and type_.dims is not None and type_.shape is None:
                name = value.name or node.label.source_name or node.op.name
                dims = tuple(settled(size, name, slot, axis) for axis, size in enumerate(type_.dims))
                results[slot] = type_._replace(dims=dims)
        return results

    def implied_limits(self, main: Graph) -> dict[str, Size]:
        """By name, a limit for each size that has no bound, but past which some node is certain to fail."""
        limits = {}
        for atom, each in self.inner.items():
            if not each.is_bounded and each.formula is not None and each.node.graph is main:
                asked = [requirement for requirement in self.requirements[main] if atom in requirement.symbols]
                sides = [side for one in asked for left, _, right in one.any_of for side in (left, right)]
                known = [maximum(side, 1) for side in sides if symbols_in(side) <= self._dimensions]
                found = [limit for limit in dict.fromkeys(known) if any(_fails_past(r, atom, limit) for r in asked)]
                if found:
                    limits[atom.text] = reduce(minimum, found)
        return limits

    def _is_visible(self, atom: Atom, graph: Graph) -> bool:
        return atom not in self.inner or self.inner[atom].node.graph in ancestors(graph)

    def _can_be_read(self, atom: Atom) -> bool:
        return self.inner[atom].is_bounded if atom in self.inner else atom not in self.unbounded

    def is_element(self, atom: Atom) -> bool:
        """Whether it is a symbol for an element of a tensor, and not for the size of an axis."""
        is_size = atom in self._dimensions or atom in self.inner or atom in self.unbounded
        return atom.kind == "symbol" and not is_size

    def _in_known_sizes(self, size: Expr, node: Node) -> Size | None:
        """So that Range(k) and ConstantOfShape(2 * k) are known to be as long as each other, and twice that."""
        if not any(map(self.is_element, symbols_in(size))):
            return size
        earlier = {atom: each for atom, each in self.inner.items() if self._is_visible(atom, node.graph)}
        for atom, each in earlier.items():
            if each.formula is not None and maximum(size, 0) == maximum(each.formula, 0):
                return _alone(atom)
        for atom, each in earlier.items():
            inside = _before_clamping(each.formula or 0)
            for element in symbols_in(inside) & symbols_in(size):
                rewritten = substitute(size, {element: _alone(atom) - (inside - _alone(element))})
                if self.is_element(element) and not any(map(self.is_element, symbols_in(rewritten))):
                    self._require_no_negative(inside, each.node, node.graph)
                    return rewritten
        return None

    def _require_no_negative(self, size: Size, node: Node, graph: Graph) -> None:
        demand = Demand(node.describe(), "a size that data decides is negative")
        self.requirements[graph].setdefault(Requirement((at_most(0, size),), demand.message), demand)

    def _new(self, hint: str, node: Node, formula: Size | None, limit: Size | None) -> Size:
        name = self._pool.fresh(hint)
        tensor = name.rpartition(":")[0]
        gears = self._gears.get(name) or self._gears.get(tensor) or (self._gears.get(None, ()) if limit is None else ())
        if limit is None and formula is not None and name in self._implied:
            # The nodes' own requirements are checked only on a size that is within its bound.
            limit, demand = (
                self._implied[name],
                Demand(node.describe(), f'the size "{name}" is more than later nodes take'),
            )
            self.requirements[node.graph].setdefault(Requirement((at_most(formula, limit),), demand.message), demand)
        high = min(LARGEST_SIZE if limit is None else bounds(limit)[1], *gears[-1:], LARGEST_SIZE)
        (atom,) = symbols_in(symbol(name, 0, max(high, 1)))
        self.inner[atom] = InnerSize(node, formula, limit, tuple(gears))
        return _alone(atom)

    def _limit(self, node: Node, slot: int, axis: int, formula: Size | None) -> Size | None:
        found = (formula, _operator_limit(node, slot, axis))
        limits = [limit for limit in found if limit is not None and self._is_a_bound(limit)]
        return reduce(minimum, limits) if limits else None

    def _is_a_bound(self, limit: Size) -> bool:
        """Whether it is small once the bounded sizes are. Then it does not rest on the range of an integer type."""
        bounded = self._dimensions | {atom for atom, each in self.inner.items() if each.is_bounded}
        small = {atom: max(atom.low, 1) for atom in symbols_in(limit) & bounded}
        return bounds(substitute(limit, small))[1] < _BEYOND_ANY_BUFFER


def _operator_limit(node: Node, slot: int, axis: int) -> Size | None:
    if node.kind == "If":
        arms: list[Any] = [body.outputs[slot].type for body in node.bodies if isinstance(body, Graph)]
        sizes: list[Any] = [type_.dims[axis] if getattr(type_, "dims", None) else None for type_ in arms]
        return None if None in sizes else reduce(maximum, sizes)
    if node.kind == "Loop":
        is_gathered = slot >= len(node.arguments) - 2 and axis == 0 and node.inputs[0] is not ABSENT
        return fitting(only_element(node.inputs[0]), TensorProto.INT64) if is_gathered else None
    rule = operator_of(node.op).at_most
    if rule is None or any(value is not ABSENT and getattr(value.type, "dims", None) is None for value in node.inputs):
        return None
    try:
        return rule(OpCall(node.op, node.inputs), axis)
    except AskOnnx:
        return None


def _fails_past(requirement: Requirement, atom: Atom, limit: Size) -> bool:
    past = {atom: limit + symbol("excess over a limit", 1)}
    return all(
        Comparison(substitute(left, past), relation, substitute(right, past)).never_holds
        for left, relation, right in requirement.any_of
    )


def _before_clamping(formula: Size) -> Size:
    """k, for max(k, 0) and for k itself."""
    atom = formula.atom if isinstance(formula, Expr) else None
    return atom.operands[0] if atom is not None and atom.kind == "max" and atom.operands[1] == 0 else formula


def _alone(atom: Atom) -> Size:
    return polynomial({(atom,): 1})
