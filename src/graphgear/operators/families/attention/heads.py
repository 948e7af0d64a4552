"""What the rules for attention share. A tensor "by head" has the axes batch, head, position and width."""

from collections.abc import Callable

from graphgear.core.graph import Value
from graphgear.operators.call import OpCall, Sizes, replaced
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.toolkit import Masks
from graphgear.sizes.arithmetic import floor_div, maximum, minimum, one_if_less, remainder
from graphgear.sizes.conditions import equal
from graphgear.sizes.expressions import Size, product

_SWAP_HEADS_AND_POSITIONS = [0, 2, 1, 3]


def by_head(dims: Sizes, heads: int) -> Sizes:
    """Whether or not the heads are joined in the last axis."""
    if len(dims) == 4:
        return dims
    batch, length, width = dims
    return batch, heads, length, floor_div(width, heads)


def attention_work(call: OpCall, result: Sizes, key_slot: int, past_slot: int) -> Size:
    """The multiply-adds of the scores and of the weighted values, as if both had the result's width."""
    keys = call.dims(key_slot if call.has(key_slot) else 0)
    past = call.dims(past_slot)[-2] if call.has(past_slot) else 0
    return 2 * product(result) * (past + keys[2 if len(keys) == 4 else 1])


def assume_shape(call: OpCall, slot: int, wanted: Sizes, what: str, *, broadcasts: int = 0) -> None:
    """If an operand is given, it has these sizes, or 1 on any of its first `broadcasts` axes."""
    if call.has(slot):
        for axis, (size, other) in enumerate(zip(call.dims(slot), wanted, strict=True)):
            choices = [equal(size, other), equal(size, 1)] if axis < broadcasts else [equal(size, other)]
            call.assume(*choices, otherwise=f"the {what} {{{slot}}} does not fit the other operands")


def asks_for(call: OpCall, result: int) -> bool:
    return result < call.op.results and result not in call.op.omitted


def split_heads(m: Masks, joined: Buffer, heads: int) -> Buffer:
    if len(joined.sizes) == 4:
        return joined
    sizes = by_head(joined.sizes, heads)
    width, room = sizes[3], m.bound(sizes[3])
    if m.padded_axes(joined, [2]):
        joined = m.take(joined, 2, heads * width, lambda at: _regrouped(at, room, width), heads * room)
    split = m.b.Transpose(m.reshape(joined.value, [*joined.shape[:2], heads, room]), perm=_SWAP_HEADS_AND_POSITIONS)
    return Buffer(split, sizes)


def join_heads(m: Masks, split: Buffer) -> Buffer:
    (batch, heads, length, width), shape = split.sizes, split.shape
    swapped = m.b.Transpose(split.value, perm=_SWAP_HEADS_AND_POSITIONS)
    joined = Buffer(m.reshape(swapped, [shape[0], shape[2], shape[1] * shape[3]]), (batch, length, heads * width))
    if not m.padded_axes(split, [3]):
        return joined
    return m.take(joined, 2, heads * width, lambda at: _regrouped(at, width, shape[3]))


def _regrouped(position: Size, width: Size, source_width: Size) -> Size:
    return floor_div(position, width) * source_width + remainder(position, width)


def appended(m: Masks, past: Buffer, new: Buffer) -> Buffer:
    """A cache by head with new rows after its real ones. Its padding is zeros."""
    past = m.fitted(past, replaced(new.sizes, 2, past.sizes[2]))
    old, total = past.sizes[2], past.sizes[2] + new.sizes[2]
    sizes = replaced(new.sizes, 2, total)
    if not m.padded_axes(past, [2]) and not m.padded_axes(new, [2]):
        return Buffer(m.b.Concat(past.value, new.value, axis=2), sizes)
    joined = Buffer(m.b.Concat(past.value, new.value, m.block(new, 2, 1, 0), axis=2), sizes)
    zeros = joined.shape[2] - 1

    def source(position: Size) -> Size:
        real = position + one_if_less(old, position + 1) * (past.shape[2] - old)
        return maximum(real, one_if_less(total, position + 1) * zeros)

    return m.take(joined, 2, total, source)


def leading_keys(m: Masks, queries: Size, keys: Size, count: Callable[[Size], Size]) -> Value:
    """A matrix that is true where a query sees a key. The query at each position sees the first `count(position)`.

    Each sees one at least, or the rows in the padding would turn into NaN.
    """
    counts = m.for_positions(m.bound(queries), lambda position: maximum(minimum(count(position), keys), 1))
    seen: Value = m.b.Less(m.positions(m.bound(keys)), m.along(counts, 0, 2))
    return seen
