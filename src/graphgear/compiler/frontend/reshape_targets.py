"""Making a Reshape whose target the file fixes follow the sizes that --override-shape changes."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, count
from operator import mul
from typing import Any

from graphgear.core.graph import Node, Value
from graphgear.core.types import TensorType, dims_of, show_dims
from graphgear.errors import ShapeError
from graphgear.operators.masks.size_nodes import SizeNodes
from graphgear.passes.specialiser.walk import Walk
from graphgear.sizes.arithmetic import floor_div, substitute
from graphgear.sizes.expressions import Atom, Expr, Size, product, symbols_in

EXPORT_AGAIN = "Export the model again with that axis dynamic, or at the size that you need."

_Situation = tuple[tuple[int, ...], int, tuple[int, ...]]
"""A source's shape, the axis that holds the batch, and the target, all at the file's sizes."""


class TargetFollower:
    """A handler of Reshape. Where the batch could go to several axes, `choices` says to which, by default the first."""

    def __init__(self, originals: Mapping[Atom, int], batch: Atom | None, choices: Mapping[_Situation, int]) -> None:
        self.options: dict[_Situation, int] = {}
        """How many axes there were to choose from, in the order in which the choices were met."""
        self._originals = originals
        self._batch = batch
        self._choices = choices
        # The model's other free sizes get examples that divide nothing by chance.
        self._examples: dict[Atom, int] = dict(originals)
        self._primes = (n for n in count(1009) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))

    def __call__(self, walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        source: Any = dims_of(inputs[0].type)
        asked: Any = inputs[1].type.elements if isinstance(inputs[1].type, TensorType) else None
        if not source or not asked or None in asked or not self._changes(source) or self._changes(asked):
            return None
        before = tuple(map(self._example, source))
        target = [self._unchanged(source[axis]) if size == 0 else size for axis, size in enumerate(asked)]
        if -1 in target and (rest := product(size for size in target if size != -1)) != 0:
            target[target.index(-1)] = floor_div(self._unchanged(product(source)), rest)
        after = tuple(map(self._example, target))
        if math.prod(before) != math.prod(after) or 0 in before:
            return None
        try:
            self._follow_others(source, before, target, after, asked)
            self._follow_batch(source, before, target, after, asked)
            shape = self._as_nodes(walk, node, target)
        except LookupError:
            raise ShapeError(
                f"the sizes do not show how to reshape {show_dims(source)}, which the model makes {list(after)}",
                node=walk.label(node).describe(node.op.name),
                fix=EXPORT_AGAIN,
            ) from None
        return walk.out.apply(node.op, [inputs[0], shape], walk.label(node), node.outputs)

    def _follow_others(
        self, source: Sequence[Size], before: Sequence[int], target: list[Size], after: Sequence[int], asked: Any
    ) -> None:
        """No analysis can tell which of several axes was meant, so a change must have only one axis to go to."""
        same_batch = {self._batch: self._originals[self._batch]} if self._batch else {}
        for ours, theirs in _groups(before, after):
            total = substitute(product(source[axis] for axis in ours), same_batch)
            if self._changes([total]):
                takers = [axis for axis in theirs if asked[axis] == -1] or [axis for axis in theirs if after[axis] > 1]
                if len(takers) != 1:
                    raise LookupError
                target[takers[0]] = floor_div(total, product(target[axis] for axis in theirs if axis != takers[0]))

    def _follow_batch(
        self, source: Sequence[Size], before: tuple[int, ...], target: list[Size], after: tuple[int, ...], asked: Any
    ) -> None:
        holders = [axis for axis, size in enumerate(source) if self._batch in symbols_in(size)]
        if self._batch is None or not holders:
            return
        rows, (holder,) = self._originals[self._batch], holders[:1]
        ours, theirs = _strides(before), _strides(after)
        touching = [
            axis
            for axis, size in enumerate(after)
            if theirs[axis] <= ours[holder + 1] and ours[holder] <= theirs[axis + 1] and size % rows == 0
        ]
        # Likeliest is an axis of the batch's own size, then the -1, then the axis that starts where the batch does.
        touching.sort(key=lambda axis: (after[axis] != rows, asked[axis] != -1, theirs[axis] < ours[holder]))
        if len(holders) > 1:
            raise LookupError
        situation = (before, holder, after)
        self.options[situation] = len(touching)
        chosen = touching[self._choices.get(situation, 0)]
        growth = floor_div(source[holder] * rows, substitute(source[holder], {self._batch: rows}))
        target[chosen] = floor_div(target[chosen] * growth, rows)

    def _as_nodes(self, walk: Walk, node: Node, target: list[Size]) -> Value:
        out, main = walk.at(node, "override_shape"), walk.state.main
        assert main is not None
        places = {
            size.atom: (parameter, axis)
            for parameter in main.parameters
            if isinstance(parameter.type, TensorType)
            for axis, size in enumerate(parameter.type.dims or ())
            if isinstance(size, Expr)
        }
        moving = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
        if len(moving) <= 1:
            return out.constant([size if isinstance(size, int) else -1 for size in target])

        def read(atom: Atom) -> Value:
            parameter, axis = places[atom]
            size: Value = out.Gather(out.Shape(parameter), axis)
            return size

        return SizeNodes(out, out.knowledge.opset, read).vector(target)

    def _changes(self, sizes: Sequence[Size]) -> bool:
        return any(atom in self._originals for size in sizes for atom in symbols_in(size))

    def _unchanged(self, size: Size) -> Size:
        return substitute(size, self._originals)

    def _example(self, size: Size) -> int:
        for atom in sorted(symbols_in(size) - self._examples.keys(), key=lambda atom: atom.text):
            self._examples[atom] = min(max(next(self._primes), atom.low), atom.high)
        number = substitute(size, self._examples)
        assert isinstance(number, int)
        return number


def _strides(shape: Sequence[int]) -> list[int]:
    """For each axis the product of the sizes before it, and at the end that of all."""
    return list(accumulate(shape, mul, initial=1))


def _groups(before: Sequence[int], after: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes. A 1 goes with the run after it."""
    ours, theirs = _strides(before), _strides(after)
    starts = sorted(set(ours) & set(theirs))[:-1] or [1]
    ends = [*starts[1:], math.inf]
    return [
        tuple([axis for axis, stride in enumerate(strides[:-1]) if start <= stride < end] for strides in (ours, theirs))  # type: ignore[misc]
        for start, end in zip(starts, ends)
    ]
