"""Following the plan's route table for one request."""

from collections.abc import Mapping
from typing import NamedTuple

from graphgear.plan.routes import Place, Route, route_table, sizes_by_place
from graphgear.plan.schema import PaddedAxis, Plan, gear_shapes

RequestShapes = tuple[tuple[int, ...], ...]
"""The shapes of the tensor inputs, in the plan's order."""


class Padded(NamedTuple):
    """The request is padded up to a gear. It is smaller on `axes`, where it has `sizes`."""

    gear: int
    axes: list[PaddedAxis]
    sizes: list[int]


class Split(NamedTuple):
    """The request is too large on `axis`, and is served in parts, each from a start to a stop."""

    axis: PaddedAxis
    parts: list[tuple[int, int]]


class Router:
    def __init__(self, plan: Plan) -> None:
        self.table = route_table(plan)
        self.gears = [gear_shapes(gear) for gear in plan.gears]
        self.names = list(self.gears[0])
        self.exact = {tuple(gear[name] for name in self.names): index for index, gear in enumerate(self.gears)}
        """A short cut: the first route that takes a gear's own shapes is that gear's."""

    def choose(self, shapes: RequestShapes) -> Padded | Split | None:
        """None if no gear serves these shapes."""
        sizes, axes = sizes_by_place(dict(zip(self.names, shapes))), self.table.padded_axes
        has_the_gears_ranks = list(sizes) == self.table.places
        if not has_the_gears_ranks or any(len({sizes[place] for place in axis.places}) > 1 for axis in axes):
            return None
        for route in self.table.routes:
            if _takes(route, sizes):
                smaller = [axis for axis in axes if _size_on(axis, sizes) < _size_on(axis, route.most)]
                return Padded(route.gear, smaller, [_size_on(axis, sizes) for axis in smaller])
        for axis in axes:
            size, part = _size_on(axis, sizes), self._largest_part(axis, sizes)
            if axis.splits and 0 < part < size:
                return Split(axis, [(start, start + part) for start in range(0, size, part)])
        return None

    def _largest_part(self, axis: PaddedAxis, sizes: Mapping[Place, int]) -> int:
        """The most that a gear takes on one axis, given the request's sizes on the others."""
        others = {place: size for place, size in sizes.items() if place not in axis.places}
        return max((_size_on(axis, route.most) for route in self.table.routes if _takes(route, others)), default=0)


def _takes(route: Route, sizes: Mapping[Place, int]) -> bool:
    return all(route.least[place] <= size <= route.most[place] for place, size in sizes.items())


def _size_on(axis: PaddedAxis, sizes: Mapping[Place, int]) -> int:
    return sizes[axis.places[0]]
