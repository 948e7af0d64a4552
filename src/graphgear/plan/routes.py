"""Which gear serves which request. `Session` follows this table, and a one-file output holds it as nodes.

A request goes to the first route that takes all its sizes. On each padded axis where it is smaller than that gear, the
inputs are filled up at the end and the outputs are cropped. An axis that has the gear's size is left alone.
Under masks, each output is cut to the shape that its formulas give, whatever the request.

An inner size chooses among its gears in the same way, by routes that have one place.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphgear.base.name_groups import grouped
from graphgear.plan.schema import DerivedSize, Gear, MaskedDimension, PaddedAxis, Plan, gear_shapes

Place = tuple[str, int]
"""An input's name and one of its axes."""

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


def route_table(plan: Plan) -> RouteTable:
    gears = [gear_shapes(gear) for gear in plan.gears]
    padded_axes = plan.padding.axes if plan.padding else []
    smallest = {place: axis.smallest for axis in padded_axes for place in axis.places}
    routes = []
    for index in cheapest_first(gears):
        most = sizes_by_place(gears[index])
        # A gear always takes its own sizes, even one that is too small to be padded, such as an empty cache.
        least = {place: min(size, smallest.get(place, size)) for place, size in most.items()}
        if (masks := plan.gears[index].masks) is not None:
            least = sizes_by_place(masks.least)
        switches = {(name, VALUE): value for name, value in plan.gears[index].switches.items()}
        routes.append(Route(index, least | switches, most | switches))
    masked: list[MaskedDimension | DerivedSize] = (
        [*plan.masking.dimensions, *plan.masking.derived] if plan.masking else []
    )
    equal_places = [axis.places for axis in padded_axes] + [each.places for each in masked]
    pad_values = plan.padding.values if plan.padding else {}
    return RouteTable(list(routes[0].most), routes, equal_places, padded_axes, pad_values, plan.fallback is not None)


def inner_routes(name: str, gears: Sequence[int]) -> list[Route]:
    """A size that comes out negative takes the first, and is then refused by the requirements of the model."""
    place = (name, VALUE)
    return [Route(index, {place: _FAR_BELOW_ZERO}, {place: most}) for index, most in enumerate(gears)]


def first_fit(routes: Sequence[Route], sizes: Mapping[Place, int]) -> Route | None:
    return next((route for route in routes if route.takes(sizes)), None)


def sizes_by_place(shapes: Mapping[str, Sequence[int]]) -> dict[Place, int]:
    return {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape)}


def cheapest_first(gears: Sequence[Mapping[str, Sequence[int]]]) -> list[int]:
    """The gears' indices by the number of elements that they take in."""

    def cost(index: int) -> tuple[int, int]:
        shapes = gears[index].values()
        # The sum of the sizes orders gears of empty inputs, so that each comes before those that could pad it.
        return sum(map(math.prod, shapes)), sum(map(sum, shapes))

    return sorted(range(len(gears)), key=cost)


def list_gears(plan: Plan) -> str:
    """The gears' shapes, for the message with which a request is refused."""
    listed = [show_gear(gear) for gear in plan.gears[:_MAX_GEARS_SHOWN]]
    if len(plan.gears) > len(listed):
        listed.append(f"and {len(plan.gears) - len(listed)} more")
    return "; ".join(listed)


def show_gear(gear: Gear) -> str:
    """Its input shapes. A masked axis is shown as a range, such as 1..128, and a switch with its value."""
    shown = {}
    for name, shape in gear_shapes(gear).items():
        sizes = zip(gear.masks.least[name] if gear.masks else shape, shape)
        ranges = ", ".join(f"{least}..{most}" if least < most else str(most) for least, most in sizes)
        shown[name] = str(gear.switches[name]) if name in gear.switches else f"[{ranges}]"
    return ", ".join(f"{label}={sizes}" for label, sizes in grouped(shown))
