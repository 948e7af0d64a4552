"""The steps from which mask rules are made: fill the padding, move elements by real sizes, and change a bound."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import FILL, REAL_MEAN
from graphgear.core.opsets import FIRST_OPSET_WITH_RANGE, FIRST_OPSET_WITH_SLICE_INPUTS
from graphgear.core.types import numpy_dtype
from graphgear.operators.call import Sizes, replaced
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.size_nodes import SizeNodes
from graphgear.sizes.arithmetic import clamp, maximum, minimum, remainder
from graphgear.sizes.conditions import Requirement, at_most, equal
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom, Expr, Size, symbol, symbols_in

_MAX_SINGLY_GATHERED = 4096


class Masks:
    """It writes with `b`, an `ir.Builder` that merges equal nodes, so that all layers share each mask and index."""

    def __init__(self, builder: Any, opset: int, domain: Domain, read: Callable[[Atom], Value]) -> None:
        self.b = builder
        self.opset = opset
        self.domain = domain
        self.used: set[Atom] = set()
        """The symbols whose real sizes were read since this was last emptied."""
        self.found: dict[Size, Value] = {}
        """Each size that a rule had to compute from the data, as a scalar of int64."""
        self._read = read
        self._masks: dict[tuple[Size, int, int], Value] = {}
        self._sizes = SizeNodes(builder, opset, read)

    # Sizes.

    def bound(self, size: Size) -> int:
        """The size of the axis that holds an axis of this real size."""
        if isinstance(size, int):
            return max(size, 0)
        if not isinstance(size, Expr) or not self.domain.covers(size):
            raise NoMaskRule("data decides one of its sizes")
        return max(self.domain.extremes(size)[1], 0)

    def bounds(self, sizes: Iterable[Size]) -> tuple[int, ...]:
        return tuple(map(self.bound, sizes))

    def padded_axes(self, buffer: Buffer, among: Iterable[int] | None = None) -> list[int]:
        shape, axes = buffer.shape, buffer.axes if among is None else among
        return [axis for axis in axes if self.domain.extremes(buffer.sizes[axis])[0] < shape[axis]]

    def require_exact(self, buffer: Buffer, axes: Iterable[int] | None = None) -> None:
        if padded := self.padded_axes(buffer, axes):
            raise NoMaskRule(f'its rule does not cover padding on axis {padded[0]} of "{buffer.value.name}"')

    def number(self, size: Size, dtype: int = TensorProto.INT64) -> Value:
        """A real size as a scalar."""
        number: Value = self.b.Cast(self._real(size), to=dtype)
        return number

    def numbers(self, sizes: Sequence[Size], shape: Sequence[int], dtype: int = TensorProto.INT64) -> Value:
        if not shape:
            return self.number(sizes[0], dtype)
        self._note(*sizes)
        numbers: Value = self.b.Cast(self.reshape(self._sizes.vector(sizes), shape), to=dtype)
        return numbers

    def computed(self, values: Value, formula: Callable[[Size], Size], low: int, high: int) -> Value:
        """A formula of real sizes, for each element of an int64 tensor whose elements lie between `low` and `high`."""
        element = symbol("element of a tensor", low, max(high, low + 1))
        size = formula(element)
        real = symbols_in(size) - symbols_in(element)
        self.used |= real
        nodes = SizeNodes(self.b, self.opset, lambda atom: self._read(atom) if atom in real else values)
        if symbols_in(element) <= symbols_in(size):
            return nodes.of(size)
        repeated: Value = self.b.Add(self.b.Mul(values, 0), nodes.of(size))
        return repeated

    def for_positions(self, count: int, formula: Callable[[Size], Size]) -> Value:
        return self.computed(self.positions(count), formula, 0, count - 1)

    def positions(self, count: int) -> Value:
        has_range = self.opset >= FIRST_OPSET_WITH_RANGE
        positions: Value = self.b.Range(0, count, 1) if has_range else self.b.value(np.arange(count, dtype=np.int64))
        return positions

    # Static steps.

    def constant(self, number: Any, dtype: int) -> Value:
        """An infinity stands for the type's extreme, if it has none."""
        target = numpy_dtype(dtype)
        if target.kind in "biu" and math.isinf(number):
            low, high = (0, 1) if target.kind == "b" else (np.iinfo(target).min, np.iinfo(target).max)
            number = low if number < 0 else high
        made: Value = self.b.value(np.array(str(number) if target.hasobject else number, target))
        return made

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if 0 in shape:  # In a Reshape, a 0 would copy a size.
            made: Value = self.b.value(np.empty(shape, numpy_dtype(Buffer(value, ()).dtype)))
        else:
            made = self.b.Reshape(value, np.array(shape, np.int64))
        return made

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape(vector, [*Buffer(vector, ()).shape, *[1] * (rank - axis - 1)])

    def slice(self, value: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        if self.opset >= FIRST_OPSET_WITH_SLICE_INPUTS:
            made: Value = self.b.Slice(value, [start], [stop], [axis], [step])
        elif step == 1:
            made = self.b.Slice(value, starts=[start], ends=[stop], axes=[axis])
        else:
            made = self.b.Gather(value, np.arange(start, stop, step, dtype=np.int64), axis=axis)
        return made

    def reduce(self, kind: str, value: Value, axes: Sequence[int]) -> Value:
        return reduced(self.b, self.opset, kind, value, axes)

    def block(self, buffer: Buffer, axis: int, length: int, filler: float | Value) -> Value:
        """A tensor of one value, to be joined to a buffer on an axis."""
        value = filler if isinstance(filler, Value) else self.constant(filler, buffer.dtype)
        made: Value = self.b.Expand(value, np.array(replaced(buffer.shape, axis, length), np.int64))
        return made

    def resized(self, buffer: Buffer, axis: int, length: int, filler: float | Value | None = None) -> Buffer:
        """The same real elements under another bound."""
        old = buffer.shape[axis]
        if length <= old:
            return buffer if length == old else buffer._replace(value=self.slice(buffer.value, axis, 0, length))
        filler = buffer.holds.get(axis, 0.0) if filler is None else filler
        longer = self.b.Concat(buffer.value, self.block(buffer, axis, length - old, filler), axis=axis)
        return Buffer(longer, buffer.sizes, _only(buffer, filler))

    def fitted(self, buffer: Buffer, sizes: Sizes) -> Buffer:
        """A buffer of these real sizes at their own bounds. It must hold that many real elements."""
        shape = self.bounds(sizes)
        if buffer.sizes != sizes:
            kept = [axis for axis, size in enumerate(buffer.sizes) if size == sizes[axis]]
            buffer = buffer.holding_only(kept)._replace(sizes=sizes)
        if buffer.shape != shape:
            for axis, length in enumerate(shape):
                buffer = self.resized(buffer, axis, length)
        return buffer

    # Steps that read real sizes.

    def inside(self, buffer: Buffer, axes: Iterable[int]) -> Value:
        """A mask that is true where an element is real on all these axes. It broadcasts against the buffer."""
        masks = []
        for axis in axes:
            size, length, later_axes = buffer.sizes[axis], buffer.shape[axis], len(buffer.sizes) - axis - 1
            self._note(size)
            if (size, length, later_axes) not in self._masks:
                is_real = self.b.Less(self.positions(length), self._real(size))
                self._masks[size, length, later_axes] = self.along(is_real, axis, len(buffer.sizes))
            masks.append(self._masks[size, length, later_axes])
        return reduce(self.b.And, masks)

    def fill_all(self, buffer: Buffer, filler: float | Value) -> Buffer:
        """Put one value in all of the padding, as for a node that might fail on what is there."""
        return self.fill(buffer, buffer.axes, filler)

    def fill(self, buffer: Buffer, axes: Iterable[int], filler: float | Value) -> Buffer:
        """Put one value in the padding of the axes along which a node combines elements."""
        needed = [axis for axis in self.padded_axes(buffer, axes) if buffer.holds.get(axis) != filler]
        if not needed:
            return buffer
        given = filler if isinstance(filler, Value) else self.constant(filler, buffer.dtype)
        value = self.b.op(FILL, buffer.value, self.b.Not(self.inside(buffer, needed)), given)
        holds = {} if isinstance(filler, Value) else dict.fromkeys(needed, filler)
        return Buffer(value, buffer.sizes, {**holds, **_only(buffer, filler)})

    def mean(self, buffer: Buffer, axes: Sequence[int]) -> Value:
        """The mean of the real elements along some axes, which stay with a size of 1. That of none is 0."""
        filled = self.fill(buffer, axes, 0).value
        sizes = [self.number(maximum(buffer.sizes[axis], 1)) for axis in axes]
        mean: Value = self.b.op(REAL_MEAN, filled, *sizes, axes=list(axes))
        return mean

    def checked(self, numbers: Buffer, most: Size, filler: int = 0) -> Value:
        """Fed lengths or row numbers. One that is not between 0 and `most` fails, as an index out of range.

        The node that reads them could only hold them against a bound, and would then answer from the padding.
        """
        b, choices = self.b, max(self.bound(most), filler) + 1
        given = b.Cast(numbers.value, to=TensorProto.INT64)
        is_outside = b.Or(b.Less(given, 0), b.Less(self.number(most), given))
        indices = self.fill_all(Buffer(b.Where(is_outside, choices, given), numbers.sizes), filler)
        same: Value = b.Cast(b.Gather(self.positions(choices), indices.value), to=numbers.dtype)
        return same

    def take(self, buffer: Buffer, axis: int, size: Size, source: Callable[[Size], Size], length: int = 0) -> Buffer:
        """A buffer whose element at each position of an axis is the old one at `source(position)`.

        The axis gets the real size `size`, under its own bound or under `length`.
        """
        buffer = self.resized(buffer, axis, max(buffer.shape[axis], 1))
        last = buffer.shape[axis] - 1
        indices = self.for_positions(length or self.bound(size), lambda position: clamp(source(position), 0, last))
        kept = buffer.holding_only([other for other in buffer.axes if other != axis])
        return kept._replace(value=self._gather(buffer, indices, axis), sizes=replaced(kept.sizes, axis, size))

    def shifted(self, buffer: Buffer, axis: int, before: Size, length: int, filler: float | Value) -> Buffer:
        """`length` elements of an axis: `before` fillers, the real elements, and fillers. A negative count cuts."""
        size, (least, most) = buffer.sizes[axis], self.domain.extremes(before)
        filled = self.fill(buffer, [axis], filler)
        if least == most >= 0:
            if most:
                moved = self.b.Concat(self.block(filled, axis, most, filler), filled.value, axis=axis)
                filled = Buffer(moved, filled.sizes, _only(filled, filler))
            result = self.resized(filled, axis, length, filler)
        else:
            spare = filled.shape[axis]
            filled = self.resized(filled, axis, spare + 1, filler)
            # The remainder sends each position before the start to the one filler that was just added.
            result = self.take(
                filled, axis, length, lambda at: remainder(clamp(at - before, -1, spare), spare + 1), length
            )
        return result._replace(sizes=replaced(buffer.sizes, axis, before + size))

    def broadcast(self, buffer: Buffer, sizes: Sizes) -> Buffer:
        """An operand, ready to be broadcast to a result of these sizes. A real size of 1 must repeat its element."""
        for axis, (own, wanted) in enumerate(zip(buffer.sizes, sizes[len(sizes) - len(buffer.sizes) :])):
            if own not in (1, wanted):
                if buffer.shape[axis] > 1 and self.domain.is_possible(equal(own, 1), at_most(2, wanted)):
                    buffer = self._repeated_if_single(buffer, axis, wanted)
                elif buffer.shape[axis] == 1:
                    kept = buffer.holding_only([other for other in buffer.axes if other != axis])
                    buffer = kept._replace(sizes=replaced(buffer.sizes, axis, 1))
                else:
                    buffer = self.fitted(buffer, replaced(buffer.sizes, axis, wanted))
        return buffer

    def _gather(self, buffer: Buffer, indices: Value, axis: int) -> Value:
        """A Gather on the last axis copies element by element. Transposed, a large one copies whole rows instead."""
        b, shape, (count,) = self.b, buffer.shape, Buffer(indices, ()).shape
        rows, is_last = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]) == 1
        if is_last and rows > 1 and rows * count > _MAX_SINGLY_GATHERED:
            columns = b.Transpose(self.reshape(buffer.value, [rows, shape[axis]]), perm=[1, 0])
            taken = b.Transpose(b.Gather(columns, indices, axis=0), perm=[1, 0])
            return self.reshape(taken, replaced(shape, axis, count))
        gathered: Value = b.Gather(buffer.value, indices, axis=axis)
        return gathered

    def _repeated_if_single(self, buffer: Buffer, axis: int, wanted: Size) -> Buffer:
        own, length = buffer.sizes[axis], buffer.shape[axis]
        if_single = self.domain.under(Requirement((equal(own, 1),), ""))
        reach = length if if_single.is_empty else if_single.extremes(wanted)[1]
        if axis < len(buffer.sizes) - 1 or length != self.bound(wanted) or 2 * reach > length:
            return self.take(buffer, axis, wanted, lambda position: minimum(position, own - 1))
        # A Gather on the last axis copies element by element, so it gets only those that can be repetitions.
        head = self.resized(buffer, axis, reach)
        head = self.take(head, axis, wanted, lambda position: minimum(position, own - 1), reach)
        return head._replace(value=self.b.Concat(head.value, self.slice(buffer.value, axis, reach, length), axis=axis))

    def _real(self, size: Size) -> Value:
        self._note(size)
        return self._sizes.of(size)

    def _note(self, *sizes: Size) -> None:
        self.bounds(sizes)
        self.used.update(*map(symbols_in, sizes))


def reduced(b: Any, opset: int, kind: str, value: Value, axes: Sequence[int]) -> Value:
    """A reduction that keeps its axes, as the opset spells it."""
    first_opset_with_input = 13 if kind == "ReduceSum" else 18
    if opset >= first_opset_with_input:
        result: Value = b.op(kind, value, np.array(axes, np.int64))
    else:
        result = b.op(kind, value, axes=list(axes))
    return result


def _only(buffer: Buffer, filler: float | Value) -> Mapping[int, float]:
    return {axis: number for axis, number in buffer.holds.items() if number == filler}
