"""Calibration: what the requests show of each activation. No tensor is kept."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import Array, TensorType, dtype_code
from graphgear.files.request_files import Feeds
from graphgear.interpreting.interpreter import Apply
from graphgear.operators.call import AskOnnx, OpCall
from graphgear.operators.table import operator_of
from graphgear.quantisation.layers import along, as_layer, other_axes
from graphgear.quantisation.roles import MASK_LEVEL, Roles, in_order
from graphgear.quantisation.running import Runner

_LOWEST_SCORE = MASK_LEVEL / 10
"""Anything lower has been masked, and perhaps scaled afterwards."""
POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


@dataclass
class Extremes:
    """Of each channel if it is known where those lie, or else of the whole. Both broadcast against the value."""

    low: Array
    high: Array
    samples: int
    """How many elements each pair is of."""


@dataclass
class Statistics:
    """What no request reaches is in none of these. The counts are sums over all requests."""

    extremes: dict[Value, Extremes] = field(default_factory=dict)
    elements: Counter[Node] = field(default_factory=Counter)
    """Of the first result of each node that ran."""
    multiply_adds: Counter[Node] = field(default_factory=Counter)


def calibrate(program: Program, roles: Roles, requests: Iterable[Feeds]) -> Statistics:
    statistics, axes, runner = Statistics(), _channel_axes(program), Runner(program)
    wanted = {value for node in roles.of for value in roles.activations(node) if not isinstance(value, Constant)}

    def watch(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        given = [(value, array) for value, array in zip(node.inputs, inputs) if _comes_from_outside(value)]
        for value, array in (*given, *zip(node.outputs, results)):
            if value in wanted:
                real = array[array > _LOWEST_SCORE] if value in roles.masked else array
                _include(statistics.extremes, value, real, None if value in roles.masked else axes.get(value))
        if node in roles.of:
            statistics.elements[node] += np.size(results[0])
        if operator_of(node.op).multiply_adds:
            statistics.multiply_adds[node] += _multiply_adds(node, inputs, results[0])
        return results

    for feeds in requests:
        runner.run(feeds, watch)
    return statistics


def _comes_from_outside(value: Value) -> bool:
    """A parameter, or a result of control flow, is seen only where it is read."""
    return value.producer is None or bool(value.producer.bodies)


def _channel_axes(program: Program) -> dict[Value, int]:
    """Counted from the end. A layer knows where its channels are, and the nodes after it mostly keep them there."""
    axes: dict[Value, int] = {}
    for node in in_order(program.main):
        if layer := as_layer(node):
            axes[node.output] = layer.channel_axis
            axes.setdefault(node.inputs[0], layer.channel_axis)
        elif node.kind == "LayerNormalization":
            axes[node.output] = -1
        elif operator_of(node.op).is_pointwise or node.kind in POOLS:
            known = [axes[value] for value in node.inputs if value in axes]
            axes.update(zip(node.outputs, known))
    return axes


def _include(found: dict[Value, Extremes], value: Value, array: Array, axis: int | None) -> None:
    if axis is not None and array.ndim >= -axis:
        others = other_axes(array, axis)
        low, high = along(array.min(others, initial=0), axis), along(array.max(others, initial=0), axis)
    else:
        low, high = np.asarray(array.min(initial=0)), np.asarray(array.max(initial=0))
    before = found.get(value, Extremes(low, high, 0))
    samples = before.samples + array.size // max(low.size, 1)
    if before.low.shape != low.shape:  # The axis is not one of channels after all.
        before, low, high = Extremes(before.low.min(), before.high.max(), 0), low.min(), high.max()
    found[value] = Extremes(np.minimum(before.low, low), np.maximum(before.high, high), samples)


def _multiply_adds(node: Node, inputs: list[Any], result: Any) -> int:
    rule = operator_of(node.op).multiply_adds
    operands = [
        value if array is None else Value(value.name, TensorType(dtype_code(array.dtype), array.shape))
        for value, array in zip(node.inputs, inputs)
    ]
    try:
        count: Any = rule(OpCall(node.op, operands), np.shape(result)) if rule else 0
    except AskOnnx:
        return 0
    return int(count)
