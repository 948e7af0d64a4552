"""Recurrent layers."""

from graphgear.core.types import Type
from graphgear.operators.call import OpCall
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import equal
from graphgear.sizes.ordering import differ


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
    return [call.result(dims) for dims in ((steps, *state), state, state)]


def _quantised_lstm(call: OpCall) -> list[Type]:
    steps, batch, _ = call.dims()
    state = (call.dims(1)[0], batch, call.attrs["hidden_size"])
    return [call.result(dims) for dims in ((steps, *state), state, state)]


OPERATORS = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), Operator(_recurrent, measurable=True, distrusts_onnx=True)),
    "com.microsoft.DynamicQuantizeLSTM": Operator(_quantised_lstm),
    "com.microsoft.AttnLSTM": Operator(measurable=True),
}
