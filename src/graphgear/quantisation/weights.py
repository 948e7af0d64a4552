"""Weights as signed 8-bit integers, with a scale for each channel."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from graphgear.core.graph import Constant, Value, constant
from graphgear.core.types import Array
from graphgear.errors import ModelError
from graphgear.quantisation.grids import WIDE, Grid, Range
from graphgear.quantisation.layers import along, as_layer, other_axes
from graphgear.quantisation.roles import Roles

LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**30
_SMALLEST_SCALE = 1e-20


class Integers(NamedTuple):
    values: Constant
    scales: Array


Weights: TypeAlias = dict[tuple[Constant, int | None], Integers]
"""By the float weight and the axis of its scales. All the readers that agree on that axis share one copy."""


def quantise_weights(roles: Roles, ranges: Mapping[Value, Range]) -> Weights:
    least: dict[tuple[Constant, int | None], Array] = {}
    for node, weights in roles.weights.items():
        for weight in weights.values():
            key = (weight.constant, weight.axis)
            least.setdefault(key, np.asarray(_SMALLEST_SCALE))
            # A bias is counted in the product of two scales, and must fit 32 bits although its channel is all but dead.
            if (layer := as_layer(node)) and node.inputs[0] in ranges:
                step = Grid.over(ranges[node.inputs[0]], WIDE).scale
                least[key] = np.maximum(least[key], np.abs(layer.bias) / (step * _LARGEST_BIAS))
    return {key: _integers(*key, scales) for key, scales in least.items()}


def _integers(weight: Constant, axis: int | None, least_scales: Array) -> Integers:
    array = weight.numpy()
    others = other_axes(array, axis)
    largest = np.maximum(array.max(others, initial=0), -array.min(others, initial=0))
    if not np.isfinite(largest).all():
        raise ModelError(f'the weight "{weight.name}" holds NaN or infinity', fix="Compile without --quantise.")
    scales = np.asarray(np.maximum(largest / LARGEST_WEIGHT, least_scales), np.float32)
    steps = array / (scales if axis is None else along(scales, axis, array.ndim))
    return Integers(constant(np.rint(steps, out=steps), np.int8, weight.name), scales)
