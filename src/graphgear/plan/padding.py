"""Padding a request up to a gear, splitting it, and cutting the results back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphgear.plan.data import Array
from graphgear.plan.schema import Crop, PaddedAxis


class Seams(NamedTuple):
    """Where a request is cut into parts, and where the parts' outputs are joined."""

    places: Sequence[tuple[str, int]]
    output_axes: Mapping[str, int]


def cropped_size(crop: Crop, size: int) -> int:
    return (size * crop.scale + crop.offset) // crop.divisor


def filler(values: Mapping[str, Any], name: str, dtype: np.dtype[Any]) -> Array:
    """The scalar with which an input is filled up."""
    return np.array(values.get(name, "" if dtype.kind in "OU" else 0), dtype)


def pad_feeds(
    feeds: Mapping[str, Any], shapes: Mapping[str, Sequence[int]], values: Mapping[str, Any]
) -> dict[str, Any]:
    padded = dict(feeds)
    for name, array in feeds.items():
        if name in shapes and array.shape != tuple(shapes[name]):
            padded[name] = np.full(shapes[name], filler(values, name, array.dtype), array.dtype)
            padded[name][tuple(map(slice, array.shape))] = array
    return padded


def leading_corner(array: Array, sizes: Mapping[int, int]) -> Array:
    """An array cut to these sizes on some axes."""
    corner = array[tuple(slice(sizes.get(axis)) for axis in range(array.ndim))] if sizes else array
    return array if corner.shape == array.shape else np.ascontiguousarray(corner)


def seams_of(axis: PaddedAxis) -> Seams:
    return Seams(axis.places, {crop.output: crop.axis for crop in axis.crops})


def split_feeds(feeds: Mapping[str, Any], seams: Seams, start: int, stop: int) -> dict[str, Any]:
    part = dict(feeds)
    for name, axis in seams.places:
        part[name] = span(part[name], axis, start, stop)
    return part


def join_outputs(parts: Sequence[Mapping[str, Any]], seams: Seams) -> dict[str, Any]:
    """An output that does not follow the dimension is the same in every part."""
    joined = {name: np.concatenate([part[name] for part in parts], axis) for name, axis in seams.output_axes.items()}
    return {**parts[0], **joined}


def span(array: Array, axis: int, start: int, stop: int) -> Array:
    return np.ascontiguousarray(array[(slice(None),) * axis + (slice(start, stop),)])
