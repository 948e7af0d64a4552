"""The best gears on one dimension, exactly."""

from typing import Any

import numpy as np
import numpy.typing as npt

from graphgear.base.limits import MAX_PLANNING_CELLS
from graphgear.errors import LimitError

Numbers = npt.NDArray[Any]


def best_sizes(sizes: Numbers, counts: Numbers, gears: int) -> Numbers:
    """At most `gears` of the sizes, so that rounding every request up to one of them costs least."""
    distinct, where = np.unique(sizes, return_inverse=True)
    if len(distinct) <= gears:
        return distinct
    if len(distinct) * gears > MAX_PLANNING_CELLS:
        raise LimitError(
            f"{len(distinct):,} distinct sizes times {gears} gears pass the limit of {MAX_PLANNING_CELLS:,}",
            fix="Ask for fewer gears, or round the sizes up first.",
        )
    below = np.r_[0, np.cumsum(np.bincount(where, counts).astype(np.int64))]
    cost = distinct * below[1:]  # Of all requests up to each size, with the last gear at that size.
    starts = []
    for _ in range(gears - 1):
        cost, start = _with_another_gear(np.r_[0, cost], distinct, below)
        starts.append(start)
    chosen = [len(distinct) - 1]
    for start in reversed(starts):
        chosen += [start[chosen[-1]] - 1] if start[chosen[-1]] else []
    return distinct[chosen[::-1]]


def _with_another_gear(earlier: Numbers, sizes: Numbers, below: Numbers) -> tuple[Numbers, Numbers]:
    """For a new last gear at each size: the least cost, and the first size that it then serves.

    That start never falls as the gear grows. So the middle gear of a span bounds the search for both halves, and all
    spans of one level of halving are searched at once.
    """
    cost, start = np.empty_like(sizes), np.empty(len(sizes), np.int32)
    low, high = np.array([0]), np.array([len(sizes) - 1])
    least, most = low, high
    while len(low):
        middle = (low + high) // 2
        widths = np.minimum(most, middle) - least + 1
        offsets = np.cumsum(widths) - widths
        span = np.repeat(np.arange(len(middle)), widths)
        tried = np.arange(len(span)) + (least - offsets)[span]
        costs = earlier[tried] + sizes[middle][span] * (below[middle + 1][span] - below[tried])
        cost[middle] = np.minimum.reduceat(costs, offsets)
        start[middle] = best = np.maximum.reduceat(np.where(costs == cost[middle][span], tried, 0), offsets)
        halves = np.r_[low, middle + 1], np.r_[middle - 1, high], np.r_[least, best], np.r_[best, most]
        low, high, least, most = (bounds[halves[0] <= halves[1]] for bounds in halves)
    return cost, start
