"""Padding a request up to a gear, splitting it, and cutting the results back. The compile tests this very code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.plan.data import Array
from graphgear.plan.schema import Crop, PaddedAxis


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


def crop_outputs(outputs: Mapping[str, Any], axes: Sequence[PaddedAxis], sizes: Sequence[int]) -> dict[str, Any]:
    """Cut outputs back to a request in which each of `axes` had the size in `sizes`."""
    cut = dict(outputs)
    for axis, size in zip(axes, sizes):
        for crop in axis.crops:
            cut[crop.output] = span(cut[crop.output], crop.axis, 0, cropped_size(crop, size))
    return cut


def split_feeds(feeds: Mapping[str, Any], axis: PaddedAxis, start: int, stop: int) -> dict[str, Any]:
    return {**feeds, **{name: span(feeds[name], index, start, stop) for name, index in axis.places}}


def join_outputs(parts: Sequence[Mapping[str, Any]], axis: PaddedAxis) -> dict[str, Any]:
    """An output that does not follow the axis is the same in every part."""
    joined = {crop.output: np.concatenate([part[crop.output] for part in parts], crop.axis) for crop in axis.crops}
    return {**parts[0], **joined}


def span(array: Array, axis: int, start: int, stop: int) -> Array:
    return np.ascontiguousarray(array[(slice(None),) * axis + (slice(start, stop),)])
