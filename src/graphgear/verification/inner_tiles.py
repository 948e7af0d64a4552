"""Made-up requests for a tiled inner size. No shape chooses that size, so they are sought among the inputs' values."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from graphgear.errors import NoGearError, RunError
from graphgear.plan.schema import Plan
from graphgear.verification.compiled_runs import CompiledRuns

_FACTORS = (2, 4, 16, 64)
_MOST_GEARS = 8
"""How many times its gear a made-up request may need. The original's memory has no other limit."""


class InnerTiles:
    def __init__(self, plan: Plan, runs: CompiledRuns) -> None:
        tilings = [gear.tiling for gear in plan.gears if gear.tiling]
        inner = {each.name for tiling in tilings for each in tiling.inner}
        self._gears = {axis.name: axis.gear for tiling in tilings for axis in tiling.axes if axis.name in inner}
        self._fixed = {*plan.pins, *plan.gears[0].switches}
        self._pins = plan.pins.keys()
        self._runs = runs

    def is_too_long(self, feeds: Mapping[str, Any]) -> bool:
        return self._times_the_gear(feeds) > _MOST_GEARS

    def longer(self, requests: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """Unless one of these needs tiles: those that do, once one input is made larger."""
        if not self._gears or any(self._times_the_gear(feeds) > 1 for feeds in requests):
            return
        for factor, feeds in product(_FACTORS, requests):
            for name, value in feeds.items():
                if name not in self._fixed and isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
                    larger = feeds | {name: np.asarray(abs(value) * factor, value.dtype)}
                    if 1 < self._times_the_gear(larger) <= _MOST_GEARS:
                        yield larger

    def unreached(self) -> list[str]:
        largest = self._runs.largest_inner_sizes() if self._gears else {}
        return [f'the tiles of "{name}"' for name, gear in self._gears.items() if largest.get(name, 0) <= gear]

    def _times_the_gear(self, feeds: Mapping[str, Any]) -> float:
        """Infinite if it is past a limit, and 0 if it fails in another way."""
        if not self._gears:
            return 0
        try:
            sizes = self._runs.tiled_sizes({name: feeds[name] for name in feeds.keys() - self._pins})
        except RunError as error:
            return float("inf") if isinstance(error, NoGearError) else 0
        return max(sizes.get(name, 0) / gear for name, gear in self._gears.items())
