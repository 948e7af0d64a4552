"""What a GroupQueryAttention makes of its lengths: where the new rows go, and which keys each query sees."""

import math
from enum import IntEnum
from functools import reduce

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.operators.call import OpCall
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall
from graphgear.operators.masks.toolkit import Masks
from graphgear.sizes.arithmetic import floor_div, maximum, minimum, one_if_unequal
from graphgear.sizes.expressions import Size


class Slot(IntEnum):
    QUERY = 0
    KEY = 1
    VALUE = 2
    PAST_KEY = 3
    PAST_VALUE = 4
    LAST_KEYS = 5
    """For each row of the batch, the position of its last key."""
    TOTAL = 6
    COSINES = 7
    SINES = 8
    POSITIONS = 9
    BIAS = 10
    SINKS = 11


def head_width(call: OpCall) -> Size:
    """Without a key, the first operand has the heads of the query, key and value side by side."""
    heads, kv_heads = call.attrs["num_heads"], call.attrs["kv_num_heads"]
    return floor_div(call.dims()[2], heads if call.has(Slot.KEY) else heads + 2 * kv_heads)


def past_length(call: OpCall) -> Size:
    return call.dims(Slot.PAST_KEY)[2] if call.has(Slot.PAST_KEY) else 0


class GroupedStep:
    """The values are int64, with the axes of the scores: batch, head, query and key. All layers share them."""

    def __init__(self, call: MaskCall, m: Masks, total: Size) -> None:
        self.call = call
        self.m = m
        self.batch, self.length, _ = call.dims()
        self.total = total
        self.kept = maximum(total, past_length(call))
        """The length of the cache once the new rows are in it."""
        self.window: int = call.attrs.get("local_window_size", -1)
        self._is_later = self._one_if_later()
        """0 for a first prompt, which overwrites the cache and may have fewer keys than queries."""
        self.key_counts, self.old_rows = self._rows(self._key_counts())
        """How many rows of the cache stay."""
        self.positions: Value = m.b.Add(self.old_rows, m.along(m.positions(m.bound(self.length)), 2, 4))
        """Those of the queries in the cache."""

    def bias(self, keys: int) -> Value:
        """What to add to the scores of this many keys. A query that is blind gets zeros, to spare it a NaN."""
        call, m, b = self.call, self.m, self.m.b
        at, zero = m.positions(keys), m.constant(0, call.dtype())
        seen, own, hidden = b.Less(at, self.key_counts), zero, m.constant(-math.inf, call.dtype())
        if call.attrs.get("causal", 1):
            seen = b.And(seen, b.Not(b.Less(self.positions, at)))
        if self.window > 0:
            seen = b.And(seen, b.Less(b.Sub(self.positions, self.window), at))
            hidden = b.Where(self._blind(), zero, hidden)
        if call.has(Slot.BIAS):
            scores = (self.batch, call.attrs["num_heads"], self.length, self.total)
            own = m.resized(m.broadcast(call.buffer(Slot.BIAS), scores), 3, keys).value
        bias: Value = b.Where(seen, own, hidden)
        return bias

    def zero_where_blind(self, attended: Value) -> Value:
        """`attended` has the heads joined."""
        m, b = self.m, self.m.b
        if self.window <= 0 or self.length == 1:
            return attended
        sees = m.reshape(b.Not(self._blind()), m.bounds((self.batch, self.length, 1)))
        zeroed: Value = b.Where(sees, attended, m.constant(0, self.call.dtype()))
        return zeroed

    def rotary_positions(self) -> Value:
        """By batch and query, with 0 in the padding."""
        call, m, b, sizes = self.call, self.m, self.m.b, (self.batch, self.length)
        positions = m.reshape(self._positions_in_text(), m.bounds(sizes))
        if call.has(Slot.POSITIONS):  # Of a first prompt's, only the very first is read.
            given = m.fitted(call.buffer(Slot.POSITIONS), sizes).value
            counted = b.Add(m.slice(m.slice(given, 0, 0, 1), 1, 0, 1), positions)
            positions = b.Where(b.Cast(self._is_later, to=TensorProto.BOOL), given, counted)
        return m.fill_all(Buffer(positions, sizes), 0).value

    def present(self, written: Value) -> Value:
        """The cache that it gives, from the old rows and the new."""
        return written

    def _one_if_later(self) -> Value:
        return self.m.number(one_if_unequal(self.total, self.length))

    def _positions_in_text(self) -> Value:
        return self.positions

    def _blind(self) -> Value:
        """True for a query whose window starts after the last key, as in the padding of a prompt.

        onnxruntime leaves such a result unspecified. Its usual kernel gives zeros.
        """
        blind: Value = self.m.b.Less(self.key_counts, self.m.b.Sub(self.positions, self.window - 2))
        return blind

    def _key_counts(self) -> Value:
        """A row in the padding of the batch has only its new keys, which is always valid."""
        m, b, given = self.m, self.m.b, self.call.buffer(Slot.LAST_KEYS)
        last = m.reshape(m.fitted(given, (self.batch, *given.sizes[1:])).value, [m.bound(self.batch)])
        counts = Buffer(b.Add(b.Cast(last, to=TensorProto.INT64), 1), (self.batch,))
        return m.along(m.fill_all(counts, m.number(self.length)).value, 0, 4)

    def _rows(self, key_counts: Value) -> tuple[Value, Value]:
        """Lengths that the kernel would refuse make an index that is out of range, or padding would pass for keys."""
        call, m, b, past = self.call, self.m, self.m.b, past_length(self.call)
        rows = b.Mul(b.Sub(key_counts, m.number(self.length)), self._is_later)
        most = minimum(self.kept, call.dims(Slot.COSINES)[0]) if call.has(Slot.COSINES) else self.kept
        is_valid = b.And(self._is_between(key_counts, 1, most), self._is_between(rows, 0, past))
        return key_counts, self._checked(rows, is_valid)

    def _checked(self, rows: Value, is_valid: Value) -> Value:
        m, choices = self.m, self.m.bound(past_length(self.call)) + 1
        checked: Value = m.b.Gather(m.positions(choices), m.b.Where(is_valid, rows, choices))
        return checked

    def _is_between(self, numbers: Value, least: int, most: Size) -> Value:
        b = self.m.b
        is_between: Value = b.And(b.Less(least - 1, numbers), b.Less(numbers, self.m.number(most + 1)))
        return is_between


class SlidingStep(GroupedStep):
    """For a cache that drops its oldest rows. The new rows join the old in a longer one, of which the end is kept."""

    def __init__(self, call: MaskCall, m: Masks) -> None:
        self._total = m.b.Cast(m.reshape(call.buffer(Slot.TOTAL).value, []), to=TensorProto.INT64)
        super().__init__(call, m, past_length(call) + call.dims()[1])

    def present(self, written: Value) -> Value:
        m, b = self.m, self.m.b
        batch, heads, rows, width = Buffer(written, ()).shape
        at, held = m.positions(m.bound(past_length(self.call))), self._held(self._tokens)
        source = b.Where(b.Less(at, held), b.Add(at, b.Sub(self.key_counts, held)), 0)
        starts = np.arange(batch * heads, dtype=np.int64).reshape(batch, heads, 1) * rows
        kept: Value = b.Gather(m.reshape(written, [-1, width]), b.Add(m.reshape(source, [batch, 1, -1]), starts))
        return kept

    def _one_if_later(self) -> Value:
        b = self.m.b
        is_later: Value = b.Cast(b.Not(b.Equal(self.m.number(self.length), self._total)), to=TensorProto.INT64)
        return is_later

    def _positions_in_text(self) -> Value:
        b = self.m.b
        earlier = b.Mul(b.Sub(self._tokens, self.m.number(self.length)), self._is_later)
        positions: Value = b.Add(b.Sub(self.positions, self.old_rows), earlier)
        return positions

    def _rows(self, key_counts: Value) -> tuple[Value, Value]:
        """The lengths that it is given count all tokens so far, and not the rows of the cache."""
        m, b, length = self.m, self.m.b, self.m.number(self.length)
        self._tokens = key_counts
        earlier = b.Sub(key_counts, length)
        is_a_batch_of_chunks = b.Less(1, b.Mul(self._is_later, m.number(minimum(self.batch, self.length))))
        faults = [b.Less(earlier, 0), b.Less(self._total, 1), is_a_batch_of_chunks]
        if self.call.has(Slot.COSINES):
            angles = m.number(self.call.dims(Slot.COSINES)[0])
            faults += [b.Less(angles, self._total), b.Less(angles, key_counts)]
        old_rows = self._checked(self._held(earlier), b.Not(reduce(b.Or, faults)))
        return b.Add(old_rows, length), old_rows

    def _held(self, tokens: Value) -> Value:
        """How many rows the cache has after so many tokens. When it overflows, it drops all but a window's."""
        b, capacity = self.m.b, self.m.bound(past_length(self.call))
        after_overflow = b.Add(b.Mod(b.Sub(tokens, self.window), capacity - self.window + 1), self.window)
        held: Value = b.Where(b.Less(capacity, tokens), after_overflow, tokens)
        return held


def step_of(call: MaskCall, m: Masks) -> GroupedStep:
    if call.attrs.get("sliding_window_cache"):
        return SlidingStep(call, m)
    (total,) = call.elements(Slot.TOTAL)
    if total is None:
        raise NoMaskRule("data decides its total length")
    return GroupedStep(call, m, total)
