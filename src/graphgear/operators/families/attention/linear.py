"""Linear attention: recurrences that keep a state of fixed size in place of a cache.

A token whose key, value, decay and rate are all 0 leaves the state as it was.
"""

import math
from collections.abc import Iterable

from onnx import TensorProto

from graphgear.core.types import Type
from graphgear.operators.call import OpCall, like_first
from graphgear.operators.families.attention.heads import asks_for, assume_shape
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, everything, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div

_BY_TOKEN = (0, 1, 2, 4, 5)
"""The query, key, value, decay and rate."""
_DECAY = 4
_LINEAR_STATE = 3
_DELTA_ROW_STARTS, _DELTA_STATE = 3, 6


def _assume_same_tokens(call: OpCall, slots: Iterable[int], state: int | None = None) -> None:
    for slot in filter(call.has, slots):
        assume_shape(call, slot, call.dims()[:2] + call.dims(slot)[2:], "operand")
    if state is not None and call.has(state):
        assume_shape(call, state, call.dims()[:1] + call.dims(state)[1:], "state")


def _linear(call: OpCall) -> list[Type] | None:
    if call.attrs.get("state_window"):
        return None
    (batch, length, width), heads, kv_heads = call.dims(), call.attrs["q_num_heads"], call.attrs["kv_num_heads"]
    value_width = floor_div(call.dims(2)[2], kv_heads)
    _assume_same_tokens(call, _BY_TOKEN, _LINEAR_STATE)
    state_dtype = call.dtype(_LINEAR_STATE if call.has(_LINEAR_STATE) else 0)
    return [
        call.result([batch, length, max(heads, kv_heads) * value_width]),
        call.result([batch, kv_heads, floor_div(width, heads), value_width], state_dtype),
    ]


def _gated_delta(call: OpCall) -> list[Type] | None:
    """Only for operands that have an axis for the batch, and one for the heads."""
    if not call.has(2) or len(call.dims()) != 4 or asks_for(call, 2):
        return None
    (batch, length, _, key_width), (*_, heads, value_width) = call.dims(), call.dims(2)
    _assume_same_tokens(call, _BY_TOKEN, _DELTA_STATE)
    state = call.result([batch, heads, value_width, key_width], TensorProto.FLOAT)
    return [call.result([batch, length, heads, value_width]), state]


def _gates(call: OpCall) -> list[Type]:
    _assume_same_tokens(call, [3])
    return [like_first(call)] * 2


def _aligned(call: MaskCall, m: Masks, slot: int, axes: int) -> Buffer:
    """An operand whose first axes are those of the first operand, and whose others are exact."""
    buffer = call.buffer(slot)
    m.require_exact(buffer, buffer.axes[axes:])
    return m.fitted(buffer, call.dims()[:axes] + buffer.sizes[axes:])


def _with_idle_padding(call: MaskCall, m: Masks, state: int) -> dict[int, Buffer]:
    operands = {slot: m.fill(_aligned(call, m, slot, 2), [1], 0) for slot in _BY_TOKEN if call.has(slot)}
    return operands | ({state: _aligned(call, m, state, 1)} if call.has(state) else {})


def _mask_linear(call: MaskCall, m: Masks) -> Masked:
    if call.attrs.get("state_window"):
        raise NoMaskRule("its rule does not cover a window of states")
    return call.native(_with_idle_padding(call, m, _LINEAR_STATE))


def _mask_gated_delta(call: MaskCall, m: Masks) -> Masked:
    if len(call.dims()) != 4 or not call.has(2) or call.has(_DELTA_ROW_STARTS) or asks_for(call, 2):
        raise NoMaskRule("its rule covers neither packed operands nor a record of the updates")
    operands = _with_idle_padding(call, m, _DELTA_STATE)
    if call.attrs.get("gate_activation", "none") != "none" and call.has(_DECAY):
        operands[_DECAY] = m.fill(operands[_DECAY], [1], -math.inf)  # Each activation makes a decay of 0 from this.
    return call.native(operands)


def _mask_gates(call: MaskCall, m: Masks) -> Masked:
    return call.native({slot: _aligned(call, m, slot, 2) for slot in (0, 3) if call.has(slot)})


def _reach_of_linear(call: ReachCall) -> Reaches:
    return everything(call) if call.attrs.get("state_window") else same_axes(call, [0], (*_BY_TOKEN, _LINEAR_STATE))


def _reach_of_gated_delta(call: ReachCall) -> Reaches:
    is_packed = len(call.dims()) != 4 or call.has(_DELTA_ROW_STARTS)
    return everything(call) if is_packed or asks_for(call, 2) else same_axes(call, [0], (*_BY_TOKEN, _DELTA_STATE))


OPERATORS = {
    "com.microsoft.LinearAttention": Operator(_linear, measurable=True, mask=_mask_linear, reach=_reach_of_linear),
    "com.microsoft.LinearAttentionGate": Operator(
        _gates, measurable=True, mask=_mask_gates, reach=lambda call: same_axes(call, [0], (0, 3))
    ),
    "com.microsoft.GatedDeltaNet": Operator(
        _gated_delta, measurable=True, mask=_mask_gated_delta, reach=_reach_of_gated_delta
    ),
}
