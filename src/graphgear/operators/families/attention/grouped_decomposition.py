"""GroupQueryAttention in standard operators, on operands of fixed shapes."""

import math

import numpy as np

from graphgear.core.graph import Value
from graphgear.operators.families.attention.grouped_step import GroupedStep, Slot, head_width
from graphgear.operators.families.attention.heads import join_heads, split_heads
from graphgear.operators.families.attention.rotary import angles_at, rotated
from graphgear.operators.masks.buffers import Buffer


def decomposed(step: GroupedStep) -> list[Value]:
    """Its result, and the caches of keys and values."""
    call, m = step.call, step.m
    query, key, value = _by_head(step)
    if call.attrs.get("do_rotary") == 1:
        positions = m.reshape(step.rotary_positions(), m.bounds((step.batch, 1, step.length)))
        cosines, sines = angles_at(m, [call.buffer(slot).value for slot in (Slot.COSINES, Slot.SINES)], positions)
        is_interleaved = call.attrs.get("rotary_interleaved") == 1
        query, key = (rotated(m, each, cosines, sines, is_interleaved=is_interleaved) for each in (query, key))
    keys, values = _written(step, Slot.PAST_KEY, key), _written(step, Slot.PAST_VALUE, value)
    attended = query._replace(value=_attended(step, query, keys, values))
    return [step.zero_where_blind(join_heads(m, attended).value), step.present(keys), step.present(values)]


def _by_head(step: GroupedStep) -> list[Buffer]:
    call, m, width = step.call, step.m, step.m.bound(head_width(step.call))
    parts, start = [], 0
    for slot, heads in enumerate(call.attrs[name] for name in ("num_heads", "kv_num_heads", "kv_num_heads")):
        sizes = (step.batch, step.length, heads * width)
        if call.has(Slot.KEY):
            joined = m.fitted(call.buffer(slot), sizes)
        else:
            joined = Buffer(m.slice(call.buffer().value, 2, start, start + heads * width), sizes)
        parts.append(split_heads(m, joined, heads))
        start += heads * width
    return parts


def _written(step: GroupedStep, past_slot: Slot, new: Buffer) -> Value:
    """The old rows that stay, the new ones, and zeros. No padding is read."""
    call, m, b = step.call, step.m, step.m.b
    batch, heads, length, width = new.shape
    parts, old = [new.value, m.block(new, 2, 1, 0)], 0
    if call.has(past_slot):
        past = m.fitted(call.buffer(past_slot), (*new.sizes[:2], call.dims(Slot.PAST_KEY)[2], width))
        parts, old = [past.value, *parts], past.shape[2]
    at = m.along(m.positions(m.bound(step.kept)), 2, 3)
    in_new = b.Sub(at, m.reshape(step.old_rows, [batch, 1, 1]))
    after_old = b.Add(b.Where(b.Less(in_new, m.number(step.length)), in_new, length), old)
    # Each row of the batch has its own lengths, so all rows of all heads go into one table.
    starts = np.arange(batch * heads, dtype=np.int64).reshape(batch, heads, 1) * (old + length + 1)
    table = m.reshape(b.Concat(*parts, axis=2), [-1, width])
    written: Value = b.Gather(table, b.Add(b.Where(b.Less(in_new, 0), at, after_old), starts))
    return written


def _attended(step: GroupedStep, query: Buffer, keys: Value, values: Value) -> Value:
    """The queries of the heads that share their keys are stacked, so that the cache need not be repeated."""
    call, m, b = step.call, step.m, step.m.b
    (batch, heads, length, width), kept = query.shape, m.bound(step.kept)
    stacked = [batch, call.attrs["kv_num_heads"], heads // call.attrs["kv_num_heads"] * length]
    scaled = b.Mul(query.value, m.constant(call.attrs.get("scale") or 1 / math.sqrt(width), query.dtype))
    scores = b.MatMul(m.reshape(scaled, [*stacked, width]), b.Transpose(keys, perm=[0, 1, 3, 2]))
    if call.attrs.get("softcap", 0) > 0:
        cap = m.constant(call.attrs["softcap"], query.dtype)
        scores = b.Mul(b.Tanh(b.Div(scores, cap)), cap)
    weights = _weights(step, b.Add(m.reshape(scores, [batch, heads, length, kept]), step.bias(kept)))
    return m.reshape(b.MatMul(m.reshape(weights, [*stacked, kept]), values), query.shape)


def _weights(step: GroupedStep, scores: Value) -> Value:
    """A sink is one more score for each head, whose share is dropped. A smooth softmax has sinks of 0."""
    call, m, b = step.call, step.m, step.m.b
    if not call.has(Slot.SINKS) and call.attrs.get("smooth_softmax") != 1:
        weights: Value = b.Softmax(scores, axis=3)
        return weights
    sinks = m.along(call.buffer(Slot.SINKS).value, 1, 4) if call.has(Slot.SINKS) else 0
    buffer = Buffer(scores, ())
    return m.slice(b.Softmax(b.Concat(scores, m.block(buffer, 3, 1, sinks), axis=3), axis=3), 3, 0, buffer.shape[3])
