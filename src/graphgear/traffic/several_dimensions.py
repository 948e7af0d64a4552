"""Good gears on several dimensions, with a bound on the best. The exact problem is NP-hard.

The requests are gathered into the cells of a grid. A local search picks among the cells' corners, and a Lagrangian
relaxation of the same choice gives the bound.
"""

import math

import numpy as np

from graphgear.traffic.one_dimension import Numbers, best_sizes

_MAX_CELLS = 1024
_MAX_SIZES_WEIGHED = 4096
_BOUND_STEPS = 200
_MAX_SWAP_ROUNDS = 8


def work(sizes: Numbers) -> Numbers:
    """A request or a gear costs the product of its sizes."""
    return np.asarray(sizes.astype(float).prod(axis=-1))


def serving_gears(sizes: Numbers, gears: Numbers) -> Numbers:
    """For each request, the cheapest gear that it fits."""
    chosen = np.zeros(len(sizes), int)
    for index in np.argsort(-work(gears), kind="stable"):
        chosen[(sizes <= gears[index]).all(axis=1)] = index
    return chosen


def good_gears(sizes: Numbers, counts: Numbers, gears: int) -> tuple[Numbers, float]:
    """At most `gears` gears, and a cost that no choice can go below."""
    tops = _grid(sizes, counts)
    steps = np.stack([np.searchsorted(top, column) for top, column in zip(tops, sizes.T)], axis=1)
    corners = np.indices([len(top) for top in tops]).reshape(len(tops), -1).T
    in_cell = np.bincount(np.ravel_multi_index(tuple(steps.T), [len(top) for top in tops]), counts, len(corners))
    fits = (corners[in_cell > 0, None] <= corners[None]).all(axis=2)

    def costs(edges: list[Numbers]) -> Numbers:
        corner_work = work(np.stack([edge[corners[:, axis]] for axis, edge in enumerate(edges)], axis=1))
        return np.where(fits, in_cell[in_cell > 0, None] * corner_work, np.inf)

    picked = _search(costs(tops), gears)
    chosen = np.stack([top[corners[picked, axis]] for axis, top in enumerate(tops)], axis=1)
    owner = serving_gears(sizes, chosen)
    tight = np.array([sizes[owner == index].max(axis=0) for index in np.unique(owner)])
    # Rounding requests down can only make the best choice cheaper.
    bottoms = [
        np.array([column[step == at].min() for at in range(step.max() + 1)]) for column, step in zip(sizes.T, steps.T)
    ]
    rounded_down = costs(bottoms)
    return tight, _lower_bound(rounded_down, gears, rounded_down[:, picked].min(axis=1))


def _grid(sizes: Numbers, counts: Numbers) -> list[Numbers]:
    """For each dimension, the upper edges of its cells. A dimension with few sizes leaves its share to the others."""
    distinct = [np.unique(column) for column in sizes.T]
    tops, room = list(distinct), float(_MAX_CELLS)
    for done, axis in enumerate(sorted(range(len(tops)), key=lambda axis: len(distinct[axis]))):
        marks = distinct[axis][:: -math.ceil(len(distinct[axis]) / _MAX_SIZES_WEIGHED)][::-1]
        share = max(int(room ** (1 / (len(tops) - done)) + 1e-9), 1)
        tops[axis] = best_sizes(marks[np.searchsorted(marks, sizes[:, axis])], counts, share)
        room /= len(tops[axis])
    return tops


def _search(costs: Numbers, gears: int) -> list[int]:
    """Columns whose row minima sum to little. Each in turn is swapped for the best, given the others."""

    def best_beside(others: list[int]) -> tuple[float, int]:
        totals = np.minimum(costs, costs[:, others].min(axis=1, initial=np.inf)[:, None]).sum(axis=0)
        return float(totals.min()), int(totals.argmin())

    picked: list[int] = []
    total = math.inf
    for _ in range(gears):
        better, column = best_beside(picked)
        if better == total:
            break
        total = better
        picked.append(column)
    for _ in range(_MAX_SWAP_ROUNDS):
        before = total
        for slot in range(len(picked)):
            total, picked[slot] = best_beside(picked[:slot] + picked[slot + 1 :])
        if total >= before:
            break
    return picked


def _lower_bound(costs: Numbers, gears: int, prices: Numbers) -> float:
    """Let each cell pay a price to be served, by any number of gears. Whatever the prices, that costs no more."""
    target, bound, stride = float(prices.sum()), 0.0, 1.0
    scale = np.maximum(prices, 1.0)
    for _ in range(_BOUND_STEPS):
        gains = np.minimum(costs - prices[:, None], 0)
        opened = np.argsort(gains.sum(axis=0))[:gears]
        value = float(prices.sum() + gains[:, opened].sum())
        bound, stride = max(bound, value), stride if value > bound else stride * 0.93
        unserved = 1 - (gains[:, opened] < 0).sum(axis=1)
        if not unserved.any() or bound >= target:
            break
        prices = prices + stride * (target - value) * scale * unserved / (scale * unserved**2).sum()
    return bound
