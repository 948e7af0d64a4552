"""Where the outputs are cut: from their symbolic sizes, or from measured ones where those are not known."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from graphgear.compiler.padding.analysis import Analysis
from graphgear.compiler.padding.axes import Axes, Request, size_on
from graphgear.compiler.specialising import input_types
from graphgear.core.program import Program
from graphgear.core.types import Array, Dims, TensorType
from graphgear.errors import ShapeError
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.schema import Crop, Dimension
from graphgear.sizes.expressions import Expr

_NEIGHBOURS = 3
_LONGEST_PERIOD = 64
_MAX_SMALL_SIZES_MEASURED = 256


@dataclass
class Cuts:
    """How the outputs follow one axis."""

    smallest: int = 1
    """Below it the model does not run, as when a window no longer fits, or an output leaves its rule."""
    crops: list[Crop] = field(default_factory=list)
    uncroppable: dict[str, str] = field(default_factory=dict)
    """By output, why no crop is right."""
    guesses: list[Crop] = field(default_factory=list)
    """For those outputs, crops that are right at the gears' own sizes, and so perhaps at other round ones."""


def find_cuts(axes: Axes, analysis: Analysis | None, shared: Program, specialiser: Specialiser) -> dict[str, Cuts]:
    cuts = {axis.name: Cuts() for axis in axes.all}
    if analysis is not None:
        _read_off(axes, analysis, cuts)
    if analysis is None or any(shape is None or None in shape for shape in analysis.outputs.values()):
        measurer = _Measurer(axes, shared, specialiser, analysis.outputs if analysis else {})
        for axis in axes.free:
            measurer.add_to(cuts[axis.name], axis)
    return cuts


def _read_off(axes: Axes, analysis: Analysis, cuts: Mapping[str, Cuts]) -> None:
    free = {axis.name: axis for axis in axes.free}
    for name in free:
        cuts[name].smallest = max(int(analysis.sizes_that_run(name)[0]), 1)
    for output, shape in analysis.outputs.items():
        for index, size in enumerate(shape or ()):
            if not isinstance(size, Expr):
                continue
            names, reason = analysis.axes_in(size), f"its axis {index} has the size {size}, which no crop can say"
            if size in analysis.derived and str(size) not in free:
                cuts[analysis.derived[size]].crops.append(Crop(output, index))
            elif len(names) > 1:
                for name in names:
                    cuts[name].uncroppable[output] = reason
            else:
                (name,) = names
                sizes = analysis.sizes_that_run(name)
                sizes = sizes[sizes > 0]
                results = analysis.value_of(size, {name: sizes})
                if not _add_crop(cuts[name], output, index, sizes, results, axes.tops(free[name])):
                    cuts[name].uncroppable[output] = reason


def _add_crop(
    cuts: Cuts, output: str, index: int, sizes: Array, results: Array, tops: list[int], max_divisor: float = math.inf
) -> bool:
    """Whether a crop gives these results, or none is needed. The smallest sizes may be given up for it."""
    if len(set(results.tolist())) <= 1:
        return True
    surely_served = min(tops[-1] // 4, *filter(None, tops))
    starts = range(min(int(np.searchsorted(sizes, surely_served)), len(sizes) - 2) + 1)

    def rule_from(start: int) -> tuple[int, int, int] | None:
        rule = _rule_through(sizes[start:], results[start:])
        return rule if rule is not None and rule[2] <= max_divisor else None

    start = bisect_left(starts, True, key=lambda start: rule_from(start) is not None)
    if start in starts and (rule := rule_from(start)) is not None:
        cuts.crops += [Crop(output, index, *rule)] if rule[0] else []
        cuts.smallest = max(cuts.smallest, int(sizes[start]) if start else 1)
        return True
    at_gears = np.isin(sizes, tops)
    if at_gears.any() and (guess := _rule_through(sizes[at_gears], results[at_gears])) and guess[0]:
        cuts.guesses.append(Crop(output, index, *guess))
    return False


def _rule_through(sizes: Array, results: Array) -> tuple[int, int, int] | None:
    """The scale, offset and smallest divisor for which each result is (size * scale + offset) // divisor."""
    slope, low, high = Fraction(0), Fraction(0), None
    while True:
        offsets = results * slope.denominator - sizes * slope.numerator
        above, below = int(offsets.argmax()), int(offsets.argmin())
        if offsets[above] - offsets[below] < slope.denominator:
            return slope.numerator, int(offsets[above]), slope.denominator
        # The two points that lie furthest from a line of this slope say on which side of it the right one is.
        limit = Fraction(int(results[above] - results[below]) - 1, int(sizes[above] - sizes[below]))
        low, high = (limit, high) if sizes[above] > sizes[below] else (low, limit)
        if high is not None and low >= high:
            return None
        slope = _simplest_between(low, high)


def _simplest_between(low: Fraction, high: Fraction | None) -> Fraction:
    whole = math.floor(low)
    if high is None or whole + 1 < high:
        return Fraction(whole + 1)
    return whole + 1 / _simplest_between(1 / (high - whole), 1 / (low - whole) if low > whole else None)


class _Measurer:
    """Specialises the model at a few sizes, to learn what the analysis could not."""

    def __init__(self, axes: Axes, shared: Program, specialiser: Specialiser, known: Mapping[str, Dims | None]) -> None:
        self._axes, self._shared, self._specialiser, self._known = axes, shared, specialiser, known
        self._measured: dict[object, dict[str, Dims] | None] = {}

    def add_to(self, cuts: Cuts, axis: Dimension) -> None:
        base = self._axes.sizes(max(self._axes.gears, key=lambda gear: size_on(axis, gear)))
        tops, top = self._axes.tops(axis), base[axis.name]
        small = range(cuts.smallest, min(*filter(None, tops), _MAX_SMALL_SIZES_MEASURED))
        running = (size for size in small if self._dims(base | {axis.name: size}) is not None)
        cuts.smallest = next(running, max(cuts.smallest, small.stop))
        low = cuts.smallest

        def points(output: str, index: int, count: int) -> tuple[Array, Array]:
            chosen = {*range(low, low + count), top // 4, top // 2, *range(top - count, top), *tops}
            sizes = sorted(size for size in chosen if low <= size <= top)
            measured = ((size, self._dims(base | {axis.name: size}) or {}) for size in sizes)
            pairs = [(size, *dims.get(output, ())[index : index + 1]) for size, dims in measured]
            table = np.array([pair for pair in pairs if len(pair) == 2 and isinstance(pair[1], int)]).reshape(-1, 2)
            return table[:, 0], table[:, 1]

        for output, index in self._unknown_axes(base):
            sizes, results = points(output, index, _NEIGHBOURS)
            if len(set(results.tolist())) > 1 and not np.array_equal(sizes, results):
                sizes, results = points(output, index, _LONGEST_PERIOD)  # Where it steps takes a whole period to see.
            if not _add_crop(cuts, output, index, sizes, results, tops, _LONGEST_PERIOD):
                cuts.uncroppable[output] = f"the size of its axis {index} follows no rule that a crop can say"

    def _unknown_axes(self, base: Request) -> Iterable[tuple[str, int]]:
        for output, dims in (self._dims(base) or {}).items():
            known = self._known.get(output)
            yield from ((output, index) for index in range(len(dims)) if known is None or None in known[index:][:1])

    def _dims(self, request: Request) -> dict[str, Dims] | None:
        """None if the model cannot run."""
        key = tuple(request.values())
        if key not in self._measured:
            try:
                inputs = input_types(self._shared, self._axes.shapes(request))
                ports = self._specialiser.run(self._shared, inputs).main.ports
                self._measured[key] = {p.name: p.type.dims or () for p in ports if isinstance(p.type, TensorType)}
            except ShapeError:
                self._measured[key] = None
        return self._measured[key]
