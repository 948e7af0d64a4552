"""Where the outputs of a plainly padded request are cut, by the formulas of their sizes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from graphgear.compiler.gears.padded_axes import PaddedAxes
from graphgear.compiler.gears.padding_analysis import PaddingAnalysis
from graphgear.core.graph import Graph
from graphgear.core.types import Array, TensorType
from graphgear.errors import PaddingError
from graphgear.plan.schema import Crop
from graphgear.sizes.expressions import Expr


@dataclass
class Crops:
    """How the outputs follow one axis."""

    smallest: int = 1
    """Below it the model does not run, as when a window no longer fits, or an output leaves its rule."""
    rules: list[Crop] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """One for each size of an output that no rule gives for every request."""


def find_crops(axes: PaddedAxes, analysis: PaddingAnalysis | None) -> dict[str, Crops]:
    crops = {axis.name: Crops() for axis in axes.all}
    if analysis is None:
        return crops
    tops = {axis.name: axes.tops(axis) for axis in axes.free}
    for name in tops:
        crops[name].smallest = max(int(analysis.sizes_that_run(name)[0]), 1)
    for output, shape in analysis.outputs.items():
        for index, size in enumerate(shape or ()):
            if not isinstance(size, Expr):
                continue
            names = analysis.axes_in(size)
            obstacle = f'no crop gives the size {size} of the output "{output}"'
            if size in analysis.derived and str(size) not in tops:
                crops[analysis.derived[size]].rules.append(Crop(output, index))
            elif len(names) > 1:
                for name in names:
                    crops[name].obstacles.append(obstacle)
            else:
                (name,) = names
                sizes = analysis.sizes_that_run(name)
                sizes = sizes[sizes > 0]
                results = analysis.value_of(size, {name: sizes})
                if not _add_rule(crops[name], output, index, sizes, results, tops[name]):
                    crops[name].obstacles.append(obstacle)
    return crops


def require_formulas(analysis: PaddingAnalysis | None, gears: Sequence[Graph]) -> None:
    """Refuse an output whose size the gears know, and that follows the inputs' sizes by no known formula."""
    for ports in zip(*(gear.ports for gear in gears)):
        output = ports[0].name
        formulas = analysis.outputs[output] if analysis else None
        shapes = [(port.type.dims or ()) if isinstance(port.type, TensorType) else () for port in ports]
        for index, sizes in enumerate(zip(*shapes)):
            has_formula = formulas is not None and formulas[index] is not None
            may_follow = len(gears) == 1 or len(set(sizes)) > 1
            if not has_formula and may_follow and all(isinstance(size, int) for size in sizes):
                raise PaddingError(
                    f'the output "{output}" cannot be cut back, as no formula gives the size of its axis {index}',
                    fix="Choose an earlier tensor with --out-nodes, or use --on-miss mask or dynamic.",
                )


def _add_rule(crops: Crops, output: str, index: int, sizes: Array, results: Array, tops: list[int]) -> bool:
    """Whether a crop gives these results, or none is needed. The smallest sizes may be given up for it.

    Failing that, the rule that is right at the gears' own sizes is added, as it may be right at other round ones.
    """
    if len(set(results.tolist())) <= 1:
        return True
    surely_served = min(tops[-1] // 4, *filter(None, tops))
    starts = range(min(int(np.searchsorted(sizes, surely_served)), len(sizes) - 2) + 1)

    def rule_from(start: int) -> tuple[int, int, int] | None:
        return _rule_through(sizes[start:], results[start:])

    start = bisect_left(starts, True, key=lambda start: rule_from(start) is not None)
    if start in starts and (rule := rule_from(start)) is not None:
        crops.rules += [Crop(output, index, *rule)] if rule[0] else []
        crops.smallest = max(crops.smallest, int(sizes[start]) if start else 1)
        return True
    at_gears = np.isin(sizes, tops)
    if at_gears.any() and (rule := _rule_through(sizes[at_gears], results[at_gears])) and rule[0]:
        crops.rules.append(Crop(output, index, *rule))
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
