"""The proof that a dimension may be tiled: each value reads only near its own place, or a reduction of the whole."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from graphgear.core.graph import Node, Value
from graphgear.operators.reach import ONE_POSITION, Reach, Stencil
from graphgear.operators.table import has_own_stream, operator_of
from graphgear.passes.masking.symbolic_program import symbols_of
from graphgear.passes.reach.rules import ReachRules, sizes_of
from graphgear.passes.reach.tracks import exact_quotient
from graphgear.passes.tiling.dataflow import Dataflow, read_by
from graphgear.passes.tiling.reductions import reduced_by
from graphgear.passes.tiling.scales import growth_of, least_surplus
from graphgear.sizes.expressions import Atom, Size, have_equal_products, product, symbols_in


class Obstacle(Exception):
    """Why a dimension cannot be tiled."""

    def __init__(self, node: Node | None, reason: str) -> None:
        super().__init__(f"{node.describe()} {reason}" if node else reason)


class Local(NamedTuple):
    """One axis of a value follows the dimension."""

    axis: int
    size: Size
    scale: Fraction
    """Its positions for each of the dimension's."""
    reads: list[tuple[Value, Stencil]]


class Exact(NamedTuple):
    """The positions of a value that a tile gets right: from `first` on, and below `scale * length + end`."""

    first: int
    end: Fraction


class Locality:
    def __init__(self, flow: Dataflow, rules: ReachRules, dimension: Atom) -> None:
        self.dimension = dimension
        self.local: dict[Value, Local] = {}
        self.reductions: set[Node] = set()
        self.dependent: set[Value] = set()
        """All values on which the dimension has any bearing."""
        self._obstacles: dict[Value, Obstacle] = {}
        self._flow, self._rules = flow, rules
        for parameter in flow.symbolic.program.main.parameters:
            self._visit(parameter)
        for node in flow.nodes:
            for value in node.outputs:
                self._visit(value)

    def require_local(self, value: Value) -> None:
        """Raise the first obstacle on the way to a value."""
        if value in self._obstacles:
            raise self._obstacles[value]

    def stride(self, values: list[Value]) -> int:
        """Tiles that start at multiples of it have all these values in phase."""
        sizes = {self.local[value].size for value in values if value in self.local}
        return math.lcm(*(growth.period for size in sizes if (growth := growth_of(size, self.dimension))))

    def shortest_tile(self, values: list[Value]) -> int:
        """Below it, the size of one of these values has not begun to grow evenly."""
        sizes = {self.local[value].size for value in values if value in self.local}
        return max([0, *(growth.settled_from for size in sizes if (growth := growth_of(size, self.dimension)))])

    def exact_parts(self, nodes: list[Node]) -> dict[Value, Exact]:
        """For a tile in the middle of a request that runs these nodes. What they do not make is exact throughout."""
        found: dict[Value, Exact] = {}
        for value in (value for node in nodes for value in node.outputs if value in self.local):
            first, end = self._part(found, value)
            for operand, (stride, reads_from, reads_to) in self.local[value].reads:
                given = self._part(found, operand)
                first = max(first, (given.first - 1 - reads_from) // stride + 1)
                end = min(end, (given.end - reads_to) / stride)
            found[value] = Exact(first, end)
        return found

    def overlap(self, parts: Mapping[Value, Exact], results: list[Value]) -> tuple[int, int]:
        """How much of a tile is lost before and after what it gets right of these results, in the dimension's units."""
        before = after = 0
        for value in results:
            if value in self.local:
                (first, end), scale = self._part(parts, value), self.local[value].scale
                before, after = max(before, math.ceil(first / scale)), max(after, math.ceil(-end / scale))
        return before, after

    def _part(self, parts: Mapping[Value, Exact], value: Value) -> Exact:
        return parts.get(value) or Exact(0, least_surplus(self.local[value].size, self.dimension))

    def _visit(self, value: Value) -> None:
        try:
            local = self._follow(value)
        except Obstacle as obstacle:
            self._obstacles[value] = obstacle
            self.dependent.add(value)
        else:
            if local is not None:
                self.local[value] = local
                self.dependent.add(value)

    def _follow(self, value: Value) -> Local | None:
        node, flow = value.producer, self._flow
        if flow.is_formula(value):
            if self.dimension in symbols_of(value.type):
                raise Obstacle(node, "uses the size as a number")
            return None
        if node is None:
            return self._axis_of(value)
        if node.kind == "Range" and (local := self._axis_of(value)):  # Its limit only sets its size.
            self._require_plain(node, [node.inputs[0], node.inputs[2]])
            return local
        operands = self._checked_operands(node, value)
        if not self.dependent.isdisjoint(operands):
            self.dependent.add(value)
        local, followed = self._axis_of(value), [operand for operand in operands if operand in self.local]
        if local is None and not followed:
            return None
        if has_own_stream(node.op):
            raise Obstacle(node, "has a seed, which fixes its numbers for the whole request")
        if local is None:
            if len(followed) > 1 or self.local[followed[0]].axis not in reduced_by(node, self._rules.opset):
                raise Obstacle(node, "reads all positions of the axis at once")
            self.reductions.add(node)
            return None
        return local._replace(reads=self._reads(node, value, local))

    def _checked_operands(self, node: Node, result: Value) -> list[Value]:
        """The size may be an operand only where it sets no more than the size of the result."""
        only_sizes = operator_of(node.op).sets_only_sizes if sizes_of(result) is not None else ()
        operands = []
        for slot, operand in enumerate(map(self._flow.resolved, read_by(node))):
            if not self._flow.is_formula(operand):
                self.require_local(operand)
                operands.append(operand)
            elif operand in self.dependent and slot not in only_sizes:
                raise Obstacle(node, "uses the size as a number")
        return operands

    def _require_plain(self, node: Node, operands: list[Value]) -> None:
        if not self.dependent.isdisjoint(map(self._flow.resolved, operands)):
            raise Obstacle(node, "counts from a number that depends on the size")

    def _axis_of(self, value: Value) -> Local | None:
        sizes = sizes_of(value) or ()
        moving = [axis for axis, size in enumerate(sizes) if self.dimension in symbols_in(size)]
        if not moving:
            return None
        subject = "" if value.producer else f'the input "{value.name}" '
        if len(moving) > 1:
            raise Obstacle(value.producer, f"{subject}pairs each position with every other")
        size = sizes[moving[0]]
        growth = growth_of(size, self.dimension)
        if growth is None or growth.scale <= 0:
            raise Obstacle(value.producer, f"{subject}has the size {size}, which does not grow evenly with the axis")
        return Local(moving[0], size, growth.scale, [])

    def _reads(self, node: Node, result: Value, local: Local) -> list[tuple[Value, Stencil]]:
        operands = list(map(self._flow.resolved, node.inputs))
        followed = [(slot, self.local[value].axis) for slot, value in enumerate(operands) if value in self.local]
        reaches = None if node.op.bodies else (self._rules.of(node, node.outputs.index(result)) or {}).get(local.axis)
        if reaches is None and operator_of(node.op).keeps_bytes and [slot for slot, _ in followed] == [0]:
            reaches = _through_reshape(operands[0], followed[0][1], result, local.axis)
        if reaches is None and node.kind == "Concat" and len(followed) == 1:
            reaches = _through_concat(operands, followed[0][0], local.axis)
        if reaches is None or sorted(reach[:2] for reach in reaches) != followed:
            raise Obstacle(node, "is not known to read only near each position, and to treat all positions alike")
        reads = [(operands[reach.slot], reach.stencil or ONE_POSITION) for reach in reaches]
        if any(self.local[operand].scale != stencil.stride * local.scale for operand, stencil in reads):
            raise Obstacle(node, "gives a result that does not keep pace with its operand")
        return reads


def _through_concat(operands: list[Value], slot: int, axis: int) -> list[Reach] | None:
    """Parts of a fixed length at either end, such as a causal layer's context, are a border like a Pad's."""
    before = sum((sizes_of(operand) or ())[axis] for operand in operands[:slot])
    return [Reach(slot, axis, Stencil(1, -before, -before))] if isinstance(before, int) else None


def _through_reshape(operand: Value, old_axis: int, result: Value, axis: int) -> list[Reach] | None:
    """Where an axis takes in those that follow it, as in a pixel shuffle, or is cut into frames."""
    before, after = sizes_of(operand) or (), sizes_of(result) or ()
    old, new = product(before[old_axis + 1 :]), product(after[axis + 1 :])
    if not have_equal_products(before[:old_axis], after[:axis]):
        return None
    if isinstance(frame := exact_quotient(new, old), int) and frame:
        return [Reach(0, old_axis, Stencil(frame, 0, frame - 1))]
    if isinstance(run := exact_quotient(old, new), int) and run:
        return [Reach(0, old_axis, Stencil(Fraction(1, run), Fraction(1 - run, run), 0))]
    return None
