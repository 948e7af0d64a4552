"""What a GroupQueryAttention makes of its lengths: where the new rows go, and which keys each query sees."""

import math
from enum import IntEnum

from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.operators.call import OpCall
from graphgear.operators.masks.buffers import Buffer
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
        """The length of the cache that it gives."""
        self.window: int = call.attrs.get("local_window_size", -1)
        self._is_later = one_if_unequal(total, self.length)
        """0 for a first prompt, which overwrites the cache and may have fewer keys than queries."""
        self.key_counts = self._key_counts()
        self.old_rows = self._old_rows()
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
        positions = m.reshape(self.positions, m.bounds(sizes))
        if call.has(Slot.POSITIONS):  # Of a first prompt's, only the very first is read.
            given = m.fitted(call.buffer(Slot.POSITIONS), sizes).value
            counted = b.Add(m.slice(m.slice(given, 0, 0, 1), 1, 0, 1), positions)
            positions = b.Where(m.number(self._is_later, TensorProto.BOOL), given, counted)
        return m.fill_all(Buffer(positions, sizes), 0).value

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

    def _old_rows(self) -> Value:
        """Lengths that the kernel would refuse make an index that is out of range, or padding would pass for keys."""
        call, m, b, past = self.call, self.m, self.m.b, past_length(self.call)
        rows = b.Mul(b.Sub(self.key_counts, m.number(self.length)), m.number(self._is_later))
        most = minimum(self.kept, call.dims(Slot.COSINES)[0]) if call.has(Slot.COSINES) else self.kept
        is_valid = b.And(self._is_between(self.key_counts, 1, most), self._is_between(rows, 0, past))
        choices = m.bound(past) + 1
        checked: Value = b.Gather(m.positions(choices), b.Where(is_valid, rows, choices))
        return checked

    def _is_between(self, numbers: Value, least: int, most: Size) -> Value:
        b = self.m.b
        is_between: Value = b.And(b.Less(least - 1, numbers), b.Less(numbers, self.m.number(most + 1)))
        return is_between
