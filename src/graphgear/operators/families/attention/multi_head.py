"""onnxruntime's MultiHeadAttention, and the operators that put a projection before it.

Their masks only lower a score by 10,000, which does nothing in a row where every key is masked. So the padding is
kept out by a bias of minus infinity instead.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Value
from graphgear.core.op import Op
from graphgear.core.types import Type
from graphgear.operators.call import OpCall, Sizes, replaced
from graphgear.operators.families.attention.heads import (
    appended,
    asks_for,
    assume_shape,
    attention_work,
    by_head,
    leading_keys,
    split_heads,
)
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, everything, same_axes, same_place
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, one_if_less
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, product

_MULTI_HEAD = "com.microsoft.MultiHeadAttention"
_PROJECTING = "com.microsoft.Attention"
_QUANTISED = "com.microsoft.QAttention"


class _Slots(NamedTuple):
    """Where each of these operators takes the operands that they have in common."""

    offsets: int
    """What is added to the query, key and value. The operators call it their bias."""
    key_mask: int
    bias: int
    """What is added to the scores."""
    past: int


_SLOTS = {
    _MULTI_HEAD: _Slots(offsets=3, key_mask=4, bias=5, past=6),
    _PROJECTING: _Slots(offsets=2, key_mask=3, bias=5, past=4),
    _QUANTISED: _Slots(offsets=2, key_mask=5, bias=9, past=8),  # It has no slot 9.
}
_SHARED_CACHE_LENGTH = 8
_SCORES = 3


def _multi_head(call: OpCall) -> list[Type] | None:
    if not call.has(2) or len(call.dims()) != 3 or call.has(_SHARED_CACHE_LENGTH):
        return None
    heads, past = call.attrs["num_heads"], _SLOTS[_MULTI_HEAD].past
    (batch, _, length, width), key, value = (by_head(call.dims(slot), heads) for slot in range(3))
    old = call.dims(past)[2] if call.has(past) else 0
    keys, values = ((batch, heads, old + key[2], each) for each in (width, value[3]))
    for slot, cache in ((1, keys), (2, values)):
        new = replaced(cache, 2, key[2]) if len(call.dims(slot)) == 4 else (batch, key[2], heads * cache[3])
        assume_shape(call, slot, new, "key or value")
        assume_shape(call, past + slot - 1, replaced(cache, 2, old), "cache")
    scores = (batch, heads, length, keys[2])
    _assume_fitting_masks(call, scores)
    return [call.result(dims) for dims in ((batch, length, heads * value[3]), keys, values, scores)]


def _projected_widths(call: OpCall) -> Sizes:
    return call.attrs.get("qkv_hidden_sizes") or (floor_div(call.dims(1)[1], 3),) * 3


def _projecting(call: OpCall) -> list[Type]:
    """The keys and the values are one result. Its length is not known if the cache is written in place."""
    (batch, length, _), heads, past = call.dims(), call.attrs["num_heads"], _SLOTS[call.op.kind].past
    _, key_width, value_width = _projected_widths(call)
    dtype = call.dtype(2) if call.op.kind == _QUANTISED else call.dtype()
    attended = call.result([batch, length, value_width], dtype)
    if call.attrs.get("past_present_share_buffer"):
        return [attended]
    old = call.dims(past)[3] if call.has(past) else 0
    cache = (2, batch, heads, old + length, floor_div(key_width, heads))
    assume_shape(call, past, replaced(cache, 3, old), "cache")
    _assume_fitting_masks(call, (batch, heads, length, old + length))
    return [attended, call.result(cache, dtype)]


def _assume_fitting_masks(call: OpCall, scores: Sizes) -> None:
    (batch, _, length, total), slots = scores, _SLOTS[call.op.kind]
    call.assume(at_most(1, total), equal(length, 0), otherwise="the query {0} has no keys")
    assume_shape(call, slots.bias, scores, "bias", broadcasts=2)
    if call.has(slots.key_mask) and call.dims(slots.key_mask) not in [(2 * batch,), (3 * batch + 2,)]:
        by_rank = {1: (batch,), 2: (batch, total), 3: (batch, length, total)}
        if wanted := by_rank.get(len(call.dims(slots.key_mask))):
            assume_shape(call, slots.key_mask, wanted, "mask")


def _key_mask(call: MaskCall, m: Masks, scores: Sizes) -> Value:
    """The node's own mask, with an entry for each key."""
    (batch, _, length, total), slot, b = scores, _SLOTS[call.op.kind].key_mask, m.b
    if not call.has(slot):
        return ABSENT
    given = call.buffer(slot)
    if len(given.sizes) > 3 or (given.shape[1:] == (1,) and m.bound(total) > 1):
        raise NoMaskRule("its rule does not cover a mask of this shape")
    if len(given.sizes) > 1:
        return m.fitted(given, (batch, total) if len(given.sizes) == 2 else (batch, length, total)).value
    # A vector gives the end of the keys in each row, and if it is twice as long, their starts after that.
    positions = b.Cast(m.positions(m.bound(total)), to=TensorProto.INT32)
    counts = b.Less(positions, m.along(m.fitted(given, (batch,)).value, 0, 2))
    if given.sizes == (2 * batch,):
        starts = m.take(given, 0, batch, lambda row: batch + row)
        counts = b.And(counts, b.Not(b.Less(positions, m.along(starts.value, 0, 2))))
    mask: Value = b.Cast(counts, to=TensorProto.INT32)
    return mask


def _bias(call: MaskCall, m: Masks, scores: Sizes, old: Size, dtype: int) -> Value:
    """The node's own bias, but minus infinity for keys in the padding or in the future."""
    (_, _, length, total), slot = scores, _SLOTS[call.op.kind].bias
    if call.attrs.get("unidirectional"):
        # The last query sees all keys, also if there are more new keys than queries.
        seen = leading_keys(m, length, total, lambda at: old + at + 1 + one_if_less(length - 2, at) * total)
    else:
        seen = leading_keys(m, length, total, lambda _: total)
    own = m.broadcast(call.buffer(slot), scores).value if call.has(slot) else m.constant(0, dtype)
    bias: Value = m.b.Where(m.reshape(seen, [1, 1, *m.bounds(scores[2:])]), own, m.constant(-math.inf, dtype))
    return bias


def _attend(call: MaskCall, m: Masks, projected: Sequence[Buffer], pasts: Sequence[Buffer]) -> list[Value]:
    """The result, keys and values of a MultiHeadAttention whose cache is extended beforehand."""
    query, *new = projected
    (batch, length, _), heads = query.sizes, call.attrs["num_heads"]
    new = [split_heads(m, each, heads) for each in new]
    new = [m.fitted(each, (batch, heads, new[0].sizes[2], each.sizes[3])) for each in new]
    rows = [appended(m, *pair) for pair in zip(pasts, new)] if pasts else [m.fill(each, [2], 0) for each in new]
    keys, values = (each.value for each in rows)
    scores = (batch, heads, length, rows[0].sizes[2])
    masks = _key_mask(call, m, scores), _bias(call, m, scores, pasts[0].sizes[2] if pasts else 0, query.dtype)
    attrs = {name: call.attrs[name] for name in ("num_heads", "scale", "mask_filter_value") if name in call.attrs}
    (attended,) = call.instead(Op(_MULTI_HEAD, attrs), [query.value, keys, values, ABSENT, *masks])
    return [attended, keys, values]


def _mask_multi_head(call: MaskCall, m: Masks) -> Masked:
    slots = _SLOTS[_MULTI_HEAD]
    if not call.has(2) or len(call.dims()) != 3 or call.has(_SHARED_CACHE_LENGTH) or asks_for(call, _SCORES):
        raise NoMaskRule("its rule covers neither packed operands, a cache of fixed size nor the scores as a result")
    if len(call.dims(1)) == 4 and call.has(slots.past):
        raise NoMaskRule("its rule does not cover keys by head together with a past")
    projected, start = [], 0
    for buffer in map(call.buffer, range(3)):
        m.require_exact(buffer, [2] if len(buffer.sizes) == 3 else [1, 3])
        stop = start + buffer.shape[-1]
        if call.has(slots.offsets) and len(buffer.sizes) == 3:  # Keys that come by head have theirs already.
            offsets = m.slice(call.buffer(slots.offsets).value, 0, start, stop)
            buffer = Buffer(m.b.Add(buffer.value, offsets), buffer.sizes)
        projected.append(buffer)
        start = stop
    pasts = [call.buffer(slot) for slot in (slots.past, slots.past + 1) if call.has(slot)]
    results = _attend(call, m, projected, pasts)
    return [*results, results[0]]  # The last stands in for the scores, which nothing reads.


def _mask_projecting(call: MaskCall, m: Masks) -> Masked:
    slots, tokens = _SLOTS[call.op.kind], call.buffer()
    if call.attrs.get("do_rotary") or call.attrs.get("past_present_share_buffer"):
        raise NoMaskRule("its rule covers neither rotary embeddings nor a cache of fixed size")
    m.require_exact(tokens, [2])
    m.require_exact(call.buffer(1))
    if call.op.kind == _QUANTISED or call.has(slots.past):  # These kernels take no bias.
        return _mask_in_two_steps(call, m)
    batch, length, _ = tokens.sizes
    scores = (batch, call.attrs["num_heads"], length, length)
    operands = {
        0: m.fill(tokens, [1], 0),
        slots.key_mask: _key_mask(call, m, scores),
        slots.bias: _bias(call, m, scores, 0, tokens.dtype),
    }
    return call.native(operands, call.op.with_attrs(unidirectional=None))


def _mask_in_two_steps(call: MaskCall, m: Masks) -> Masked:
    """A matrix product, and then a MultiHeadAttention."""
    b, past, (batch, length, _) = m.b, _SLOTS[call.op.kind].past, call.dims()
    whole, projected, start = _projection(call, m), [], 0
    for width in m.bounds(_projected_widths(call)):
        part = m.slice(whole, 2, start, start + width)
        projected.append(Buffer(part, (batch, length, width)))
        start += width
    pasts = []
    if call.has(past):
        pasts = [Buffer(b.Gather(call.buffer(past).value, half), call.dims(past)[1:]) for half in (0, 1)]
    attended, *caches = _attend(call, m, projected, pasts)
    return [attended, b.Concat(*(m.reshape(cache, [1, *Buffer(cache, ()).shape]) for cache in caches), axis=0)]


def _projection(call: MaskCall, m: Masks) -> Value:
    def given(*slots: int) -> list[Value]:
        return [call.buffer(slot).value if call.has(slot) else ABSENT for slot in slots]

    if call.op.kind == _QUANTISED:  # The tokens and weights, their scales, their zero points and the offsets.
        product: Value = m.b.op("com.microsoft.MatMulIntegerToFloat", *given(0, 1, 3, 4, 6, 7, 2))
    elif call.has(2):
        product = m.b.Add(m.b.MatMul(*given(0, 1)), *given(2))
    else:
        product = m.b.MatMul(*given(0, 1))
    return product


def _cache_of(op: Op, slot: int) -> tuple[int, int] | None:
    """MultiHeadAttention has one cache for keys and one for values. The others stack the two."""
    has_cache = slot == 1 or (slot == 2 and op.kind == _MULTI_HEAD)
    return (_SLOTS[op.kind].past + slot - 1, -2) if has_cache else None


def _work(call: OpCall, result: Sizes) -> Size:
    past = _SLOTS[call.op.kind].past
    if call.op.kind == _MULTI_HEAD:
        return attention_work(call, result, 1, past)
    return product(call.dims()) * call.dims(1)[1] + attention_work(call, result, 0, past)


def _reach_of_multi_head(call: ReachCall) -> Reaches:
    slots = _SLOTS[_MULTI_HEAD]
    if call.has(_SHARED_CACHE_LENGTH):
        return everything(call)
    return same_axes(call, [0], (0, 1, 2, slots.key_mask, slots.bias, slots.past, slots.past + 1))


def _reach_of_projecting(call: ReachCall) -> Reaches:
    """The cache stacks the keys and the values, and has the batch after that."""
    slots = _SLOTS[call.op.kind]
    return {call.result_slot: same_place(call, {0: 0, slots.key_mask: 0, slots.bias: 0, slots.past: 1})}


OPERATORS = {
    _MULTI_HEAD: Operator(
        _multi_head,
        measurable=True,
        appends=_cache_of,
        multiply_adds=_work,
        mask=_mask_multi_head,
        reach=_reach_of_multi_head,
    ),
    **dict.fromkeys(
        (_PROJECTING, _QUANTISED),
        Operator(
            _projecting,
            measurable=True,
            appends=_cache_of,
            multiply_adds=_work,
            mask=_mask_projecting,
            reach=_reach_of_projecting,
        ),
    ),
    "com.microsoft.DecoderMaskedMultiHeadAttention": Operator(measurable=True),
}
