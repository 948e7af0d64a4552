"""ONNX's own Attention."""

import math

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type, numpy_dtype
from graphgear.operators.call import OpCall, Sizes, replaced
from graphgear.operators.families.attention.heads import (
    appended,
    asks_for,
    assume_shape,
    attention_work,
    by_head,
    join_heads,
    leading_keys,
    split_heads,
)
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, same_place
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, one_if_less, remainder
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size

_QUERY, _KEY, _VALUE, _MASK, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS = range(7)
_SCORES = 3
_CACHES = {1: (_PAST_KEY, 2), 2: (_PAST_VALUE, 2)}
_LAST_OPSET_WITH_A_KERNEL = 24


def _has_kernel(call: OpCall) -> bool:
    """Where onnxruntime has none, it runs ONNX's definition.

    The two differ. The kernel broadcasts less, and it takes a mask's lowest float for minus infinity.
    """
    type_ = call.types[_QUERY]
    is_covered = isinstance(type_, TensorType) and type_.dtype in (TensorProto.FLOAT, TensorProto.FLOAT16)
    return is_covered and call.opset <= _LAST_OPSET_WITH_A_KERNEL


def _heads(call: OpCall, slot: int) -> int:
    heads: int = call.attrs.get("q_num_heads" if slot == _QUERY else "kv_num_heads", 0)
    return heads


def _operand_sizes(call: OpCall) -> list[Sizes]:
    return [by_head(call.dims(slot), _heads(call, slot)) for slot in (_QUERY, _KEY, _VALUE)]


def _past_length(call: OpCall) -> Size:
    return call.dims(_PAST_KEY)[2] if call.has(_PAST_KEY) else 0


def _attention(call: OpCall) -> list[Type]:
    (batch, heads, length, _), key, value = _operand_sizes(call)
    for pair in ((batch, key[0]), (batch, value[0]), (key[2], value[2])):
        call.require(equal(*pair), otherwise="the query {0}, key {1} and value {2} do not fit together")
    total = _past_length(call) + key[2]
    if call.may_assume and _has_kernel(call):
        _assume_what_the_kernel_checks(call, (batch, heads, length, total))
    result = (batch, heads, length, value[3]) if len(call.dims()) == 4 else (batch, length, heads * value[3])
    return [
        call.result(result),
        call.result([batch, key[1], total, key[3]]),
        call.result([batch, value[1], total, value[3]], call.dtype(_VALUE)),
        call.result([batch, heads, length, total]),
    ]


def _assume_what_the_kernel_checks(call: OpCall, scores: Sizes) -> None:
    query, key, value = _operand_sizes(call)
    for size in (*query, *key[1:3], value[3]):
        call.assume(at_most(1, size), otherwise="the query {0}, key {1} or value {2} is empty")
    pairs = [(query[3], key[3]), (key[1], value[1]), (remainder(query[1], key[1]), 0)]
    if len(call.dims()) == 3:
        pairs += [(call.dims(slot)[2], sizes[1] * sizes[3]) for slot, sizes in enumerate((query, key, value))]
    for pair in pairs:
        call.assume(equal(*pair), otherwise="the heads of the query {0}, key {1} and value {2} do not fit together")
    assume_shape(call, _PAST_KEY, replaced(key, 2, _past_length(call)), "cache")
    assume_shape(call, _PAST_VALUE, replaced(value, 2, _past_length(call)), "cache")
    assume_shape(call, _KEY_COUNTS, scores[:1], "count of keys")
    if call.has(_MASK):
        rank = len(call.dims(_MASK))
        assume_shape(call, _MASK, scores[-rank:], "mask", broadcasts=rank - 2)


def _mask_attention(call: MaskCall, m: Masks) -> Masked:
    """The cache is extended beforehand. One mask then says which keys are real, and which lie in the future."""
    query = split_heads(m, call.buffer(_QUERY), _heads(call, _QUERY))
    batch, heads, length, width = query.sizes
    _, (_, kv_heads, new, _), (*_, value_width) = _operand_sizes(call)
    keys = _all_rows(call, m, _KEY, _PAST_KEY, (batch, kv_heads, new, width))
    values = _all_rows(call, m, _VALUE, _PAST_VALUE, (batch, kv_heads, new, value_width))
    operands = [
        _scaled_for_its_width(call, m, query),
        _for_each_head(m, m.fill(keys, [3], 0), heads).value,
        _for_each_head(m, values, heads).value,
        _bias(call, m, (batch, heads, length, keys.sizes[2])),
    ]
    results, omitted = (4, (1, 2)) if asks_for(call, _SCORES) else (1, ())
    op = Op("Attention", call.attrs, results, omitted=omitted)
    made = call.instead(op.with_attrs(is_causal=None, q_num_heads=None, kv_num_heads=None), operands)
    attended = Buffer(made[0], (batch, heads, length, value_width))
    return [attended if len(call.dims()) == 4 else join_heads(m, attended), keys.value, values.value, made[-1]]


def _all_rows(call: MaskCall, m: Masks, slot: int, past_slot: int, sizes: Sizes) -> Buffer:
    """Keys or values. Their padding is zeros, as a weight of 0 does not keep out a NaN."""
    new = m.fitted(split_heads(m, call.buffer(slot), _heads(call, slot)), sizes)
    return appended(m, call.buffer(past_slot), new) if call.has(past_slot) else m.fill(new, [2], 0)


def _scaled_for_its_width(call: MaskCall, m: Masks, query: Buffer) -> Value:
    """The default scale would go by the buffer's width."""
    b, filled = m.b, m.fill(query, [3], 0).value
    if "scale" in call.attrs or not m.padded_axes(query, [3]):
        return filled
    factor = b.Sqrt(b.Div(float(query.shape[3]), m.number(query.sizes[3], TensorProto.FLOAT)))
    scaled: Value = b.Mul(filled, b.Cast(factor, to=query.dtype))
    return scaled


def _for_each_head(m: Masks, shared: Buffer, heads: Size) -> Buffer:
    """The kernel would group the heads by their bounds, so keys that several share are repeated."""
    own = shared.sizes[1]
    if own in (1, heads) or (isinstance(own, int) and isinstance(heads, int)):
        return shared
    return m.take(shared, 1, heads, lambda head: floor_div(head * own, heads))


def _bias(call: MaskCall, m: Masks, scores: Sizes) -> Value:
    """What the kernel would add to the real scores, and minus infinity for the keys in the padding."""
    b, (batch, _, length, total), dtype = m.b, scores, call.dtype()
    bias, lowest = m.constant(0, dtype), m.constant(np.finfo(numpy_dtype(dtype)).min, dtype)
    if call.has(_MASK):
        given = m.broadcast(call.buffer(_MASK), scores)
        bias = b.Where(given.value, bias, lowest) if given.dtype == TensorProto.BOOL else given.value
    if call.has(_KEY_COUNTS):
        counts = m.along(m.checked(m.fitted(call.buffer(_KEY_COUNTS), (batch,)), total), 0, 4)
        if call.attrs.get("is_causal"):  # The last query is at the last key that counts.
            counts = b.Add(counts, m.along(m.for_positions(m.bound(length), lambda at: at + 1 - length), 2, 4))
        bias = b.Where(b.Less(m.positions(m.bound(total)), counts), bias, lowest)
    elif call.attrs.get("is_causal"):
        old = _past_length(call)
        is_step = one_if_less(length, 2) * one_if_less(0, old)  # It sees all keys, even if several are new.
        bias = b.Where(leading_keys(m, length, total, lambda at: old + at + 1 + is_step * total), bias, lowest)
    result: Value = b.Where(leading_keys(m, length, total, lambda _: total), bias, m.constant(-math.inf, dtype))
    return result


def _reach_of_attention(call: ReachCall) -> Reaches:
    """A mask has the batch only if it has all four axes of the scores."""
    by_row = dict.fromkeys((_QUERY, _KEY, _VALUE, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS), 0)
    return {0: same_place(call, {**by_row, _MASK: len(call.dims(_MASK)) - 4} if call.has(_MASK) else by_row)}


OPERATORS = {
    "Attention": Operator(
        _attention,
        measurable=True,
        appends=lambda op, slot: _CACHES.get(slot),
        multiply_adds=lambda call, result: attention_work(call, result, 1, 4),
        mask=_mask_attention,
        reach=_reach_of_attention,
        prefers_definition=lambda call: not _has_kernel(call),
    ),
}
