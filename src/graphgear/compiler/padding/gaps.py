"""The sizes that are padded up to each gear, and the order in which they are worth testing."""

from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from graphgear.compiler.gears import GearShapes
from graphgear.compiler.padding.analysis import Analysis
from graphgear.compiler.padding.axes import Axes, Request, size_on
from graphgear.core.types import Array

_SIZES_A_GAP = 64
_REQUESTS_SEARCHED = 4096
_MAX_FLIPS = 32


class Gap(NamedTuple):
    """The sizes on one axis that go to a gear, in a request that is like the gear on the others."""

    gear: Request
    axis: str
    sizes: range


class Gaps:
    def __init__(self, axes: Axes, smallest: Mapping[str, int], analysis: Analysis | None) -> None:
        self._axes, self._analysis = axes, analysis
        self._random = np.random.default_rng(0)
        self._most = np.array([[size_on(axis, gear) for axis in axes.all] for gear in axes.gears])
        self._least = np.minimum(self._most, [smallest[axis.name] for axis in axes.all])
        self._by_gear = [list(self._below(gear, smallest)) for gear in axes.gears]

    def gear_for(self, shapes: GearShapes) -> int | None:
        """Its place among the gears, cheapest first."""
        sizes = [size_on(axis, shapes) for axis in self._axes.all]
        takers = np.flatnonzero(((self._least <= sizes) & (sizes <= self._most)).all(axis=1))
        return int(takers[0]) if takers.size else None

    def on(self, name: str) -> list[Gap]:
        return [gap for gaps in self._by_gear for gap in gaps if gap.axis == name]

    def most_telling(self, name: str) -> list[Request]:
        """Stand-ins for each other, at the cheapest gear where no other axis need hide behind a size of 1."""
        gaps = self.on(name)
        best = max(gaps, key=lambda gap: sum(size > 1 for size in gap.gear.values()), default=None)
        return [] if best is None else self._requests(best)

    def widest(self, name: str) -> list[list[Request]]:
        """Stand-ins for the request that is padded most, for each size that the gears have on an axis."""
        cheapest = {gap.gear[name]: gap for gap in reversed(self.on(name))}
        return [self._requests(gap) for _, gap in sorted(cheapest.items())]

    def all_together(self) -> list[Request]:
        """Stand-ins for a request that is padded on as many axes as any."""
        gaps = max(self._by_gear, key=len)
        return self._together(gaps) if len(gaps) > 1 else []

    def across_a_branch(self) -> list[Request]:
        """A request for each way in which the conditions on sizes can come out otherwise than at its gear."""
        analysis = self._analysis
        if analysis is None or not analysis.conditions:
            return []
        found: dict[tuple[bytes, bytes], Request] = {}
        for gaps in filter(None, self._by_gear):
            grid = self._grid(gaps)
            at_gear = np.array([analysis.value_of(each, gaps[0].gear) for each in analysis.conditions], bool)
            truths = np.array([analysis.value_of(each, grid) for each in analysis.conditions], bool).T
            rows = np.flatnonzero((truths != at_gear).any(axis=1))
            for row in rows[np.unique(truths[rows], axis=0, return_index=True)[1]]:
                request = {name: int(sizes[row]) for name, sizes in grid.items()}
                found.setdefault((at_gear.tobytes(), truths[row].tobytes()), request)
        return list(found.values())[:_MAX_FLIPS]

    def others(self, names: Collection[str]) -> Iterator[Request]:
        """All gaps of these axes in turn, alone and together with the gear's other gaps."""
        turns = [self._requests(gap) for name in names for gap in self.on(name)]
        turns += [self._together(g) for g in self._by_gear if len(g) > 1 and any(gap.axis in names for gap in g)]
        shuffled = [turns[index] for index in self._random.permutation(len(turns))]
        return (request for turn in zip_longest(*shuffled) for request in turn if request is not None)

    def _below(self, shapes: GearShapes, smallest: Mapping[str, int]) -> Iterator[Gap]:
        """A request is padded far on one axis if the gear is the only one that suits another."""
        gear, sizes = self._axes.sizes(shapes), np.array([size_on(axis, shapes) for axis in self._axes.all])
        place = self.gear_for(shapes)
        is_free = np.array([axis.name in gear for axis in self._axes.all])
        fails = ((sizes < self._least[:place]) | (self._most[:place] < sizes)) & is_free
        for column, axis in enumerate(self._axes.all):
            if axis.name in gear:
                rivals = self._most[:place][~np.delete(fails, column, axis=1).any(axis=1), column]
                low = max(int(rivals.max(initial=0)) + 1, smallest[axis.name])
                if low < gear[axis.name]:
                    yield Gap(gear, axis.name, range(low, gear[axis.name]))

    def _requests(self, gap: Gap) -> list[Request]:
        return [{**gap.gear, gap.axis: size} for size in self._sizes(gap)]

    def _together(self, gaps: list[Gap]) -> list[Request]:
        columns = {gap.axis: self._sizes(gap) for gap in gaps}
        return [
            {**gaps[0].gear, **{name: sizes[row % len(sizes)] for name, sizes in columns.items()}}
            for row in range(max(map(len, columns.values())))
        ]

    def _sizes(self, gap: Gap) -> list[int]:
        """Both ends come first, and then round sizes, as a model that halves its input may run at no others."""
        every = running = np.arange(gap.sizes.start, gap.sizes.stop)
        if self._analysis is not None:
            running = np.intersect1d(every, self._analysis.sizes_that_run(gap.axis), assume_unique=True)
        rounded = [size for power in range(1, 8) if (size := gap.sizes[-1] // 2**power * 2**power) in running]
        drawn = self._random.choice(running, min(_SIZES_A_GAP, running.size), replace=False)
        # The original may run where the analysis only assumed that it does not.
        sizes = (*running[:1], *running[-1:], *rounded, every[0], every[-1], *drawn)
        return list(dict.fromkeys(map(int, sizes)))

    def _grid(self, gaps: list[Gap]) -> dict[str, Array]:
        """Many requests: every size of each gap, and sizes from all of them at once."""
        gear = gaps[0].gear
        parts: list[dict[str, Array]] = [{gap.axis: np.arange(gap.sizes.start, gap.sizes.stop)} for gap in gaps]
        parts.append({g.axis: self._random.integers(g.sizes.start, g.sizes.stop, _REQUESTS_SEARCHED) for g in gaps})
        columns = [np.broadcast_arrays(*(part.get(name, size) for name, size in gear.items())) for part in parts]
        return {name: np.concatenate(pieces) for name, pieces in zip(gear, zip(*columns))}
