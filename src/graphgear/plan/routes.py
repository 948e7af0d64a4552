"""Which gear serves which request. The plan stores this table, `Session` follows it, and one file holds it as nodes.

A request goes to the first route that takes all its sizes. On each padded axis where it is smaller than that gear, the
inputs are filled up at the end and the outputs are cropped. An axis that has the gear's size is left alone.
Under masks, each output is cut to the shape that its formulas give, whatever the request.

An inner size chooses among its gears in the same way, by routes that have one place.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from graphgear.base.name_groups import grouped
from graphgear.plan.schema import (
    DerivedSize,
    Gear,
    MaskedDimension,
    PaddedAxis,
    Padding,
    Plan,
    RouteRow,
    Routing,
    gear_shapes,
)
from graphgear.sizes.expressions import LARGEST_SIZE

Place = tuple[str, int]
"""An input's name and one of its axes."""
Shapes = Mapping[str, Sequence[int]]

VALUE = -1
"""In the place of an axis: the value of a switch or of an inner size, which chooses a gear just as a size does."""

_FAR_BELOW_ZERO = -(1 << 30)
_MAX_GEARS_SHOWN = 16


@dataclass(frozen=True)
class Route:
    """A gear, and the sizes that it takes at each place. The most are the gear's own."""

    gear: int
    least: dict[Place, int]
    most: dict[Place, int]

    def takes(self, sizes: Mapping[Place, int]) -> bool:
        return all(self.least[place] <= size <= self.most[place] for place, size in sizes.items())


@dataclass(frozen=True)
class RouteTable:
    places: list[Place]
    """Every axis of every tensor input, in the plan's order, and then each switch."""
    routes: list[Route]
    """In the order in which they are tried."""
    equal_places: list[list[Place]]
    """No route takes a request whose sizes differ within one of these."""
    padded_axes: list[PaddedAxis]
    pad_values: Mapping[str, int | float | str]
    has_fallback: bool
    """Whether a request that no route takes is run on the fallback. Otherwise it is refused."""


def make_routing(gears: Sequence[Gear], least: Sequence[Shapes] | None, padding: Padding | None) -> Routing:
    """Decide the routes and their order. Under masks, `least` has the smallest shapes that each gear takes."""
    smallest = {place: axis.smallest for axis in (padding.axes if padding else ()) for place in axis.places}
    order = cheapest_first([gear_shapes(gear) for gear in gears])
    ranges: dict[Place, list[tuple[int, int]]] = {}
    for index in order:
        floors = smallest if least is None else sizes_by_place(least[index])
        for place, size in own_sizes(gears[index]).items():
            # A gear always takes its own sizes, even one that is too small to be padded, such as an empty cache.
            ranges.setdefault(place, []).append((min(size, floors.get(place, size)), size))
    columns: dict[tuple[tuple[int, int], ...], list[Place]] = {}
    for place, column in ranges.items():
        columns.setdefault(tuple(column), []).append(place)
    routes = [
        RouteRow(gear, [column[row][0] for column in columns], [column[row][1] for column in columns])
        for row, gear in enumerate(order)
    ]
    return Routing(list(columns.values()), routes)


def routes_of(gears: Sequence[Gear], routing: Routing) -> list[Route]:
    """The stored routes, spread out over the places."""
    column_of = _column_numbers(routing)
    columns = [(place, column_of[place]) for place in own_sizes(gears[0])]

    def by_place(sizes: list[int]) -> dict[Place, int]:
        return {place: sizes[column] for place, column in columns}

    return [Route(row.gear, by_place(row.least), by_place(row.most)) for row in routing.routes]


def route_table(plan: Plan) -> RouteTable:
    routes = routes_of(plan.gears, plan.routing)
    padded_axes = plan.padding.axes if plan.padding else []
    masked: list[MaskedDimension | DerivedSize] = (
        [*plan.masking.dimensions, *plan.masking.derived] if plan.masking else []
    )
    equal_places = [axis.places for axis in padded_axes] + [each.places for each in masked]
    pad_values = plan.padding.values if plan.padding else {}
    return RouteTable(list(routes[0].most), routes, equal_places, padded_axes, pad_values, plan.fallback is not None)


def tiled_routes(plan: Plan, routes: Sequence[Route]) -> list[Route]:
    """Those whose gears have tiles, without a limit on the places that follow a tiled axis."""
    if plan.masking is None:
        return []
    widened = []
    for route in routes:
        if (tiling := plan.gears[route.gear].tiling) is not None:
            names = {axis.name for axis in tiling.axes}
            places = [place for each in plan.masking.dimensions if each.name in names for place in each.places]
            places += [place for each in plan.masking.derived for place in each.places]  # Their operands limit them.
            widened.append(Route(route.gear, route.least, route.most | dict.fromkeys(places, LARGEST_SIZE)))
    return widened


def inner_routes(name: str, gears: Sequence[int]) -> list[Route]:
    """A size that comes out negative takes the first, and is then refused by the requirements of the model."""
    place = (name, VALUE)
    return [Route(index, {place: _FAR_BELOW_ZERO}, {place: most}) for index, most in enumerate(gears)]


def first_fit(routes: Sequence[Route], sizes: Mapping[Place, int]) -> Route | None:
    return next((route for route in routes if route.takes(sizes)), None)


def sizes_by_place(shapes: Shapes) -> dict[Place, int]:
    return {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape)}


def own_sizes(gear: Gear) -> dict[Place, int]:
    """On every axis of its tensor inputs, and then at each switch."""
    return sizes_by_place(gear_shapes(gear)) | {(name, VALUE): value for name, value in gear.switches.items()}


def cheapest_first(gears: Sequence[Shapes]) -> list[int]:
    """The gears' indices by the number of elements that they take in."""

    def cost(index: int) -> tuple[int, int]:
        shapes = gears[index].values()
        # The sum of the sizes orders gears of empty inputs, so that each comes before those that could pad it.
        return sum(map(math.prod, shapes)), sum(map(sum, shapes))

    return sorted(range(len(gears)), key=cost)


def gears_in_brief(plan: Plan) -> str:
    """For the message with which a request is refused."""
    listed = list(islice(show_gears(plan.gears, plan.routing), _MAX_GEARS_SHOWN))
    if len(plan.gears) > len(listed):
        listed.append(f"and {len(plan.gears) - len(listed)} more")
    return "; ".join(listed)


def show_gears(gears: Sequence[Gear], routing: Routing) -> Iterator[str]:
    """Each one's input shapes. A masked axis is shown as a range, such as 1..128, and a switch with its value."""
    for gear, least in zip(gears, least_shapes(gears, routing)):
        shown = {}
        for name, shape in gear_shapes(gear).items():
            sizes = zip(least[name] if gear.masks else shape, shape)
            ranges = ", ".join(f"{low}..{high}" if low < high else str(high) for low, high in sizes)
            shown[name] = str(gear.switches[name]) if name in gear.switches else f"[{ranges}]"
        yield ", ".join(f"{label}={sizes}" for label, sizes in grouped(shown))


def least_shapes(gears: Sequence[Gear], routing: Routing) -> Iterator[Shapes]:
    """The smallest that each gear takes, in the order of the gears."""
    column_of = _column_numbers(routing)
    for row in sorted(routing.routes, key=lambda row: row.gear):
        shapes = gear_shapes(gears[row.gear])
        yield {name: [row.least[column_of[name, axis]] for axis in range(len(shapes[name]))] for name in shapes}


def _column_numbers(routing: Routing) -> dict[Place, int]:
    return {place: number for number, places in enumerate(routing.columns) for place in places}
