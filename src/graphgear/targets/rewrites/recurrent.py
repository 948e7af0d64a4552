"""LSTM, GRU and RNN in forms that a toolchain takes: forwards and without lengths, or step by step.

Masks give a layer its real length as `sequence_lens`, which toolchains take only as a constant, if at all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_WHERE
from graphgear.core.types import Array
from graphgear.operators.masks.buffers import Buffer
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import (
    has_empty_operand,
    new_weight,
    operands,
    part,
    plus,
    reshaped,
    toolkit,
    transposed,
)
from graphgear.targets.target import Rewriter

_Activation: TypeAlias = tuple[str, dict[str, float]]

_USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_ACTIVATION_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}
_BIASES, _LENGTHS, _PEEPHOLES, _LAST_CELL = 3, 4, 7, 2
_MAX_SHORT_STEPS = 256
"""Unrolled, these are thousands of nodes, which take nncase about 20 seconds."""


@dataclass(frozen=True)
class _Layer:
    """One direction of a node, to be run forwards. Its weights and states keep their first axis, of size 1."""

    node: Node
    sequence: Value
    weights: Value
    recurrence: Value
    biases: Value
    states: list[Value]
    peepholes: Value
    activations: list[_Activation]
    lengths: Value
    """As [1, batch, 1], or absent if every row has all steps."""

    @property
    def hidden(self) -> int:
        return shape_of(self.recurrence)[2]


_Run: TypeAlias = Callable[[Rewriter, _Layer], list[Value]]
"""It gives the hidden states as [steps, batch, hidden], and then each last state as [1, batch, hidden]."""


def recurrence_without_lengths(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """A layer with lengths runs over all steps, forwards, and each row's results are picked afterwards."""
    if node.kind not in _USUAL_ACTIVATIONS or operands(node, 5)[_LENGTHS] is ABSENT:
        return None
    return _by_direction(b, node, _natively if _is_usual(node) else _step_by_step)


def recurrence_only_forwards(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """Each direction becomes a layer of its own, which runs forwards."""
    if node.kind not in _USUAL_ACTIVATIONS or node.attrs.get("direction", "forward") == "forward":
        return None
    return _by_direction(b, node, _natively if _is_usual(node) else _step_by_step)


def recurrence_unrolled(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """Each step becomes a matrix product and its gates: between 4 and 20 nodes."""
    return _by_direction(b, node, _step_by_step) if node.kind in _USUAL_ACTIVATIONS else None


def rare_recurrence_unrolled(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """Toolchains lack RNN, and refuse or ignore peepholes, clipping, coupled gates and other activations."""
    return recurrence_unrolled(b, node) if node.kind in _USUAL_ACTIVATIONS and not _is_usual(node) else None


def gru_unrolled(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """For a toolchain whose only recurrent layer is LSTM."""
    return recurrence_unrolled(b, node) if node.kind == "GRU" else None


def short_lstm_unrolled(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """nncase's LSTM gives NaN once a cell or its candidate is below -355. Its Tanh alone does not."""
    is_short = node.kind == "LSTM" and shape_of(node.inputs[0])[0] <= _MAX_SHORT_STEPS
    return recurrence_unrolled(b, node) if is_short else None


def lstm_row_by_row(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """nncase's LSTM is wrong for a batch of several rows, and crashes unless it is asked for all three results."""
    if node.kind != "LSTM" or not _is_usual(node) or operands(node, 5)[_LENGTHS] is not ABSENT:
        return None
    is_forwards = node.attrs.get("direction", "forward") == "forward"
    if is_forwards and shape_of(node.inputs[0])[1] == 1 and node.op.results == 3 and not node.op.omitted:
        return None
    return _by_direction(b, node, _row_by_row)


def recurrence_with_biases(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """A layer without biases gets zeros. RKNN crashes on it otherwise."""
    if node.kind not in _USUAL_ACTIVATIONS or operands(node, 4)[_BIASES] is not ABSENT:
        return None
    directions, gates, _ = shape_of(node.inputs[1])
    zeros = b.constant(np.zeros((directions, 2 * gates)), dtype_of(node.inputs[0]))
    return b.apply(node.op, [*node.inputs[:_BIASES], zeros, *node.inputs[_LENGTHS:]], b.label)


def recurrence_with_every_step(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """RKNN fails on an LSTM that is asked only for its last states, and on a GRU whose steps nothing reads."""
    if node.kind == "LSTM" and 0 in node.op.omitted:
        return b.apply(Op(node.kind, node.attrs, node.op.results), list(node.inputs), b.label)
    if node.kind != "GRU" or node.outputs[0].is_used or node.attrs.get("layout") or has_empty_operand(node):
        return None
    if operands(node, 5)[_LENGTHS] is not ABSENT:
        return None
    (steps,) = b.apply(Op(node.kind, node.attrs), list(node.inputs), b.label)
    count, last = shape_of(steps)[0], []
    for index in range(shape_of(steps)[1]):
        at = 0 if index == 1 or node.attrs.get("direction") == "reverse" else count - 1
        last.append(part(b, part(b, steps, 0, at, at + 1), 1, index, index + 1))
    return [steps, reshaped(b, b.Concat(*last, axis=1), shape_of(steps)[1:])]


def _is_usual(node: Node) -> bool:
    usual = _USUAL_ACTIVATIONS[node.kind] * shape_of(node.inputs[1])[0]
    has_extras = "clip" in node.attrs or node.attrs.get("input_forget") or operands(node, 8)[_PEEPHOLES] is not ABSENT
    return node.kind != "RNN" and not has_extras and list(node.attrs.get("activations", usual)) == usual


def _activations(node: Node) -> list[_Activation] | None:
    """Those of all directions, unless one is unknown or it is in doubt which parameters are whose."""
    names = node.attrs.get("activations") or _USUAL_ACTIVATIONS[node.kind] * shape_of(node.inputs[1])[0]
    if any(name not in _ACTIVATION_PARAMETERS for name in names):
        return None
    found: list[_Activation] = [(name, {}) for name in names]
    for parameter in ("alpha", "beta"):
        takers = [attrs for name, attrs in found if parameter in _ACTIVATION_PARAMETERS[name]]
        given = node.attrs.get(f"activation_{parameter}", ())
        if takers and len(takers) != len(given):
            return None
        for attrs, number in zip(takers, given):
            attrs[parameter] = number
    return found


def _by_direction(b: Rewriter, node: Node, run: _Run) -> Sequence[Value] | None:
    activations = _activations(node)
    if not activations or node.attrs.get("layout") or has_empty_operand(node):
        return None
    if b.knowledge.opset < FIRST_OPSET_WITH_WHERE:
        return None
    sequence, weights, recurrence, biases, lengths, *states, peepholes = operands(node, 8)
    steps, batch, _ = shape_of(sequence)
    lengths = _checked_lengths(b, lengths, steps)
    direction, each = node.attrs.get("direction", "forward"), len(_USUAL_ACTIVATIONS[node.kind])
    results = []
    for index in range(shape_of(weights)[0]):
        own = partial(_of_direction, b, index)
        layer = _Layer(
            node=node,
            sequence=sequence,
            weights=own(weights),
            recurrence=own(recurrence),
            biases=own(biases),
            states=[own(state) for state in states[: 2 if node.kind == "LSTM" else 1]],
            peepholes=own(peepholes),
            activations=activations[index * each : (index + 1) * each],
            lengths=lengths,
        )
        if direction == "reverse" or index == 1:
            outputs, *last = run(b, replace(layer, sequence=_reversed(b, sequence, lengths)))
            outputs = _reversed(b, outputs, lengths)
        else:
            outputs, *last = run(b, layer)
        outputs = _real_steps(b, layer, outputs, 0)
        results.append([reshaped(b, outputs, [steps, 1, batch, layer.hidden]), *last])
    return [b.Concat(*parts, axis=0 if slot else 1) for slot, parts in enumerate(zip(*results))]


def _of_direction(b: Rewriter, index: int, operand: Value) -> Value:
    return operand if operand is ABSENT else part(b, operand, 0, index, index + 1)


# Rows of different lengths.


def _checked_lengths(b: Rewriter, lengths: Value, steps: int) -> Value:
    """A length that the layer would refuse still fails."""
    if lengths is ABSENT or (isinstance(lengths, Constant) and (lengths.numpy() == steps).all()):
        return ABSENT
    checked = toolkit(b).checked(Buffer(lengths, shape_of(lengths)), steps)
    return reshaped(b, b.Cast(checked, to=TensorProto.INT64), [1, *shape_of(lengths), 1])


def _positions(steps: int) -> Array:
    return np.arange(steps, dtype=np.int64).reshape(steps, 1, 1)


def _real_steps(b: Rewriter, layer: _Layer, values: Value, filler: int) -> Value:
    """`filler` stands in the steps after each row's last."""
    if layer.lengths is ABSENT:
        return values
    kept: Value = b.Where(b.Less(_positions(shape_of(values)[0]), layer.lengths), values, filler)
    return kept


def _last_step(b: Rewriter, layer: _Layer, states: Value) -> Value:
    """Of each row. As in onnxruntime, it is zeros for a row without steps."""
    steps = shape_of(states)[0]
    if layer.lengths is ABSENT:
        return part(b, states, 0, steps - 1, steps)
    return toolkit(b).reduce("ReduceSum", b.Where(b.Equal(_positions(steps) + 1, layer.lengths), states, 0), [0])


def _reversed(b: Rewriter, values: Value, lengths: Value) -> Value:
    """Each row's real steps in the opposite order. The others stay behind them."""
    steps, batch, width = shape_of(values)
    positions = _positions(steps)
    if lengths is ABSENT:
        backwards: Value = b.Gather(values, positions.ravel()[::-1].copy(), axis=0)
        return backwards
    sources = b.Where(b.Less(positions, lengths), b.Sub(lengths, positions + 1), positions)
    rows = b.Add(b.Mul(sources, batch), np.arange(batch, dtype=np.int64).reshape(1, batch, 1))
    picked = b.Gather(reshaped(b, values, [steps * batch, width]), reshaped(b, rows, [steps * batch]), axis=0)
    return reshaped(b, picked, [steps, batch, width])


# The toolchain's own layer.


def _natively(b: Rewriter, layer: _Layer) -> list[Value]:
    node, (steps, batch, _) = layer.node, shape_of(layer.sequence)
    attrs = {name: node.attrs[name] for name in ("hidden_size", "linear_before_reset") if name in node.attrs}
    inputs = [layer.sequence, layer.weights, layer.recurrence, layer.biases, ABSENT, *layer.states]
    while inputs[-1] is ABSENT:
        inputs.pop()
    outputs, *last = b.apply(Op(node.kind, attrs, 1 + len(layer.states)), inputs, b.label)
    outputs = reshaped(b, outputs, [steps, batch, layer.hidden])
    if layer.lengths is ABSENT:
        return [outputs, *last]
    results = [outputs, _last_step(b, layer, outputs)]
    return [*results, _last_cell(b, layer, outputs)] if _asks_for_the_cell(node) else results


def _row_by_row(b: Rewriter, layer: _Layer) -> list[Value]:
    results = []
    for row in range(shape_of(layer.sequence)[1]):
        sequence, *states = (v if v is ABSENT else part(b, v, 1, row, row + 1) for v in (layer.sequence, *layer.states))
        results.append(_natively(b, replace(layer, sequence=sequence, states=states)))
    return [b.Concat(*rows, axis=1) for rows in zip(*results)]


def _asks_for_the_cell(node: Node) -> bool:
    return any(result.is_used for result in node.outputs[_LAST_CELL:])


def _last_cell(b: Rewriter, layer: _Layer, outputs: Value) -> Value:
    """An LSTM gives no cell but that of the buffer's last step.

    The hidden states give the gates of all steps at once, though. Each step keeps a share of the cell and adds to it,
    and two such steps make one, so they are joined in pairs until one is left.
    """
    steps, _, hidden = shape_of(outputs)
    first, cell = _initial_states(b, layer)
    earlier = b.Concat(first, part(b, outputs, 0, 0, steps - 1), axis=0) if steps > 1 else first
    gates = b.Add(_projected(b, layer), b.MatMul(earlier, _matrix(b, layer.recurrence)))
    entering, _, forgetting, candidate = _gates(b, gates, hidden)
    kept = _real_steps(b, layer, b.Sigmoid(forgetting), 1)
    added = _real_steps(b, layer, b.Mul(b.Sigmoid(entering), b.Tanh(candidate)), 0)
    while steps > 1:
        if steps % 2:  # The first step has no partner, so it is taken.
            cell = b.Add(b.Mul(cell, part(b, kept, 0, 0, 1)), part(b, added, 0, 0, 1))
        halves = [(start, steps, 2) for start in (steps % 2, steps % 2 + 1)]
        (kept_1, kept_2), (added_1, added_2) = ([toolkit(b).slice(v, 0, *h) for h in halves] for v in (kept, added))
        kept, added, steps = b.Mul(kept_1, kept_2), b.Add(b.Mul(added_1, kept_2), added_2), steps // 2
    last: Value = b.Where(b.Less(0, layer.lengths), b.Add(b.Mul(cell, kept), added), 0)
    return last


# Step by step.


def _step_by_step(b: Rewriter, layer: _Layer) -> list[Value]:
    projected, states, history = _projected(b, layer), _initial_states(b, layer), []
    for index in range(shape_of(projected)[0]):
        states = _STEPS[layer.node.kind](b, layer, part(b, projected, 0, index, index + 1), *states)
        history.append(states)
    stacked = [b.Concat(*each, axis=0) for each in zip(*history)]
    return [stacked[0], *(states if layer.lengths is ABSENT else (_last_step(b, layer, each) for each in stacked))]


def _initial_states(b: Rewriter, layer: _Layer) -> list[Value]:
    zeros = np.zeros((1, shape_of(layer.sequence)[1], layer.hidden), dtype_of(layer.sequence))
    return [b.value(zeros) if state is ABSENT else state for state in layer.states]


def _matrix(b: Rewriter, weights: Value) -> Value:
    """[1, outputs, inputs] as [inputs, outputs]."""
    if isinstance(weights, Constant):
        return new_weight(b, weights, "matrix", lambda array: array[0].T)
    return transposed(b, reshaped(b, weights, shape_of(weights)[1:]), [1, 0])


def _projected(b: Rewriter, layer: _Layer) -> Value:
    """What the input and the biases add to the gates, for all steps at once."""
    product: Value = b.MatMul(layer.sequence, _matrix(b, layer.weights))
    if layer.biases is ABSENT:
        return product
    width = shape_of(product)[2]
    of_input, of_state = _gates(b, layer.biases, width)
    if layer.node.attrs.get("linear_before_reset"):  # The last gate's is added before the reset.
        zeros = np.zeros((1, layer.hidden), dtype_of(product))
        of_state = b.Concat(part(b, of_state, 1, 0, 2 * layer.hidden), zeros, axis=1)
    return plus(b, product, b.Add(of_input, of_state))


def _gates(b: Rewriter, joined: Value, width: int) -> list[Value]:
    shape = shape_of(joined)
    return [part(b, joined, len(shape) - 1, start, start + width) for start in range(0, shape[-1], width)]


def _activated(b: Rewriter, layer: _Layer, which: int, value: Value, *, clips: bool = True) -> Value:
    if clips and (limit := layer.node.attrs.get("clip")) is not None:
        value = b.Min(b.Max(value, -limit), limit)
    kind, attrs = layer.activations[which]
    return b.apply(Op(kind, attrs), [value], b.label)[0]


def _rnn_step(b: Rewriter, layer: _Layer, given: Value, state: Value) -> list[Value]:
    return [_activated(b, layer, 0, b.Add(given, b.MatMul(state, _matrix(b, layer.recurrence))))]


def _gru_step(b: Rewriter, layer: _Layer, given: Value, state: Value) -> list[Value]:
    hidden, matrix = layer.hidden, _matrix(b, layer.recurrence)
    for_gates, for_candidate = part(b, matrix, 1, 0, 2 * hidden), part(b, matrix, 1, 2 * hidden, 3 * hidden)
    gates = b.Add(part(b, given, 2, 0, 2 * hidden), b.MatMul(state, for_gates))
    update, reset = _gates(b, _activated(b, layer, 0, gates), hidden)
    if layer.node.attrs.get("linear_before_reset"):
        bias = ABSENT if layer.biases is ABSENT else part(b, layer.biases, 1, 5 * hidden, 6 * hidden)
        recalled = b.Mul(reset, plus(b, b.MatMul(state, for_candidate), bias))
    else:
        recalled = b.MatMul(b.Mul(reset, state), for_candidate)
    candidate = _activated(b, layer, 1, b.Add(part(b, given, 2, 2 * hidden, 3 * hidden), recalled))
    return [b.Add(candidate, b.Mul(update, b.Sub(state, candidate)))]


def _lstm_step(b: Rewriter, layer: _Layer, given: Value, state: Value, cell: Value) -> list[Value]:
    gates = _gates(b, b.Add(given, b.MatMul(state, _matrix(b, layer.recurrence))), layer.hidden)

    def opened(gate: int, seen: Value) -> Value:
        if layer.peepholes is ABSENT:
            return _activated(b, layer, 0, gates[gate])
        peephole = _gates(b, layer.peepholes, layer.hidden)[gate]
        return _activated(b, layer, 0, b.Add(gates[gate], b.Mul(seen, peephole)))

    entering = opened(0, cell)
    kept = b.Sub(1, entering) if layer.node.attrs.get("input_forget") else opened(2, cell)
    cell = b.Add(b.Mul(kept, cell), b.Mul(entering, _activated(b, layer, 1, gates[3])))
    return [b.Mul(opened(1, cell), _activated(b, layer, 2, cell, clips=False)), cell]


_STEPS: dict[str, Callable[..., list[Value]]] = {"GRU": _gru_step, "LSTM": _lstm_step, "RNN": _rnn_step}
