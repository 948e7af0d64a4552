"""From what calibration saw to the range that each activation's grid covers."""

import math
from typing import TypeAlias

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import Array
from graphgear.quantisation.grids import Range
from graphgear.quantisation.layers import varies_by_channel_at_most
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
_SPREAD = 1.5
_ROOM_FOR_A_MASK = 16
"""How far a masked score lies below every other. Its share of a softmax is then about 1e-7."""
_LEAST_SPAN_OF_SCORES = 28
"""A gear's padding is masked in integers only on a grid that spans this much."""


def find_ranges(roles: Roles, statistics: Statistics) -> dict[Value, Range]:
    """A value that no request reached has none, nor has one that was infinite."""
    ranges: dict[Value, Range] = {}
    for value in dict.fromkeys(value for node in roles.of for value in roles.activations(node)):
        if isinstance(value, Constant):
            array = value.numpy()
            ranges[value] = Range.of(array[array > MASK_LEVEL] if value in roles.masked else array)
        elif value in statistics.extremes:
            ranges[value] = _range_of(value, statistics.extremes[value], roles)
    _make_room_for_masks(ranges, roles)
    return {value: each for value, each in ranges.items() if math.isfinite(each.high - each.low)}


def _make_room_for_masks(ranges: dict[Value, Range], roles: Roles) -> None:
    """A mask's huge number saturates. It need only push the highest score well below the lowest."""
    masked = [value for value in ranges if value in roles.masked]
    span = max((ranges[value].high - ranges[value].low for value in masked), default=0)
    room = _ROOM_FOR_A_MASK * max([1, *(_divisor(value.producer) for value in masked if value in roles.signal)])
    for value in masked:
        ranges[value] = Range(ranges[value].low - span - room, ranges[value].high)
    for value, each in ranges.items():
        if any(reader.kind == "Softmax" for reader in value.users):
            ranges[value] = each._replace(low=min(each.low, each.high - _LEAST_SPAN_OF_SCORES))


def _divisor(node: Node | None) -> float:
    """By how much a node shrinks scores that have been masked."""
    if node is None or node.kind not in ("Div", "Mul"):
        return 1
    sizes = [float(np.abs(each.numpy()).mean()) or 1 for each in node.inputs if isinstance(each, Constant)]
    return math.prod(sizes) ** (1 if node.kind == "Div" else -1)


def _range_of(value: Value, seen: Extremes, roles: Roles) -> Range:
    if value.producer and value.producer.kind in _RESULTS:
        return _RESULTS[value.producer.kind]
    if value in roles.signal:
        # The fewer elements were seen, the further the next may lie beyond them.
        margin = 1 + _SPREAD / math.sqrt(seen.samples + _SPREAD**2)
        seen = Extremes(margin * seen.low, margin * seen.high, seen.samples)
    visible = visible_part(value, seen)
    low, high = float(visible.low.min()), float(visible.high.max())
    if value not in roles.signal and low == high == 0:
        return Range(0, 1)  # A mask, perhaps, that no request has set.
    return Range(low, high)


def visible_part(value: Value, seen: Extremes) -> Extremes:
    """The extremes, cut to what the value's readers can tell apart."""
    low, high = _visible(value, seen.low.shape)
    return Extremes(np.clip(seen.low, low, high), np.clip(seen.high, low, high), seen.samples)


def _visible(value: Value, channels: tuple[int, ...]) -> Limits:
    low: Array | float = math.inf
    high: Array | float = -math.inf
    for reader in readers_of(value):
        limits = _visible_to(reader, value, channels)
        low, high = np.minimum(low, limits[0]), np.maximum(high, limits[1])
    return (low, high) if np.all(low < high) else _EVERYTHING


def _visible_to(reader: Node, value: Value, channels: tuple[int, ...]) -> Limits:
    if reader.kind in _FLAT_OUTSIDE:
        return _FLAT_OUTSIDE[reader.kind]
    if reader.kind == "HardSigmoid" and (slope := reader.attrs.get("alpha", 0.2)) > 0:
        offset = reader.attrs.get("beta", 0.5)
        return -offset / slope, (1 - offset) / slope
    if reader.kind == "Clip" and reader.inputs[0] is value:
        low, high = [*reader.inputs, ABSENT, ABSENT][1:3]
        return _number(low, -math.inf), _number(high, math.inf)
    if reader.kind in ("Add", "Mul"):
        other = reader.inputs[1 - reader.inputs.index(value)]
        if isinstance(other, Constant) and varies_by_channel_at_most(other, channels):
            return _visible_through(reader, other.numpy(), channels)
        if reader.kind == "Mul" and (opening := _start_of_gate(other, value)):
            return _visible_to(opening, value, channels)[0], math.inf  # An x that shuts the gate does not matter.
    return _EVERYTHING


def _visible_through(node: Node, numbers: Array, channels: tuple[int, ...]) -> Limits:
    numbers = numbers.reshape(channels if numbers.size > 1 else ())
    low, high = _visible(node.output, channels)
    if not np.isfinite(numbers).all():
        return _EVERYTHING
    if node.kind == "Add":
        return low - numbers, high - numbers
    return (low / numbers, high / numbers) if (numbers > 0).all() else _EVERYTHING


def _start_of_gate(gate: Value, x: Value) -> Node | None:
    """The node that reads x, if the gate is a sigmoid of x or of a multiple of it."""
    node = gate.producer
    if node is None or node.kind not in ("HardSigmoid", "Sigmoid"):
        return None
    if node.inputs[0] is x:
        return node
    scaling = node.inputs[0].producer
    is_scaling = scaling and scaling.kind == "Mul" and any(isinstance(each, Constant) for each in scaling.inputs)
    return scaling if scaling and is_scaling and x in scaling.inputs else None


def _number(value: Value, otherwise: float) -> float:
    return float(value.numpy().item()) if isinstance(value, Constant) else otherwise
