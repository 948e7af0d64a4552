"""Cutting a prompt into pieces along a causal dimension, and joining what the pieces give."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.plan.padding import span
from graphgear.plan.schema import Causal


def cut_pieces(
    causal: Causal, feeds: Mapping[str, Any], lengths: Sequence[int], later_switches: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    """The feeds of each piece. The carried inputs are left as they are."""
    start, whole = 0, sum(lengths)
    for length in lengths:
        piece, stop = dict(feeds), start + length
        for name, axis in causal.places:
            piece[name] = span(piece[name], axis, start, stop)
        for name, axis in causal.totals:
            piece[name] = span(piece[name], axis, 0, piece[name].shape[axis] - (whole - stop))
        if start:
            piece |= {name: np.full_like(feeds[name], value) for name, value in later_switches.items()}
        yield piece
        start = stop


def join_pieces(causal: Causal, answers: Iterator[Mapping[str, Any]]) -> dict[str, Any]:
    """An output that does not follow the dimension is the last piece's, so no earlier one is kept."""
    parts: dict[str, list[Any]] = {name: [] for name in causal.output_axes}
    last: Mapping[str, Any] = {}
    for last in answers:
        for name, earlier in parts.items():
            earlier.append(last[name])
    return {**last, **{name: np.concatenate(parts[name], axis) for name, axis in causal.output_axes.items()}}
