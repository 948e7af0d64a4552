"""Rotary position embeddings."""

from collections.abc import Sequence
from typing import Any

from graphgear.core.graph import Value
from graphgear.core.types import TensorType
from graphgear.operators.call import OpCall, Sizes, like_first
from graphgear.operators.families.attention.heads import assume_shape
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, everything, same_axes, same_place
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import at_most

_STANDARD = "RotaryEmbedding"
_THREE_STREAMS = "com.microsoft.MRotaryEmbedding"


def _slots(call: OpCall) -> tuple[int, int, int]:
    """Those of the cosines, the sines and the positions."""
    return (1, 2, 3) if call.op.kind == _STANDARD else (2, 3, 1)


def _tokens(call: OpCall) -> Sizes:
    """The batch and the length, whether or not the heads are joined in the last axis."""
    return call.dims()[0], call.dims()[-2]


def _position_sizes(call: OpCall) -> Sizes:
    return (3, *_tokens(call)) if call.op.kind == _THREE_STREAMS else _tokens(call)


def _has_offset(call: OpCall) -> bool:
    """One number may give the position of the first token, in place of those of all."""
    return len(call.dims(_slots(call)[2])) < 2


def _rotary(call: OpCall) -> TensorType:
    cosines, sines, positions = _slots(call)
    if call.may_assume and not call.attrs.get("is_packed_batching"):
        assume_shape(call, sines, call.dims(cosines), "table")
        if not call.has(positions):
            assume_shape(call, cosines, (*_tokens(call), call.dims(cosines)[-1]), "table")
        else:
            call.assume(at_most(_tokens(call)[1], call.dims(cosines)[0]), otherwise="{0} is longer than its table")
            if not _has_offset(call):
                assume_shape(call, positions, _position_sizes(call), "table of positions")
    return like_first(call)


def _has_a_free_width(call: OpCall) -> bool:
    """The width decides which elements are paired."""
    operands = [call.types[slot] for slot in (0, _slots(call)[0])]
    return not all(isinstance(each, TensorType) and each.dims and isinstance(each.dims[-1], int) for each in operands)


def _mask_rotary(call: MaskCall, m: Masks) -> Masked:
    *tables, positions = _slots(call)
    if call.attrs.get("is_packed_batching"):
        raise NoMaskRule("its rule does not cover a packed batch")
    for buffer in map(call.buffer, (0, *tables)):
        m.require_exact(buffer, buffer.axes[-1:])
    if not call.has(positions):
        return call.native({slot: m.fitted(call.buffer(slot), (*_tokens(call), call.dims(slot)[2])) for slot in tables})
    # The kernel wants tables as long as the buffer, whatever the positions are.
    rows = max(call.buffer(tables[0]).shape[0], call.buffer().shape[-2], 1)
    operands: dict[int, Any] = {positions: _positions(call, m, rows)}
    for slot in tables:
        operands[slot] = m.resized(call.buffer(slot), 0, rows)
    return call.native(operands)


def _positions(call: MaskCall, m: Masks, rows: int) -> Value:
    """One for each token, and 0 in the padding. One past the table's real end becomes `rows`, which is refused."""
    b, sizes, (table, _, slot) = m.b, _position_sizes(call), _slots(call)
    if _has_offset(call):
        m.require_exact(call.buffer(slot))
        positions = b.Expand(b.Add(call.buffer(slot).value, m.positions(m.bound(sizes[1]))), list(m.bounds(sizes)))
    else:
        positions = m.fitted(call.buffer(slot), sizes).value
    if m.padded_axes(call.buffer(table), [0]):
        positions = b.Where(b.Less(positions, m.number(call.dims(table)[0])), positions, rows)
    return m.fill_all(Buffer(positions, sizes), 0).value


def angles_at(m: Masks, tables: Sequence[Value], positions: Value) -> list[Value]:
    """These rows of each table. The kernels refuse a negative position, which a Gather would count from the end."""
    rows = m.b.Where(m.b.Less(positions, 0), Buffer(tables[0], ()).shape[0], positions)
    return [m.b.Gather(table, rows) for table in tables]


def rotated(m: Masks, heads: Buffer, cosines: Value, sines: Value, *, is_interleaved: bool) -> Buffer:
    """A tensor by head, rotated with standard operators. The tables broadcast against it, and have one angle a pair."""
    b, (*leading, width), pairs = m.b, heads.shape, Buffer(cosines, ()).shape[-1]
    spans = [(0, 2 * pairs, 2), (1, 2 * pairs, 2)] if is_interleaved else [(0, pairs, 1), (pairs, 2 * pairs, 1)]
    real, imaginary = (m.slice(heads.value, 3, *span) for span in spans)
    parts = [b.Sub(b.Mul(real, cosines), b.Mul(imaginary, sines)), b.Add(b.Mul(real, sines), b.Mul(imaginary, cosines))]
    if is_interleaved:
        side_by_side = b.Concat(*(m.reshape(part, [*leading, pairs, 1]) for part in parts), axis=4)
        parts = [m.reshape(side_by_side, [*leading, 2 * pairs])]
    if 2 * pairs < width:
        parts.append(m.slice(heads.value, 3, 2 * pairs, width))
    return Buffer(b.Concat(*parts, axis=3), heads.sizes)


def _reach_of_rotary(call: ReachCall) -> Reaches:
    cosines, sines, positions = _slots(call)
    if call.attrs.get("is_packed_batching"):
        return everything(call)
    if not call.has(positions):
        return same_axes(call, [0], (0, cosines, sines))
    return {0: same_place(call, {0: 0, positions: len(call.dims(positions)) - 2})}


OPERATORS = {
    _STANDARD: Operator(_rotary, mask=_mask_rotary, prefers_definition=_has_a_free_width, reach=_reach_of_rotary),
    **dict.fromkeys(
        ("com.microsoft.RotaryEmbedding", _THREE_STREAMS),
        Operator(_rotary, mask=_mask_rotary, reach=_reach_of_rotary),
    ),
}
