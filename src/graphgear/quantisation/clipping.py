"""Clipping. In 8 bits, it may cost less to saturate a few outliers than to stretch the steps over them."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.types import Array
from graphgear.interpreting.interpreter import Apply
from graphgear.quantisation.bench import Bench
from graphgear.quantisation.grids import NARROW, Range
from graphgear.quantisation.running import Runner
from graphgear.quantisation.scheme import Scheme

_BINS = 512
_SHARES = np.linspace(1, 0.25, 16)
"""What each end of a range is tried at."""


def clip_ranges(scheme: Scheme, bench: Bench) -> Scheme:
    """Give each activation the narrow range with the least squared error."""
    roles = scheme.roles
    ranges = {
        value: each
        for value, each in scheme.ranges.items()
        if value in roles.signal and value not in roles.masked and not each.is_certain and each.low < each.high
    }
    histograms: defaultdict[Value, Array] = defaultdict(lambda: np.zeros(_BINS))

    def count(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        for value, array in zip(node.outputs, results):
            if value in ranges:
                histograms[value] += _histogram(array, ranges[value])
        return results

    runner = Runner(scheme.program)
    for answer in bench.answers("clipping ranges"):
        runner.run(answer.feeds, count)
    return replace(scheme, clipped={value: _best_range(counts, ranges[value]) for value, counts in histograms.items()})


def _histogram(array: Array, range_: Range) -> Array:
    """What lies outside the range counts as its end, since no reader tells the two apart."""
    positions = (array.ravel() - range_.low) * (_BINS / (range_.high - range_.low))
    return np.bincount(positions.clip(0, _BINS - 1).astype(np.intp), minlength=_BINS)


def _best_range(counts: Array, range_: Range) -> Range:
    centres = range_.low + (np.arange(_BINS) + 0.5) * (range_.high - range_.low) / _BINS
    lows, highs = range_.low * _SHARES, range_.high * _SHARES
    below = np.maximum(lows[:, None] - centres, 0) ** 2 @ counts
    above = np.maximum(centres - highs[:, None], 0) ** 2 @ counts
    steps = (highs - lows[:, None]) / (2**NARROW - 1)
    errors = below[:, None] + above + counts.sum() * steps**2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Range(float(lows[low]), float(highs[high]))
