"""`choose_gears`: the gears that waste least, beside the usual choices."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from graphgear.base.limits import MAX_GEARS, MAX_TRAFFIC_DIMENSIONS
from graphgear.errors import LimitError, UsageError
from graphgear.traffic.one_dimension import Numbers, best_sizes
from graphgear.traffic.requests import Traffic, distinct_requests, read_traffic
from graphgear.traffic.several_dimensions import good_gears, serving_gears, work

_ROOM = 1.25
_LARGEST_USUAL_STRIDE = 64


@dataclass(frozen=True)
class GearChoice:
    """Waste is the share of all work that is padding, where a run's work is the product of its sizes."""

    gears: list[dict[str, int]]
    """Ready for `compile(dims=...)`."""
    waste: float
    optimal: bool
    least_possible_waste: float
    powers_of_two_waste: float
    """With as many gears, chosen as well as they can be among powers of two."""
    one_gear_waste: float
    shares: list[float]
    """The share of the requests that each gear serves."""
    requests: int
    inner_gears: dict[str, list[int]] = field(default_factory=dict)
    """Ready for `compile(inner_dims=...)`. Each inner size is planned alone, and is no part of the figures above."""
    inner_waste: dict[str, float] = field(default_factory=dict)


def choose_gears(traffic: str | os.PathLike[str], gears: int = 4, *, dimensions: Collection[str] = ()) -> GearChoice:
    """Choose at most `gears` gears for a traffic file. Where one dimension moves, the choice is the best there is.

    `dimensions` names those of the model, for a file whose columns could be taken for something else.
    """
    _check_count(gears)
    table = read_traffic(Path(traffic), dimensions)
    inner = [_choice(_without_zeros(each), gears, traffic) for each in table.inner]
    names = [each.names[0] for each in table.inner]
    return replace(
        _choice(table, gears, traffic),
        inner_gears={name: [gear[name] for gear in choice.gears] for name, choice in zip(names, inner)},
        inner_waste={name: choice.waste for name, choice in zip(names, inner)},
    )


def choose_with_room(requests: Sequence[Mapping[str, int]], gears: int, growing: Collection[str]) -> GearChoice:
    """A few requests seldom hold the largest that will come. So the last gear exceeds them all in `growing`.

    The figures are those of the other gears. If only one gear is asked for, it has no room.
    """
    _check_count(gears)
    names = list(requests[0])
    sizes = np.array([list(request.values()) for request in requests], np.int64)
    table = distinct_requests(names, sizes, np.ones(len(sizes), np.int64))
    if gears == 1 or not growing:
        return _choice(table, gears, "the list of requests")
    choice = _choice(table, gears - 1, "the list of requests")
    room = {name: _above(seen) if name in growing else max(seen) for name, seen in zip(names, sizes.T.tolist())}
    return replace(choice, gears=[*choice.gears, room], shares=[*choice.shares, 0.0])


def _above(sizes: Sequence[int]) -> int:
    """A round size. A power of two that divides all sizes divides it too, as the model's strides may ask for that."""
    least = max(math.ceil(max(sizes) * _ROOM), 1)
    step = max(1 << max(least.bit_length() - 4, 0), math.gcd(*sizes, _LARGEST_USUAL_STRIDE) if any(sizes) else 1)
    return math.ceil(least / step) * step


def _check_count(gears: int) -> None:
    if gears < 1:
        raise UsageError("at least one gear is needed")
    if gears > MAX_GEARS:
        raise LimitError(f"{gears:,} gears are past the limit of {MAX_GEARS:,}", fix="Ask for fewer.")


def _without_zeros(inner: Traffic) -> Traffic:
    """A 0 may stand for a request that was refused before the size was known, and deserves no gear."""
    needed = inner.sizes[:, 0] > 0
    if not needed.any():
        return replace(inner, sizes=inner.sizes + 1)
    return Traffic(inner.names, inner.sizes[needed], inner.counts[needed])


def _choice(table: Traffic, gears: int, traffic: str | os.PathLike[str]) -> GearChoice:
    sizes, counts = table.sizes, table.counts
    if not table.names:
        return GearChoice([{}], 0.0, True, 0.0, 0.0, 0.0, [1.0], int(counts.sum()))
    if len(table.names) > MAX_TRAFFIC_DIMENSIONS or sizes.max() * float(counts.sum()) >= 2**61:
        raise LimitError(
            f"{traffic} has more than {MAX_TRAFFIC_DIMENSIONS} dimensions, or its sizes times its counts pass 2^61",
            fix="Remove the columns that are no dimension of the model, such as times and ids.",
        )
    useful = float(counts @ work(sizes))

    def cost(chosen: Numbers) -> float:
        return float(counts @ work(chosen)[serving_gears(sizes, chosen)])

    def waste(total: float) -> float:
        return max(1 - useful / total, 0.0) if total else 0.0

    powers = _choose(
        np.where(sizes > 0, 2 ** np.ceil(np.log2(np.maximum(sizes, 1))), 0).astype(np.int64), counts, gears
    )[0]
    chosen, bound = _choose(sizes, counts, gears)
    chosen = min(chosen, np.minimum(powers, sizes.max(axis=0)), key=cost)
    chosen = np.unique(chosen[np.unique(serving_gears(sizes, chosen))], axis=0)
    least = cost(chosen) if bound is None else min(bound, cost(chosen))
    return GearChoice(
        gears=[dict(zip(table.names, row)) for row in chosen.tolist()],
        waste=waste(cost(chosen)),
        optimal=least >= cost(chosen) * (1 - 1e-9),
        least_possible_waste=waste(max(least, useful)),
        powers_of_two_waste=waste(cost(powers)),
        one_gear_waste=waste(cost(sizes.max(axis=0, keepdims=True))),
        shares=(np.bincount(serving_gears(sizes, chosen), counts) / counts.sum()).tolist(),
        requests=int(counts.sum()),
    )


def _choose(sizes: Numbers, counts: Numbers, gears: int) -> tuple[Numbers, float | None]:
    """The gears, and a cost that none can go below. That is None if these are the best."""
    moving = np.flatnonzero(sizes.min(axis=0) < sizes.max(axis=0))
    if len(sizes) <= gears or gears == 1 or not len(moving):
        return np.unique(sizes, axis=0) if gears > 1 else sizes.max(axis=0, keepdims=True), None
    if len(moving) > 1:
        return good_gears(sizes, counts, gears)
    best = best_sizes(sizes[:, moving[0]], counts, gears)
    chosen = np.tile(sizes[0], (len(best), 1))
    chosen[:, moving[0]] = best
    return chosen, None
