"""The gears as bounds: on which dimensions a request may be smaller than its gear."""

from collections.abc import Collection, Mapping, Sequence

from graphgear.base.limits import LARGEST_SPLIT
from graphgear.compiler.frontend.dimensions import (
    DimensionIndex,
    InputDimensions,
    confirmed_dimensions,
    place_name,
)
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.compiler.frontend.switches import untied
from graphgear.core.graph import Graph
from graphgear.core.types import TensorType
from graphgear.plan.routes import Place, sizes_by_place
from graphgear.plan.schema import Dimension
from graphgear.sizes.expressions import Size
from graphgear.sizes.formulas import evaluate_formula


class Bounds:
    """The gears' sizes on the dimensions that the model leaves free."""

    def __init__(
        self, main: Graph, gears: list[GearShapes], exact: Collection[str] = (), read_together: Sequence[set[str]] = ()
    ) -> None:
        self.gears = gears
        confirmed = confirmed_dimensions(main, gears)
        independent = confirmed.independent
        if read_together:
            independent = [part for dimension in independent for part in untied(dimension, read_together)]
        self.dimensions = InputDimensions(independent + _of_unranked(main, gears[0]), confirmed.derived)
        self.exact = _places(main, gears[0], exact)
        self.batches = {dimension.name for dimension in self.dimensions.independent if is_batch(dimension)}
        """The dimensions that are analysed far past their bounds, to learn whether they may be split."""
        self.never_empty: set[str] = set()

    def sizes(self, gear: GearShapes) -> dict[str, int]:
        return {each.name: gear[each.places[0][0]][each.places[0][1]] for each in self.dimensions.independent}

    def masked(self, gear: GearShapes) -> list[Dimension]:
        sizes = self.sizes(gear)
        return [d for d in self.dimensions.independent if sizes[d.name] > 1 and self.exact.isdisjoint(d.places)]

    def shapes(self, gear: GearShapes, sizes: Mapping[str, Size]) -> dict[str, tuple[Size, ...]]:
        """The gear's shapes, with other sizes for some dimensions."""
        every = {**self.sizes(gear), **sizes}
        at: dict[Place, Size] = {place: every[d.name] for d in self.dimensions.independent for place in d.places}
        for derived in self.dimensions.derived:
            if (size := evaluate_formula(derived.formula.text, every)) is not None:
                at |= dict.fromkeys(derived.places, size)
        return {
            name: tuple(at.get((name, axis), size) for axis, size in enumerate(shape)) for name, shape in gear.items()
        }

    def family(self, gear: GearShapes) -> object:
        """Gears of one family differ only in their bounds."""
        names = tuple(dimension.name for dimension in self.masked(gear))
        return names, tuple(self.shapes(gear, dict.fromkeys(names, LARGEST_SPLIT)).values())


def is_batch(dimension: Dimension) -> bool:
    """Whether splitting is worth looking into. The analysis decides whether it is right."""
    return "batch" in dimension.name.casefold() or all(axis == 0 for _, axis in dimension.places)


def _places(main: Graph, gear: GearShapes, names: Collection[str]) -> set[Place]:
    """The axes that are named by their dimensions, or as INPUT:AXIS."""
    index, by_place = DimensionIndex(main), {place_name(place): place for place in sizes_by_place(gear)}
    places: set[Place] = set()
    for name in names:
        places.update([by_place[name]] if name in by_place else index.places[index.spelling(name)])
    return places


def _of_unranked(main: Graph, gear: GearShapes) -> list[Dimension]:
    """An input that declares no shape leaves every axis free."""
    return [
        Dimension(place_name((parameter.name, axis)), [(parameter.name, axis)])
        for parameter in main.parameters
        if isinstance(parameter.type, TensorType) and parameter.type.dims is None and parameter.default is None
        for axis in range(len(gear[parameter.name]))
    ]
