"""The walk that follows one dimension of the inputs through a symbolic program."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.op import FAIL
from graphgear.core.opsets import FIRST_OPSET_WITH_PLAIN_SCAN
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.operators.bodies import scan_layout
from graphgear.operators.call import Sizes
from graphgear.operators.reach import Reach
from graphgear.operators.table import has_own_stream, operator_of
from graphgear.passes.reach.rules import DeclaredAxes, ReachRules, sizes_of
from graphgear.passes.reach.tracks import Dependence, Everything, Track, exact_quotient, merged, reshaped, under_stencil
from graphgear.sizes.expressions import Atom, polynomial, symbols_in


def trace_dimension(program: Program, declared: DeclaredAxes, dimension: Atom) -> list[Dependence]:
    """How each output depends on the positions along the input axes whose size is this symbol.

    Needs: the types hold expressions, as `Specialiser.run_symbolically` leaves them.
    The result holds for the sizes that meet the program's requirements.
    """
    return _Tracer(ReachRules(program.opsets.get("", 0), declared), dimension).outputs_of(program.main)


def row_axis(output: Value, dependence: Dependence, dimension: Atom) -> int | None:
    """The axis of an output on which each position of the dimension gives one part, in order and by itself."""
    if not isinstance(dependence, Track) or dependence.stencil is not None:
        return None
    rows, sizes = polynomial({(dimension,): 1}), sizes_of(output) or ()
    return dependence.axis if dependence.cells == rows and sizes[dependence.axis] == dependence.run * rows else None


class _Tracer:
    def __init__(self, rules: ReachRules, dimension: Atom) -> None:
        self._rules = rules
        self._dimension = dimension
        self._size = polynomial({(dimension,): 1})
        self._found: dict[Value, Dependence] = {}
        self._origins: dict[Atom, Value] = {}
        """For each other symbol that is the size of an axis, the first value that has it."""

    def outputs_of(self, main: Graph) -> list[Dependence]:
        for parameter in main.parameters:
            sizes = sizes_of(parameter) or ()
            track = Track(sizes.index(self._size), self._size) if self._size in sizes else None
            self._record(parameter, track, None)
        return self._run(main)

    @may_nest_deeply
    def _run(self, graph: Graph) -> list[Dependence]:
        for node in graph.nodes:
            if node.op.bodies:
                results = self._of_control(node)
            else:
                results = [self._of_result(node, slot) for slot in range(len(node.outputs))]
            for value, dependence in zip(node.outputs, results):
                self._record(value, dependence, node)
        return [self._found.get(value) for value in graph.outputs]

    def _record(self, value: Value, dependence: Dependence, node: Node | None) -> None:
        """Whatever was found, the dimension may decide no size but that of a track's axis."""
        sizes = sizes_of(value) or ()
        if not isinstance(dependence, Everything):
            allowed = [] if dependence is None else [dependence.axis]
            if self._moving_axes(sizes) != allowed or any(map(self._is_spoilt, _symbols(sizes))):
                dependence = Everything(node)
        self._found[value] = dependence
        for atom in _symbols(sizes) - {self._dimension}:
            self._origins.setdefault(atom, value)

    # Sizes.

    def _moving_axes(self, sizes: Sizes) -> list[int]:
        return [axis for axis, size in enumerate(sizes) if self._dimension in symbols_in(size)]

    def _is_spoilt(self, atom: Atom) -> bool:
        """Whether it is a size that the dimension may decide in some unknown way."""
        return atom in self._origins and isinstance(self._found[self._origins[atom]], Everything)

    def _is_known(self, sizes: Any) -> bool:
        """Whether these are formulas of the dimension, and of sizes that do not depend on it."""
        if sizes is None or None in sizes:
            return False
        return all(atom in self._origins and not self._is_spoilt(atom) for atom in _symbols(sizes) - {self._dimension})

    # Operators.

    def _of_result(self, node: Node, slot: int) -> Dependence:
        result, operator = node.outputs[slot], operator_of(node.op)
        if self._is_known(elements := _elements(result)):
            return Everything(node) if self._dimension in _symbols(elements) else None
        sizes = sizes_of(result)
        moving = self._moving_axes(sizes or ())
        if node.kind == FAIL:  # Its results never exist.
            return self._uniform(sizes or (), moving[0]) if moving else None
        tracks: dict[int, Track] = {}
        for operand_slot, operand in enumerate(node.inputs):
            dependence = self._found.get(operand)
            if isinstance(dependence, Track):
                tracks[operand_slot] = dependence
            elif dependence is not None:
                is_formula = self._is_known(_elements(operand))
                if not (is_formula and operand_slot in operator.sets_only_sizes and self._is_known(sizes)):
                    return Everything(node) if is_formula else dependence
        track = self._followed(node, slot, moving[0], tracks) if moving else None
        if operator.is_random([value.type for value in node.inputs]):
            # Each position must draw for itself, and a seed would give each part of a request the same numbers.
            return Everything(node) if track is None or has_own_stream(node.op) else track._replace(is_uniform=False)
        return track or (Everything(node) if tracks else None)

    def _followed(self, node: Node, slot: int, axis: int, tracks: Mapping[int, Track]) -> Track | None:
        """The track of a result on this axis, given those of the operands that have one."""
        after, reaches = sizes_of(node.outputs[slot]) or (), (self._rules.of(node, slot) or {}).get(axis)
        if reaches is None:
            if operator_of(node.op).keeps_bytes and tracks.keys() == {0}:
                return reshaped(tracks[0], sizes_of(node.inputs[0]) or (), axis, after)
            return None
        # An operand without a track that is followed all the same, such as a table, tells the positions apart.
        if sorted(reach[:2] for reach in reaches) != [(each, track.axis) for each, track in tracks.items()]:
            return None
        whole: Track | None = None
        for reach in reaches:
            part = _carried_over(tracks[reach.slot], reach, sizes_of(node.inputs[reach.slot]) or (), axis, after)
            whole = part and merged(whole or part, part)
            if whole is None:
                return None
        return whole or self._uniform(after, axis)

    def _uniform(self, sizes: Sizes, axis: int) -> Track:
        run = exact_quotient(sizes[axis], self._size)
        return Track(axis, sizes[axis] if run is None else self._size, run or 1, is_uniform=True)

    # Control flow.

    def _of_control(self, node: Node) -> Sequence[Dependence]:
        given = [self._found.get(value) for value in node.arguments]
        bodies = [body for body in node.bodies if isinstance(body, Graph)]
        results: Sequence[Dependence] | None = None
        if node.kind == "If" and given == [None]:
            results = [_either(one, other, node) for one, other in zip(*map(self._run, bodies))]
        elif node.kind == "Loop" and given[:2] == [None, None]:
            results = self._of_loop(node, bodies[0], given[2:])
        elif node.kind == "Scan" and self._rules.opset >= FIRST_OPSET_WITH_PLAIN_SCAN:
            results = self._of_scan(node, bodies[0], given)
        return [Everything(node)] * len(node.outputs) if results is None else results

    def _of_loop(self, node: Node, body: Graph, initial: Sequence[Dependence]) -> list[Dependence] | None:
        carried = body.parameters[2:]
        goes_on, *results = self._settle(node, body, carried, initial, returned_first=1)
        if goes_on is not None:
            return None
        items = [_with_new_axis(item, 0) for item in results[len(carried) :]]
        return [*map(self._found.get, carried), *items]

    def _of_scan(self, node: Node, body: Graph, given: Sequence[Dependence]) -> list[Dependence] | None:
        layout = scan_layout(node)
        count = layout.states
        for slot, (axis, _) in enumerate(layout.inputs, count):
            track = given[slot]
            if isinstance(track, Track):
                axis %= len(sizes_of(node.inputs[slot]) or ())
                track = None if track.axis == axis else track._replace(axis=track.axis - (axis < track.axis))
            if given[slot] is not None and not isinstance(track, Track):
                return None  # The dimension may decide the number of trips.
            self._record(body.parameters[slot], track, node)
        results = self._settle(node, body, body.parameters[:count], given[:count])
        items = [
            _with_new_axis(item, axis % len(sizes)) if (sizes := sizes_of(value)) else Everything(node)
            for item, (axis, _), value in zip(results[count:], layout.outputs, node.outputs[count:])
        ]
        return [*map(self._found.get, body.parameters[:count]), *items]

    def _settle(
        self, node: Node, body: Graph, carried: Sequence[Value], initial: Sequence[Dependence], returned_first: int = 0
    ) -> list[Dependence]:
        """Widen what a body carries until a trip no longer changes it. Return the body's results."""
        for parameter, dependence in zip(carried, initial):
            # Going on from an earlier visit keeps nested loops from taking exponential time.
            self._record(parameter, _either(self._found.get(parameter, dependence), dependence, node), node)
        while True:
            before, results = [self._found[parameter] for parameter in carried], self._run(body)
            for parameter, old, new in zip(carried, before, results[returned_first:]):
                wider = _either(old, new, node)
                keeps_growing = isinstance(wider, Track) and wider != old and wider.stencil is not None
                self._record(parameter, Everything(node) if keeps_growing else wider, node)
            if before == [self._found[parameter] for parameter in carried]:
                return results


def _carried_over(track: Track, reach: Reach, before: Sizes, axis: int, after: Sizes) -> Track | None:
    if reach.stencil is not None:
        return under_stencil(track._replace(axis=axis), reach.stencil, before[reach.axis], after[axis])
    return track._replace(axis=axis) if before[reach.axis] == after[axis] else None


def _either(one: Dependence, other: Dependence, node: Node) -> Dependence:
    """That of a value which may be one or the other."""
    if one == other or isinstance(one, Everything):
        return one
    if isinstance(other, Everything):
        return other
    return (one and other and merged(one, other)) or Everything(node)


def _with_new_axis(item: Dependence, axis: int) -> Dependence:
    return item._replace(axis=item.axis + (axis <= item.axis)) if isinstance(item, Track) else item


def _elements(value: Value) -> Any:
    return value.type.elements if isinstance(value.type, TensorType) else None


def _symbols(sizes: Sizes) -> set[Atom]:
    return {atom for size in sizes for atom in symbols_in(size)}
