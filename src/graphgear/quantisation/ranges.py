"""From what calibration saw to the range that each activation's grid covers."""

import math
from typing import TypeAlias

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import Array
from graphgear.quantisation.grids import Range
from graphgear.quantisation.roles import MASK_LEVEL, Roles, readers_of
from graphgear.quantisation.statistics import Extremes, Statistics

Limits: TypeAlias = tuple[Array | float, Array | float]

_EVERYTHING = (-math.inf, math.inf)
_FLAT_OUTSIDE: dict[str, Limits] = {
    "Gelu": (-4.5, math.inf),
    "HardSwish": (-3, math.inf),
    "Relu": (0, math.inf),
    "Sigmoid": (-12, 12),
    "Tanh": (-6, 6),
}
"""Past these limits the operator's result no longer changes, as far as 16 bits can tell."""
_PROBABILITY = Range(0, 1 - 2**-16, is_certain=True)
_RESULTS = {"Sigmoid": _PROBABILITY, "Softmax": _PROBABILITY, "Tanh": Range(-1, 1 - 2**-15, is_certain=True)}
"""In 16 bits these give the scales that integer kernels insist on."""
_ROOM_FOR_A_MASK = 16
"""How far a masked score lies below every other. Its share of a softmax is then about 1e-7."""
_LEAST_SPAN_OF_SCORES = 28


def find_ranges(roles: Roles, statistics: Statistics) -> dict[Value, Range]:
    """A value that no request reached has none, nor has one that was infinite."""
    ranges: dict[Value, Range] = {}
    for value in dict.fromkeys(value for node in roles.of for value in roles.activations(node)):
        if isinstance(value, Constant):
            array = value.numpy()
            ranges[value] = Range.of(array[array > MASK_LEVEL] if value in roles.masked else array)
        elif value in statistics.extremes:
            ranges[value] = _range_of(value, statistics.extremes[value], roles)

    # A mask's huge number saturates. It need only push the highest score well below the lowest.
    masked = [value for value in ranges if value in roles.masked]
    depth = max((ranges[value].high - ranges[value].low for value in masked), default=0) + _ROOM_FOR_A_MASK
    for value in masked:
        ranges[value] = Range(ranges[value].low - depth, ranges[value].high)
    for value, each in ranges.items():  # Padding is masked in integers only on a grid that spans enough.
        if any(reader.kind == "Softmax" for reader in value.users):
            ranges[value] = each._replace(low=min(each.low, each.high - _LEAST_SPAN_OF_SCORES))
    return {value: each for value, each in ranges.items() if math.isfinite(each.high - each.low)}


def _range_of(value: Value, seen: Extremes, roles: Roles) -> Range:
    if value.producer and value.producer.kind in _RESULTS:
        return _RESULTS[value.producer.kind]
    visible = visible_part(value, seen)
    low, high = float(visible.low.min()), float(visible.high.max())
    if value not in roles.signal and low == high == 0:
        return Range(0, 1)  # A mask, perhaps, that no request has set.
    return Range(low, high)


def visible_part(value: Value, seen: Extremes) -> Extremes:
    """The extremes, cut to what the value's readers can tell apart."""
    low, high = _visible(value)
    if np.ndim(low) and np.shape(low) != seen.low.shape:
        low, high = np.min(low), np.max(high)
    return Extremes(np.clip(seen.low, low, high), np.clip(seen.high, low, high))


def _visible(value: Value) -> Limits:
    low: Array | float = math.inf
    high: Array | float = -math.inf
    for reader in readers_of(value):
        limits = _visible_to(reader, value)
        low, high = np.minimum(low, limits[0]), np.maximum(high, limits[1])
    return (low, high) if np.all(low < high) else _EVERYTHING


def _visible_to(reader: Node, value: Value) -> Limits:
    if reader.kind in _FLAT_OUTSIDE:
        return _FLAT_OUTSIDE[reader.kind]
    if reader.kind == "HardSigmoid" and (slope := reader.attrs.get("alpha", 0.2)) > 0:
        offset = reader.attrs.get("beta", 0.5)
        return -offset / slope, (1 - offset) / slope
    if reader.kind == "Clip" and reader.inputs[0] is value:
        low, high = [*reader.inputs, ABSENT, ABSENT][1:3]
        return _number(low, -math.inf), _number(high, math.inf)
    if reader.kind not in ("Add", "Mul"):
        return _EVERYTHING
    other = reader.inputs[1 - reader.inputs.index(value)]
    if isinstance(other, Constant):
        array, (low_after, high_after) = other.numpy(), _visible(reader.output)
        if reader.kind == "Add" and np.isfinite(array).all() and array.size == max(array.shape, default=1):
            return low_after - array, high_after - array
        if reader.kind == "Mul" and (array > 0).all() and array.size == max(array.shape, default=1):
            return low_after / array, high_after / array
    elif reader.kind == "Mul" and (gate := other.producer) and gate.kind in ("HardSigmoid", "Sigmoid"):
        # In x * gate(x), an x that shuts the gate does not matter.
        first = gate if gate.inputs[0] is value else gate.inputs[0].producer
        if first is gate or (first and first.kind == "Mul" and _is_scaling_of(first, value)):
            return _visible_to(first, value)[0], math.inf
    return _EVERYTHING


def _is_scaling_of(node: Node, value: Value) -> bool:
    return value in node.inputs and any(isinstance(each, Constant) for each in node.inputs)


def _number(value: Value, otherwise: float) -> float:
    return float(value.numpy().item()) if isinstance(value, Constant) else otherwise
