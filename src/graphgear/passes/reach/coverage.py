"""Whether a program reads all of an axis at other sizes than the one that it was made for.

The walk goes from the outputs back to the inputs, and counts how many leading positions of each axis are read.
"""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.program import Program
from graphgear.operators.call import OpCall
from graphgear.operators.reach import ONE_POSITION, Stencil
from graphgear.operators.table import operator_of
from graphgear.passes.reach.rules import DeclaredAxes, ReachRules, sizes_of
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import LARGEST_SIZE, Atom, Size, symbols_in

_OLD, _NEW = 0, 1
"""The rows of each array here. It has a column for each case."""


class Unread(NamedTuple):
    size: int
    """A size of the dimension at which some positions are not shown to be read."""
    node: Node | None


def find_unread(
    program: Program, declared: DeclaredAxes, dimension: Atom, old: Mapping[Atom, Any], new: Mapping[Atom, Any]
) -> Unread | None:
    """`old` and `new` give each symbol an array with one value a case. Needs: the types hold expressions.

    As many positions may go unread at the end as do at the old sizes. A case with an empty tensor does not count.
    """
    values = {atom: np.stack([old[atom], new[atom]]) for atom in new}
    walk = _BackwardWalk(ReachRules(program.opsets.get("", 0), declared), dimension, values)
    walk.run(program.main)
    faults: list[tuple[Any, Node | None]] = list(walk.fixed_ends)
    for parameter in program.main.parameters:
        if not all(operator_of(node.op).reads_only_shape for node in parameter.users):
            for axis, length in walk.moving_axes(parameter).items():
                unread = length - walk.read.get(parameter, {}).get(axis, 0)
                faults.append((unread[_NEW] > unread[_OLD], None))
    for is_at_fault, node in faults:
        for case in np.flatnonzero(is_at_fault & walk.counts)[-1:]:
            culprits = [each for is_worse, each in reversed(walk.droppers) if is_worse[case]]
            return Unread(int(new[dimension][case]), node or next(iter(culprits), None))
    return None


class _BackwardWalk:
    def __init__(self, rules: ReachRules, dimension: Atom, values: Mapping[Atom, Any]) -> None:
        self._rules, self._dimension, self._values = rules, dimension, values
        self.read: dict[Value, dict[int, Any]] = {}
        """For each value that an output needs, the count on each axis that moves with the dimension."""
        self.counts = np.ones(values[dimension].shape[1], bool)
        """False for a case with an empty tensor."""
        self.droppers: list[tuple[Any, Node]] = []
        """Nodes, each with the cases in which it leaves more of an operand unread than it did."""
        self.fixed_ends: list[tuple[Any, Node]] = []
        """The same for a node that was made to read to the end of an axis, and now stops short of it.

        That is a fault even where other nodes read the rest, as before a closing pool.
        """

    def moving_axes(self, value: Value) -> dict[int, Any]:
        """Each with its length."""
        sizes = enumerate(sizes_of(value) or ())
        return {axis: self._length(size) for axis, size in sizes if self._dimension in symbols_in(size)}

    @may_nest_deeply
    def run(self, graph: Graph) -> None:
        for value in graph.outputs:
            self._note(value, self.moving_axes(value))
        for node in reversed(graph.nodes):
            if node.op.bodies:
                self._through_bodies(node)
            elif not operator_of(node.op).reads_only_shape:
                for result_slot, result in enumerate(node.outputs):
                    if result in self.read:
                        self._through_operator(node, result_slot)

    def _length(self, size: Size) -> Any:
        """One that data decides is taken to be as long as any."""
        length = evaluate(size, self._values) if symbols_in(size) <= self._values.keys() else LARGEST_SIZE
        return np.broadcast_to(length, self._values[self._dimension].shape)

    def _note(self, value: Value, counts: Mapping[int, Any]) -> None:
        known = self.read.setdefault(value, {})
        for axis, length in self.moving_axes(value).items():
            self.counts &= length[_NEW] > 0
            known[axis] = np.maximum(known.get(axis, 0), np.minimum(counts[axis], length))

    def _through_bodies(self, node: Node) -> None:
        """What is passed to a body counts as read. Its nodes are still held to their ends."""
        for value in node.inputs:
            if isinstance(value, Graph):
                self.run(value)
            else:
                self._note(value, self.moving_axes(value))

    def _through_operator(self, node: Node, result_slot: int) -> None:
        for slot, operand in enumerate(node.inputs):
            counts = {}
            for axis, length in self.moving_axes(operand).items():
                counts[axis], most = self._counts(node, result_slot, slot, axis, length)
                unread = np.maximum(length - most, 0)
                self.droppers.append((unread[_NEW] > unread[_OLD], node))
            self._note(operand, counts)

    def _counts(self, node: Node, result_slot: int, slot: int, axis: int, length: Any) -> tuple[Any, Any]:
        """How much of an operand's axis is shown to be read: for the outputs, and for all of the node's result."""
        result, reaches = node.outputs[result_slot], self._rules.of(node, result_slot)
        if reaches is None or self._loses_a_size(node, result):
            return 0, 0
        for result_axis, followed in reaches.items():
            for stencil in (reach.stencil or ONE_POSITION for reach in followed if reach[:2] == (slot, axis)):
                positions = self._length((sizes_of(result) or ())[result_axis])
                most = _covered(stencil, positions)
                # Less than a stride may be left over, unless one window was the whole.
                spare = np.where(positions[_OLD] == 1, 0, max(int(stencil.stride) - 1, 0))
                self._hold_to_the_end(node, length - most, spare)
                return _covered(stencil, self.read[result].get(result_axis, positions)), most
        picked = _picked(node, self._rules.opset) if slot == 0 else {}
        if axis not in picked:
            return length, length
        if (last := picked[axis]) is not None:
            self._hold_to_the_end(node, length - self._length(last + 1), 0)
        return 0, 0

    def _loses_a_size(self, node: Node, result: Value) -> bool:
        """Whether the result has a size without a formula. It would hide a later node that reads only a part."""
        known = self._values.keys() | {atom for value in node.inputs for atom in _symbols_of(value)}
        return not _symbols_of(result) <= known and not operator_of(node.op).sized_by_data

    def _hold_to_the_end(self, node: Node, unread: Any, spare: Any) -> None:
        self.fixed_ends.append(((unread[_OLD] <= 0) & (unread[_NEW] > spare), node))


def _covered(stencil: Stencil, positions: Any) -> Any:
    """How many leading positions of the operand lie under this many of the result."""
    stride, last = Fraction(stencil.stride), Fraction(stencil.last)
    numerator = (positions - 1) * stride.numerator * last.denominator + last.numerator * stride.denominator
    return np.where(positions > 0, numerator // (stride.denominator * last.denominator) + 1, 0)


def _symbols_of(value: Value) -> set[Atom]:
    return {atom for size in sizes_of(value) or () for atom in symbols_in(size)}


def _picked(node: Node, opset: int) -> Mapping[int, Size | None]:
    rule = operator_of(node.op).picks
    return {} if rule is None else rule(OpCall(node.op, node.inputs, may_assume=True, opset=opset))
