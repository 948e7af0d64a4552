"""Which axes a request may be padded on."""

from collections import Counter
from collections.abc import Mapping, Sequence

from graphgear.compiler.frontend.bounds import Bounds
from graphgear.compiler.frontend.dimensions import InputDimensions, free_dimensions, place_name
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.core.graph import Graph
from graphgear.plan.routes import cheapest_first
from graphgear.plan.schema import Dimension


class PaddedAxes:
    """The padded axes. One is free, or derived from free ones as a decoder's mask is from its past and its tokens."""

    def __init__(self, main: Graph, gears: list[GearShapes]) -> None:
        self._main = main
        self.gears = [gears[index] for index in cheapest_first(gears)]
        self.all = _moving(free_dimensions(main), gears)
        declared, names = Bounds(main, gears).dimensions, {axis.name for axis in self.all}
        self.derived = [d for d in declared.derived if d.name in names and not names.isdisjoint(d.formula.operands)]
        self.free = [axis for axis in self.all if axis.name not in {each.name for each in self.derived}]
        operands = {name for each in self.derived for name in each.formula.operands}
        self._fixed_operands = [each for each in declared.independent if each.name in operands - names]

    def bounds(self) -> Bounds:
        """One gear with the largest size on every axis, so that one analysis covers all requests and all gears."""
        bounds = Bounds(self._main, self.gears[:1])
        bounds.dimensions = InputDimensions([*self.free, *self._fixed_operands], self.derived)
        bounds.exact = {place for each in self._fixed_operands for place in each.places}
        bounds.batches = set()
        bounds.never_empty = {axis.name for axis in self.free if self.tops(axis)[0] > 0}
        bounds.gears = [_shapes(bounds, self.gears[0], {axis.name: self.tops(axis)[-1] for axis in self.free})]
        return bounds

    def tops(self, axis: Dimension) -> list[int]:
        """The gears' sizes, ascending."""
        return sorted({size_on(axis, gear) for gear in self.gears})

    def has_gaps(self, axis: Dimension, smallest: int) -> bool:
        """Whether a request may be padded on an axis. None is if each gear has a cheaper twin that is shorter by 1."""
        rows = [{each.name: size_on(each, gear) for each in self.all} for gear in self.gears]
        return any(row[axis.name] > smallest and row | {axis.name: row[axis.name] - 1} not in rows for row in rows)


def size_on(axis: Dimension, shapes: GearShapes) -> int:
    name, index = axis.places[0]
    return shapes[name][index]


def _shapes(bounds: Bounds, gear: GearShapes, sizes: Mapping[str, int]) -> GearShapes:
    shapes = bounds.shapes(gear, sizes)
    return {name: tuple(size for size in shape if isinstance(size, int)) for name, shape in shapes.items()}


def _moving(dimensions: Sequence[Dimension], gears: Sequence[GearShapes]) -> list[Dimension]:
    """The sizes that differ between gears. With one gear, every free size above 1."""
    names = {place: dimension.name for dimension in dimensions for place in dimension.places}
    groups: dict[object, list[tuple[str, int]]] = {}
    for name, shape in gears[0].items():
        seen: Counter[object] = Counter()
        for axis in range(len(shape)):
            sizes = tuple(gear[name][axis] for gear in gears)
            if len(set(sizes)) > 1 or (len(gears) == 1 and (name, axis) in names and sizes[0] > 1):
                # Sizes that move together are one axis, unless the model names them apart or one input has both.
                label = names.get((name, axis), "")
                key = (sizes, "" if label == place_name((name, axis)) else label)
                seen[key] += 1
                groups.setdefault((key, 1 if key[1] else seen[key]), []).append((name, axis))
    axes = [Dimension(names.get(places[0], place_name(places[0])), places) for places in groups.values()]
    counts = Counter(axis.name for axis in axes)
    return [axis if counts[axis.name] == 1 else Dimension(place_name(axis.places[0]), axis.places) for axis in axes]
