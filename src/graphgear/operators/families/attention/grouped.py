"""onnxruntime's GroupQueryAttention, whose cache either grows or is written in place."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type
from graphgear.operators.call import OpCall
from graphgear.operators.families.attention.grouped_decomposition import decomposed
from graphgear.operators.families.attention.grouped_step import GroupedStep, Slot, head_width, past_length, step_of
from graphgear.operators.families.attention.heads import asks_for, assume_shape, attention_work
from graphgear.operators.masks.buffers import NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, everything, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import maximum
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, product

_SCORES = 3
_CACHES = {1: (Slot.PAST_KEY, 2), 2: (Slot.PAST_VALUE, 2)}


def _grouped(call: OpCall) -> list[Type]:
    (batch, length, _), width, (total,) = call.dims(), head_width(call), call.elements(Slot.TOTAL)
    if total is not None:
        call.require(at_most(1, total), otherwise="the total length is not above 0")
    if _slides(call.op):
        kept: Size | None = past_length(call)
        _assume_fitting_operands(call)
    elif total is None:
        kept = None
    else:
        kept = maximum(total, past_length(call))  # A cache that is long enough already is written in place.
        _assume_what_the_kernel_checks(call, total)
    if call.has(Slot.PAST_KEY):  # It may be quantised.
        cache = call.result([batch, call.attrs["kv_num_heads"], kept, call.dims(Slot.PAST_KEY)[3]], call.dtype(3))
    else:
        cache = call.result([batch, call.attrs["kv_num_heads"], kept, width])
    return [call.result([batch, length, width * call.attrs["num_heads"]]), cache, cache, TensorType(call.dtype())]


def _assume_what_the_kernel_checks(call: OpCall, total: Size) -> None:
    (batch, length, _), past = call.dims(), past_length(call)
    _assume_fitting_operands(call)
    if _shares_a_cache(call):
        return
    call.assume(at_most(length, total), otherwise="the query {0} is longer than the total length")
    message = "the total length is neither that of the cache and the query {0} together, nor within the cache"
    call.assume(equal(total, past + length), at_most(total, past), otherwise=message)
    message = "several new tokens after a past need a batch of 1, and the query is {0}"
    call.assume(equal(batch, 1), equal(length, 1), equal(length, total), otherwise=message)
    if call.has(Slot.COSINES):
        call.assume(at_most(total, call.dims(Slot.COSINES)[0]), otherwise="the total length is beyond the table {7}")
    assume_shape(call, Slot.BIAS, (batch, call.attrs["num_heads"], length, total), "bias", broadcasts=2)


def _assume_fitting_operands(call: OpCall) -> None:
    (batch, length, _), past, kv_heads = call.dims(), past_length(call), call.attrs["kv_num_heads"]
    for size in (batch, length):
        call.assume(at_most(1, size), otherwise="the query {0} is empty")
    if _shares_a_cache(call):
        return
    call.assume(equal(product(call.dims(Slot.LAST_KEYS)), batch), otherwise="the lengths {5} do not fit the query {0}")
    for slot in (Slot.KEY, Slot.VALUE):
        assume_shape(call, slot, (batch, length, kv_heads * head_width(call)), "key or value")
    for slot in (Slot.PAST_KEY, Slot.PAST_VALUE):
        if call.has(slot):
            assume_shape(call, slot, (batch, kv_heads, past, call.dims(slot)[3]), "cache")
    assume_shape(call, Slot.POSITIONS, (batch, length), "table of positions")


def _slides(op: Op) -> bool:
    return bool(op.attrs.get("sliding_window_cache"))


def _holds_its_window(call: MaskCall, m: Masks) -> bool:
    if call.has(Slot.PAST_KEY):
        m.require_exact(call.buffer(Slot.PAST_KEY), [2])
    return bool(0 < call.attrs.get("local_window_size", -1) <= m.bound(past_length(call)))


def _shares_a_cache(call: OpCall) -> bool:
    """Such a layer has no keys of its own, and reads those of another."""
    return call.has(Slot.KEY) and call.dims(Slot.KEY)[1] == 0


def _mask_grouped(call: MaskCall, m: Masks) -> Masked:
    require_a_covered_form(call, m)
    step = step_of(call, m)
    is_like_a_later_step = m.bound(past_length(call)) > 0 and 1 in m.bounds((step.batch, step.length))
    suits_the_kernel = is_like_a_later_step and call.attrs.get("causal", 1) and not _slides(call.op)
    results = _by_the_kernel(step) if suits_the_kernel else decomposed(step)
    return [*results[:3], results[0]]  # The last stands in for the scores, which nothing reads.


def require_a_covered_form(call: MaskCall, m: Masks) -> None:
    uncovered = {
        "a quantised cache": call.has(Slot.PAST_KEY) and call.dtype(Slot.PAST_KEY) != call.dtype(),
        "a sliding cache with a bias": _slides(call.op) and call.has(Slot.BIAS),
        "a sliding cache that is not causal": _slides(call.op) and not call.attrs.get("causal", 1),
        "a sliding cache without room for its window": _slides(call.op) and not _holds_its_window(call, m),
        "a layer without keys of its own": _shares_a_cache(call),
        "an empty window": call.attrs.get("local_window_size") == 0,
        "the scores as a result": asks_for(call, _SCORES),
        "operands after the sinks": max(call.slots) > Slot.SINKS,
    }
    for what, is_present in uncovered.items():
        if is_present:
            raise NoMaskRule(f"its rule does not cover {what}")
    m.require_exact(call.buffer(), [2])
    for slot in (Slot.COSINES, Slot.SINES, Slot.SINKS):
        if call.has(slot):
            m.require_exact(call.buffer(slot))


def _by_the_kernel(step: GroupedStep) -> list[Any]:
    """The kernel is told that all rows of the buffer are new tokens after a past, be that empty.

    Real queries come before those in the padding, and so do not see them. Zeros there leave zeros in the cache, as the
    kernel does. It takes several tokens after a past only in a batch of 1.
    """
    call, m, b = step.call, step.m, step.m.b
    length, past = m.bound(step.length), m.bound(past_length(call))
    is_in_place = length == 1 and m.bound(step.kept) == past
    total = past if is_in_place else past + length
    last_keys = m.reshape(b.Add(step.old_rows, length - 1), [m.bound(step.batch)])
    operands: dict[int, Any] = {Slot.LAST_KEYS: b.Cast(last_keys, to=TensorProto.INT32), Slot.TOTAL: np.int32(total)}
    for slot in (Slot.KEY, Slot.VALUE) if call.has(Slot.KEY) else (Slot.QUERY,):
        operands[slot] = m.fill(m.fitted(call.buffer(slot), (step.batch, step.length, call.dims(slot)[2])), [1], 0)
    for slot in (Slot.PAST_KEY, Slot.PAST_VALUE):
        sizes = (step.batch, call.attrs["kv_num_heads"], past_length(call), head_width(call))
        operands[slot] = m.fitted(call.buffer(slot), sizes)
    for slot in (Slot.COSINES, Slot.SINES):
        if call.has(slot):
            operands[slot] = m.resized(call.buffer(slot), 0, max(call.buffer(slot).shape[0], total))
    if call.has(Slot.POSITIONS):
        operands[Slot.POSITIONS] = step.rotary_positions()
    if length > 1 or call.has(Slot.BIAS):  # A first prompt may end in tokens that are not to be seen.
        operands[Slot.BIAS] = step.bias(total)
    attended, *caches = call.native(operands)
    return [step.zero_where_blind(attended), *caches]


def _reach_of_grouped(call: ReachCall) -> Reaches:
    """Of a first prompt's positions only the very first is read, for all rows."""
    by_row = (Slot.QUERY, Slot.KEY, Slot.VALUE, Slot.PAST_KEY, Slot.PAST_VALUE, Slot.LAST_KEYS, Slot.BIAS)
    return everything(call) if call.has(Slot.POSITIONS) else same_axes(call, [0], by_row)


OPERATORS = {
    "com.microsoft.GroupQueryAttention": Operator(
        _grouped,
        sizing=(Slot.TOTAL,),
        multiply_adds=lambda call, result: attention_work(call, result, Slot.KEY, Slot.PAST_KEY),
        updates=lambda op, slot: None if _slides(op) else _CACHES.get(slot),
        mask=_mask_grouped,
        ignores_sizing=_slides,
        reach=_reach_of_grouped,
    ),
}
