"""Recurrent layers."""

from typing import Any

from onnx import TensorProto

from graphgear.core.graph import Constant
from graphgear.core.types import Type
from graphgear.operators.call import OpCall, Sizes, replaced
from graphgear.operators.masks.buffers import NoMaskRule
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, everything, same_place
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, product
from graphgear.sizes.ordering import differ

_LENGTHS = 4
_STATES = (5, 6)


def _recurrent(call: OpCall) -> list[Type] | None:
    steps, batch, width = call.dims()
    directions, gates, hidden = call.dims(2)
    state = (directions, batch, hidden)
    wanted = {1: (directions, gates, width), 4: (batch,), 5: state, 6: state}
    pairs = [
        pair for slot, dims in wanted.items() if call.has(slot) for pair in zip(call.dims(slot), dims, strict=True)
    ]
    if call.attrs.get("layout") or 0 in (steps, batch) or any(differ(*pair) for pair in pairs):
        return None
    for pair in pairs:
        call.require(equal(*pair), otherwise="the weights, lengths or states do not fit the input {0}")
    # On these empty inputs onnxruntime ends the process.
    for size in {"GRU": (steps, batch), "LSTM": (batch,)}.get(call.op.kind, ()):
        call.assume(at_most(1, size), otherwise="the input {0} is empty")
    return [call.result(dims) for dims in ((steps, *state), state, state)]


def _quantised_lstm(call: OpCall) -> list[Type]:
    steps, batch, _ = call.dims()
    state = (call.dims(1)[0], batch, call.attrs["hidden_size"])
    return [call.result(dims) for dims in ((steps, *state), state, state)]


def _mask_recurrent(call: MaskCall, m: Masks) -> Masked:
    """The real length goes in as that of every sequence, unless the node has lengths of its own."""
    steps, batch, _ = call.dims()
    if call.attrs.get("layout"):
        raise NoMaskRule("its rule covers only the layout with the steps first")
    for slot in set(call.slots) - {0, 1, _LENGTHS, *_STATES}:
        m.require_exact(call.buffer(slot))
    sequence, weights = call.buffer(0), call.buffer(1)
    is_quantised = call.op.kind == "com.microsoft.DynamicQuantizeLSTM"
    if is_quantised:  # It takes one range over all steps and rows.
        m.require_exact(sequence, (1, 2))
    operands: dict[int, Any] = {0: m.fill(sequence, sequence.axes if is_quantised else [2], 0)}
    if not is_quantised:
        m.require_exact(weights, (0, 1))
        operands[1] = m.resized(m.fill(weights, [2], 0), 2, sequence.shape[2])
    for slot in _STATES:
        if call.has(slot):
            operands[slot] = m.fitted(call.buffer(slot), replaced(call.dims(slot), 1, batch))
    if call.has(_LENGTHS):
        operands[_LENGTHS] = m.checked(m.fitted(call.buffer(_LENGTHS), (batch,)), steps, filler=1)
    elif m.padded_axes(sequence, [0]):
        operands[_LENGTHS] = m.b.Expand(m.number(steps, TensorProto.INT32), [sequence.shape[1]])
    return call.native(operands)


def _work(call: OpCall, _: Sizes) -> Size:
    """Each weight is used once a step and a row."""
    return product(call.dims()[:2]) * (product(call.dims(1)) + product(call.dims(2)))


def _reach_of_recurrent(call: ReachCall) -> Reaches:
    """Only the batch. In the usual layout it is the last axis but one of the input, the states and each result."""
    is_first = call.attrs.get("layout")
    followed = {**dict.fromkeys((0, *_STATES), 0 if is_first else 1), _LENGTHS: 0}
    return {0 if is_first else len(call.result_dims) - 2: same_place(call, followed)}


def _steps_read(call: OpCall) -> dict[int, Size | None]:
    lengths = call.inputs[_LENGTHS] if call.has(_LENGTHS) else None
    if not isinstance(lengths, Constant):
        return {}
    return {1 if call.attrs.get("layout") else 0: int(lengths.numpy().max(initial=0)) - 1}


OPERATORS = {
    **dict.fromkeys(
        ("GRU", "LSTM", "RNN"),
        Operator(
            _recurrent,
            measurable=True,
            distrusts_onnx=True,
            reach=_reach_of_recurrent,
            picks=_steps_read,
            multiply_adds=_work,
            mask=_mask_recurrent,
        ),
    ),
    "com.microsoft.DynamicQuantizeLSTM": Operator(
        _quantised_lstm, multiply_adds=_work, reach=everything, picks=_steps_read, mask=_mask_recurrent
    ),
    "com.microsoft.AttnLSTM": Operator(measurable=True),
}
