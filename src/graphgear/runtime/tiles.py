"""Serving one request in tiles. A stage runs only as far as the next piece of the answer needs it."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.base.limits import MAX_TILES
from graphgear.errors import NoGearError
from graphgear.plan.data import Array
from graphgear.plan.formulas import require
from graphgear.plan.padding import pad_feeds, span
from graphgear.plan.schema import Stage, Tiling
from graphgear.plan.steps import choose_gear
from graphgear.plan.tiles import Tile, early_starts, kept_part, read_part, shape_of, spans, tile_length, tile_vector

_Run = Callable[[int, list[Any]], list[Any]]
"""From a section's number and its inputs to its results."""


class TiledRun:
    def __init__(self, tiling: Tiling, feeds: Mapping[str, Any], sizes: Mapping[str, int], run: _Run) -> None:
        """It runs the prelude, and raises `NoGearError` if the request cannot be served."""
        self._tiling, self._run = tiling, run
        self._axes = {axis.name: axis for axis in tiling.axes}
        self.sizes = dict(sizes)
        self._arrays: dict[int, Array] = {n: feeds[t.input] for n, t in enumerate(tiling.tensors) if t.input}
        self._stages = tiling.stages
        self._require_few_tiles()
        if tiling.prelude is not None:
            self._run_prelude(tiling.prelude)
        exceeded = [axis.name for axis in tiling.axes if self.sizes[axis.name] > axis.gear]
        if not exceeded and tiling.untiled:
            inner = next(each for each in tiling.inner if each.name in self._axes)
            self._stages = [tiling.untiled[choose_gear(np.array(self.sizes[inner.name]), inner.name, inner.gears)]]
        if exceeded:
            lengths = {name: tile_length(axis, self.sizes[name]) for name, axis in self._axes.items()}
            require([*tiling.requirements, *tiling.inner_requirements], self.sizes | lengths, "a tile of this request")
        self._lead = min(exceeded, key=lambda name: "batch" in name.casefold(), default="")
        """The axis along which the pieces follow each other."""
        self._makers = {number: index for index, stage in enumerate(self._stages) for number in stage.outputs}
        self._bands = [deque(self._spans(stage, [self._lead])) for stage in self._stages]
        """By stage, the places along the lead that are still to run."""
        self._written: dict[int, float] = {}
        """By tensor, how far along the lead it is final."""

    def outputs(self, positions: Sequence[int]) -> list[Array]:
        numbers = [self._tiling.outputs[position] for position in positions]
        for number in numbers:
            self._make(number, math.inf)
        shared = [number not in self._makers or number in numbers[:at] for at, number in enumerate(numbers)]
        return [self._arrays[number].copy() if copy else self._arrays[number] for number, copy in zip(numbers, shared)]

    def pieces(self, positions: Sequence[int]) -> Iterator[list[Array]]:
        """There is only one unless each of these outputs lies along the lead."""
        numbers = [self._tiling.outputs[position] for position in positions]
        tensors = [self._tiling.tensors[number] for number in numbers]
        if not all(self._lead in tensor.follows for tensor in tensors):
            yield self.outputs(positions)
            return
        axes, starts = [tensor.follows[self._lead][0] for tensor in tensors], [0] * len(numbers)
        lengths = [shape_of(tensor, self.sizes)[axis] for tensor, axis in zip(tensors, axes)]
        while starts != lengths:
            for number, start in zip(numbers, starts):
                self._make(number, start + 1)
            stops = [int(min(self._written.get(number, math.inf), length)) for number, length in zip(numbers, lengths)]
            yield [span(self._arrays[n], *where).copy() for n, *where in zip(numbers, axes, starts, stops)]
            starts = stops

    def _run_prelude(self, prelude: Stage) -> None:
        results = self._run_tile(prelude, {})
        for inner, found in zip(self._tiling.inner, results[len(prelude.outputs) :]):
            self.sizes[inner.name] = int(found)
            if inner.gears and inner.name not in self._axes:
                choose_gear(found, inner.name, inner.gears)
        require(self._tiling.inner_requirements, self.sizes, "this request")
        self._require_few_tiles()
        self._store(prelude, {}, results)

    def _require_few_tiles(self) -> None:
        known = {name: size for name, size in self.sizes.items() if name in self._axes}
        for name, size in known.items():
            if size > self._axes[name].up_to:
                raise NoGearError(
                    f'this request needs {size:,} for "{name}", and tiles serve at most {self._axes[name].up_to:,}',
                    fix="Send a shorter request.",
                )
        for stage in self._stages:
            overlaps = {name: overlap for name, overlap in stage.overlaps.items() if name in known}
            count = math.prod(len(early_starts(self._axes[n], overlaps[n], known[n])) + 1 for n in overlaps)
            if count > MAX_TILES:
                raise NoGearError(
                    f"this request needs {count:,} tiles, and the limit is {MAX_TILES:,}",
                    fix="Compile a larger gear, or send a smaller request.",
                )

    def _spans(self, stage: Stage, names: Sequence[str]) -> Iterator[Tile]:
        """The tiles on those of these axes that the stage has."""
        own = [name for name in names if name in stage.overlaps]
        columns = [spans(self._axes[name], stage.overlaps[name], self.sizes[name]) for name in own]
        return (dict(zip(own, row)) for row in itertools.product(*columns))

    def _make(self, number: int, stop: float) -> None:
        """Run a tensor's stage until the tensor is final up to this position along the lead."""
        while number in self._makers and self._written.get(number, -1) < stop:
            stage, bands = self._stages[self._makers[number]], self._bands[self._makers[number]]
            self._run_band(stage, bands[0])
            bands.popleft()
            if not bands:
                self._written |= dict.fromkeys(stage.outputs, math.inf)
                self._drop_unneeded()

    def _drop_unneeded(self) -> None:
        running = [stage for stage, bands in zip(self._stages, self._bands) if bands]
        needed = set(self._tiling.outputs).union(*(stage.inputs + stage.outputs for stage in running))
        self._arrays = {number: array for number, array in self._arrays.items() if number in needed}

    def _run_band(self, stage: Stage, band: Tile) -> None:
        """All the tiles that have one place along the lead."""
        tensors, lead = self._tiling.tensors, self._lead
        for number in stage.inputs:
            if number not in stage.outputs:
                tensor = tensors[number]
                is_cut = band and lead in tensor.follows
                self._make(
                    number, read_part(tensor, band, self.sizes)[tensor.follows[lead][0]].stop if is_cut else math.inf
                )
        for rest in self._spans(stage, [name for name in self._axes if name != lead]):
            tile = {**band, **rest}
            self._store(stage, tile, self._run_tile(stage, tile))
        for number in stage.outputs:
            if band and lead in (tensor := tensors[number]).follows:
                kept = kept_part(tensor, band, read_part(tensor, band, self.sizes))
                self._written[number] = kept[tensor.follows[lead][0]].stop

    def _run_tile(self, stage: Stage, tile: Tile) -> list[Any]:
        inputs: list[Any] = [np.array(tile_vector(self._tiling.sizes, tile, self.sizes), np.int64)]
        for number, buffer in zip(stage.inputs, stage.buffers):
            part = np.asarray(self._array(number)[read_part(self._tiling.tensors[number], tile, self.sizes)])
            inputs.append(np.asarray(pad_feeds({"": part}, {"": buffer}, {})[""], order="C"))
        return self._run(stage.section, inputs)

    def _store(self, stage: Stage, tile: Tile, results: Sequence[Array]) -> None:
        for number, result in zip(stage.outputs, results):
            tensor = self._tiling.tensors[number]
            under = read_part(tensor, tile, self.sizes)
            kept = kept_part(tensor, tile, under)
            in_tile = tuple(slice(own.start - whole.start, own.stop - whole.start) for own, whole in zip(kept, under))
            self._array(number)[kept] = result[in_tile]

    def _array(self, number: int) -> Array:
        if number not in self._arrays:
            tensor = self._tiling.tensors[number]
            self._arrays[number] = array = np.empty(shape_of(tensor, self.sizes), tensor.dtype)
            if tensor.initial is not None:
                array.fill(float(tensor.initial))
        return self._arrays[number]
