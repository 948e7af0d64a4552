"""Following the plan's route table for one request."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from graphgear.base.limits import LARGEST_SPLIT
from graphgear.plan.data import Array
from graphgear.plan.formulas import number_of, require
from graphgear.plan.padding import Seams, cropped_size, seams_of
from graphgear.plan.routes import VALUE, Place, Route, first_fit, route_table, sizes_by_place, tiled_routes
from graphgear.plan.schema import GearMasks, Masking, Plan, Tiling, gear_shapes, show_shapes
from graphgear.plan.steps import choose_gear
from graphgear.runtime.prompts import PieceChooser, Pieces
from graphgear.runtime.requests import RequestShapes

_CHOICES_KEPT = 1024


class Padded(NamedTuple):
    """The request is padded up to a gear."""

    gear: int
    crops: dict[str, dict[int, int]]
    """By output, the axes to cut back, each with its real size."""
    more_feeds: dict[str, Array]
    real: Mapping[str, int] = MappingProxyType({})
    """Under masks, the request's size on each dimension."""
    tiling: Tiling | None = None
    """If it is served by the gear's stages, and not by its code."""


class Split(NamedTuple):
    """The request is too large on one dimension, and is served in parts, each from a start to a stop."""

    seams: Seams
    parts: list[tuple[int, int]]


class Router:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.table = route_table(plan)
        self.gears = [gear_shapes(gear) for gear in plan.gears]
        self.names = list(self.gears[0])
        self.exact = {tuple(gear[name] for name in self.names): index for index, gear in enumerate(self.gears)}
        """A short cut: the first route that takes a gear's own shapes is that gear's."""
        self._pieces = plan.causal and PieceChooser(plan, plan.causal, self.table.routes, self._route_of_piece)
        self.choose = lru_cache(_CHOICES_KEPT)(self._choose)

    def without(self, gear: int) -> "Router":
        """One that passes over a gear."""
        other = Router(self._plan)
        other.table = replace(self.table, routes=[route for route in self.table.routes if route.gear != gear])
        return other

    def _choose(self, shapes: RequestShapes, switches: tuple[int, ...]) -> Padded | Split | Pieces | None:
        """None if no gear takes these shapes. Raise `NoGearError` if one does, but the model cannot run on them."""
        sizes = sizes_by_place(dict(zip(self.names, shapes)))
        sizes |= {(name, VALUE): value for name, value in zip(self._plan.gears[0].switches, switches)}
        if list(sizes) != self.table.places or not self._is_consistent(sizes):
            return None
        route = first_fit(self.table.routes, sizes)
        if route is None:
            setting = dict(zip(self._plan.gears[0].switches, switches))
            in_parts = self._split(sizes, self.table.routes) or self._past_the_gears(sizes, shapes)
            return in_parts or (self._pieces.choose(sizes, setting) if self._pieces else None)
        masking, masks = self._plan.masking, self._plan.gears[route.gear].masks
        if masking is None or masks is None:
            return self._padded(route, sizes)
        real = _real_sizes(masking, sizes)
        if (tiling := self._plan.gears[route.gear].tiling) is not None and tiling.untiled:
            return self._tiled(route.gear, sizes, shapes)  # Only the prelude tells whether the inner size fits.
        require(masks.requirements, real, show_shapes(dict(zip(self.names, shapes))))
        vector = np.array(list(real.values()), np.int64)
        vector.flags.writeable = False
        return Padded(route.gear, {} if masks.inner else _crops(masks, real), {masking.sizes_input: vector}, real)

    def _route_of_piece(self, sizes: Mapping[Place, int]) -> Route | None:
        """For a batch that is split, the route of its first part."""
        if not self._is_consistent(sizes):
            return None
        route = first_fit(self.table.routes, sizes)
        if route is None:
            split = self._split(sizes, self.table.routes)
            return split and self._route_of_piece({**sizes, **dict.fromkeys(split.seams.places, split.parts[0][1])})
        masking, masks = self._plan.masking, self._plan.gears[route.gear].masks
        if masking is not None and masks is not None:
            require(masks.requirements, _real_sizes(masking, sizes), "a piece")
        return route

    def _past_the_gears(self, sizes: Mapping[Place, int], shapes: RequestShapes) -> Padded | Split | None:
        """The largest gear wastes the least on overlap."""
        routes = tiled_routes(self._plan, self.table.routes)
        route = first_fit(routes[::-1], sizes)
        return self._split(sizes, routes) if route is None else self._tiled(route.gear, sizes, shapes)

    def _tiled(self, gear: int, sizes: Mapping[Place, int], shapes: RequestShapes) -> Padded:
        masking, tiling = self._plan.masking, self._plan.gears[gear].tiling
        assert masking is not None and tiling is not None
        real = _real_sizes(masking, sizes)
        require(tiling.requirements, real, show_shapes(dict(zip(self.names, shapes))))
        return Padded(gear, {}, {}, real, tiling)

    def _is_consistent(self, sizes: Mapping[Place, int]) -> bool:
        if any(len({sizes[place] for place in places}) > 1 for places in self.table.equal_places):
            return False
        if (masking := self._plan.masking) is None:
            return True
        real = _real_sizes(masking, sizes)
        return all(sizes[derived.places[0]] == number_of(derived.size, real) for derived in masking.derived)

    def _padded(self, route: Route, sizes: Mapping[Place, int]) -> Padded:
        crops: dict[str, dict[int, int]] = {}
        for axis in self.table.padded_axes:
            size = sizes[axis.places[0]]
            for crop in axis.crops if size < route.most[axis.places[0]] else ():
                on_output, end = crops.setdefault(crop.output, {}), cropped_size(crop, size)
                on_output[crop.axis] = min(end, on_output.get(crop.axis, end))
        return Padded(route.gear, crops, {})

    def _split(self, sizes: Mapping[Place, int], routes: list[Route]) -> Split | None:
        for axis in self.table.padded_axes:
            may_split = axis.splits and sizes[axis.places[0]] <= LARGEST_SPLIT
            if may_split and (parts := _parts(routes, axis.places, sizes)):
                return Split(seams_of(axis), parts)
        for dimension in self._plan.masking.dimensions if self._plan.masking else ():
            first, splitting = dimension.places[0], dimension.splitting
            if splitting is not None and sizes[first] <= splitting.up_to:
                # Only where the dimension is masked has it been shown that its rows do not interact.
                masked = [route for route in routes if route.least[first] < route.most[first]]
                if parts := _parts(masked, dimension.places, sizes):
                    return Split(Seams(dimension.places, splitting.output_axes), parts)
        for batch in self._plan.row_by_row:
            first = batch.places[0]
            if len({sizes[place] for place in batch.places}) == 1 and sizes[first] <= batch.up_to:
                single = [route for route in routes if route.most[first] == 1]
                if parts := _parts(single, batch.places, sizes):
                    return Split(Seams(batch.places, batch.output_axes), parts)
        return None


def _parts(routes: list[Route], places: list[Place], sizes: Mapping[Place, int]) -> list[tuple[int, int]]:
    """Each is as long as a gear takes on one dimension, given the request's sizes on the others."""
    others, size = {place: size for place, size in sizes.items() if place not in places}, sizes[places[0]]
    length = max((route.most[places[0]] for route in routes if route.takes(others)), default=0)
    return [(start, start + length) for start in range(0, size, length)] if 0 < length < size else []


def _real_sizes(masking: Masking, sizes: Mapping[Place, int]) -> dict[str, int]:
    return {dimension.name: sizes[dimension.places[0]] for dimension in masking.dimensions}


def crops_after_run(masks: GearMasks, choice: Padded, found: Mapping[str, Array]) -> dict[str, dict[int, int]]:
    """For a gear that has found inner sizes. Raise `NoGearError` if its outputs mean nothing at those."""
    for inner in masks.inner:
        if inner.gears:
            choose_gear(found[inner.name], inner.name, inner.gears)
    real = {**choice.real, **{name: int(size) for name, size in found.items()}}
    require(masks.inner_requirements, real, "this request")
    return _crops(masks, real)


def _crops(masks: GearMasks, real: Mapping[str, int]) -> dict[str, dict[int, int]]:
    return {
        name: {axis: number_of(size, real) for axis, size in enumerate(shape) if size is not None}
        for name, shape in masks.outputs.items()
    }
