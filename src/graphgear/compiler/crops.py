"""Which axes a request may be padded on, and how the outputs' sizes follow each."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from graphgear.compiler.gears import GearShapes
from graphgear.compiler.specialising import input_types
from graphgear.core.program import Program
from graphgear.core.types import Dims, TensorType
from graphgear.errors import ShapeError
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.padding import cropped_size
from graphgear.plan.schema import Crop, Dimension

Measure: TypeAlias = Callable[[GearShapes], Mapping[str, Dims] | None]
"""The outputs' dims for given input shapes, or None if the model cannot run on those."""

_MAX_DIVISOR = 64
_NEIGHBOURS = 3


def measurer(shared: Program, specialiser: Specialiser) -> Measure:
    known: dict[object, dict[str, Dims] | None] = {}

    def measure(shapes: GearShapes) -> dict[str, Dims] | None:
        key = tuple(shapes.values())
        if key not in known:
            try:
                ports = specialiser.run(shared, input_types(shared, shapes)).main.ports
                known[key] = {port.name: port.type.dims or () for port in ports if isinstance(port.type, TensorType)}
            except ShapeError:
                known[key] = None
        return known[key]

    return measure


def moving_axes(dimensions: Sequence[Dimension], gears: Sequence[GearShapes]) -> list[Dimension]:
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
                key = (sizes, "" if label == f"{name}:{axis}" else label)
                seen[key] += 1
                groups.setdefault((key, 1 if key[1] else seen[key]), []).append((name, axis))
    return [Dimension(names.get(places[0], "{}:{}".format(*places[0])), places) for places in groups.values()]


def size_on(axis: Dimension, shapes: GearShapes) -> int:
    name, index = axis.places[0]
    return shapes[name][index]


def resized(shapes: GearShapes, axis: Dimension, size: int) -> GearShapes:
    return {
        name: tuple(size if (name, index) in axis.places else old for index, old in enumerate(shape))
        for name, shape in shapes.items()
    }


def fit_crops(axis: Dimension, gears: Sequence[GearShapes], measure: Measure) -> tuple[list[Crop], list[str]]:
    """A crop for each output axis that follows `axis`, and the outputs for which no crop is right."""
    base = max(gears, key=lambda gear: size_on(axis, gear))
    top = size_on(axis, base)
    at_gears = [(size_on(axis, gear), measure(gear) or {}) for gear in gears]

    def along(count: int) -> list[tuple[int, Mapping[str, Dims]]]:
        sizes = {*range(max(top - count, 1), top + 1), top // 2, top // 4, *(size for size, _ in at_gears)} - {0}
        return [(size, dims) for size in sorted(sizes) if (dims := measure(resized(base, axis, size))) is not None]

    crops, uncroppable, near = [], [], along(_NEIGHBOURS)
    for output, dims in (measure(base) or {}).items():
        for index in range(len(dims)):
            if len({size for _, size in _points(near, output, index)}) <= 1:
                continue
            crop = _fit(output, index, _points(near + at_gears, output, index))
            if crop is None or crop.divisor > 1 or len(near) <= _NEIGHBOURS:  # Where it steps takes a whole period.
                crop = _fit(output, index, _points(along(_MAX_DIVISOR) + at_gears, output, index))
            if crop is None:
                uncroppable.append(output)
                crop = _fit(output, index, _points(at_gears, output, index))  # The best guess, for --pad-anyway.
            crops += [crop] if crop else []
    return crops, uncroppable


def smallest_size(axis: Dimension, gears: Sequence[GearShapes], crops: Sequence[Crop], measure: Measure) -> int:
    """Below some size a model may not run, as when a window no longer fits, or its outputs may leave their rule."""
    base = min(gears, key=lambda gear: size_on(axis, gear))
    for size in range(1, min(size_on(axis, base), 4 * _MAX_DIVISOR)):
        dims = measure(resized(base, axis, size))
        if dims and all(dims[c.output][c.axis : c.axis + 1] == (cropped_size(c, size),) for c in crops):
            return size
    return max(size_on(axis, base), 1)


def _points(measured: Sequence[tuple[int, Mapping[str, Dims]]], output: str, index: int) -> list[tuple[int, int]]:
    found = [(size, dims.get(output, ())[index : index + 1]) for size, dims in measured]
    return [(size, result[0]) for size, result in found if result and isinstance(result[0], int)]


def _fit(output: str, index: int, points: list[tuple[int, int]]) -> Crop | None:
    (first, low), (last, high) = min(points, default=(0, 0)), max(points, default=(0, 0))
    for divisor in range(1, _MAX_DIVISOR + 1) if last > first else ():
        scale = round((high - low) * divisor / (last - first))
        offset = max(result * divisor - size * scale for size, result in points)
        crop = Crop(output, index, scale, offset, divisor)
        if scale > 0 and all(cropped_size(crop, size) == result for size, result in points):
            return crop
    return None
