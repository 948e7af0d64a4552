"""Whether a request above the largest gear may be served in parts, as a batch may and a sentence may not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphgear.compiler.masking import independent_rows
from graphgear.compiler.padding.analysis import Analyser, Analysis
from graphgear.compiler.padding.axes import Axes, Request
from graphgear.compiler.padding.gaps import Gaps
from graphgear.compiler.padding.trials import Trials
from graphgear.compiler.padding.variety import Variety, inputs_read
from graphgear.core.graph import Graph
from graphgear.errors import RunError
from graphgear.plan.padding import Seams, join_outputs, seams_of, split_feeds
from graphgear.plan.schema import Crop, PaddedAxis
from graphgear.probing.comparing import Expected
from graphgear.probing.probes import SKEWED_STYLES, USUAL_STYLES, Probes


class Splits:
    def __init__(self, main: Graph, axes: Axes, gaps: Gaps, trials: Trials) -> None:
        self._main, self._axes, self._gaps, self._trials = main, axes, gaps, trials

    def decide(self, padded: list[PaddedAxis], analysis: Analysis | None, analyser: Analyser) -> None:
        """Set `splits` on those that may be split."""
        for axis in padded:
            if not self._could_be_joined(axis) or (analysis is not None and _mixes(analysis, axis.name)):
                continue
            # A branch that no gear's size takes may be taken by a request that is larger than all of them.
            wide = analysis and analyser.run(unbounded=[axis.name])
            if wide is None or not _mixes(wide, axis.name):
                axis.splits = (wide is not None and _has_independent_rows(wide, axis)) or self._passes_a_test(axis)

    def _could_be_joined(self, axis: PaddedAxis) -> bool:
        """Each output must have the axis once and whole, or be the same in every part."""
        in_formulas = {name for each in self._axes.derived for name in (each.name, *each.formula.operands)}
        if axis.verdict == "failed" or axis.smallest > 1 or not axis.crops or axis.name in in_formulas:
            return False
        following, cut = [crop.output for crop in axis.crops], {name for name, _ in axis.places}
        if len(set(following)) < len(following) or any(crop != Crop(crop.output, crop.axis) for crop in axis.crops):
            return False
        return all(output in following or cut.isdisjoint(read) for output, read in inputs_read(self._main).items())

    def _passes_a_test(self, axis: PaddedAxis) -> bool:
        """At each length of a part that is really used, and on rows that differ, which a repeated sample's do not."""
        seams, variety, made_up = seams_of(axis), Variety(), Probes(self._main, None)
        for part, others in self._parts(axis.name).items():
            request = {**others, axis.name: 2 * part + 1}
            shapes, is_tested = self._axes.shapes(request), False
            probes = [(made_up.one(shapes, style), style) for style in (*USUAL_STYLES, *SKEWED_STYLES)]
            for feeds, style in (*probes, (self._trials.probes.one(shapes, USUAL_STYLES[0]), USUAL_STYLES[0])):
                if (expected := self._trials.answer(feeds, style)) is not None:
                    if not self._parts_agree(expected, request, axis.name, part, seams):
                        return False
                    variety.note(part, expected.outputs)
                    is_tested |= _parts_differ(feeds, seams, part)
            if not is_tested:
                return False
        return variety.varying >= {output for output, read in inputs_read(self._main).items() if read} & {*seams[1]}

    def _parts(self, name: str) -> dict[int, Request]:
        """A part is as long as any gear that takes the request's other sizes. For each length, the cheapest such."""
        gears = [self._axes.sizes(gear) for gear in self._axes.gears]
        found: dict[int, Request] = {}
        for gear in sorted(gears, key=lambda gear: -sum(size > 1 for size in gear.values())):
            takers = (other for other in gears if all(other[n] >= size for n, size in gear.items()))
            found.setdefault(max(other[name] for other in takers), gear)
        return {part: gear for part, gear in found.items() if part}

    def _parts_agree(self, expected: Expected, request: Request, name: str, part: int, seams: Seams) -> bool:
        answers = []
        for start in range(0, request[name], part):
            shapes = self._axes.shapes({**request, name: min(part, request[name] - start)})
            if (place := self._gaps.gear_for(shapes)) is None:
                return False
            feeds = split_feeds(expected.feeds, seams, start, start + part)
            try:
                answers.append(self._trials.served(feeds, shapes, self._axes.gears[place]))
            except RunError:
                return False
        try:
            joined = join_outputs(answers, seams)
        except ValueError:  # Data gave the parts different sizes on another axis.
            return False
        return all(expected.compare(output, got).is_rounding for output, got in joined.items())


def _mixes(analysis: Analysis, name: str) -> bool:
    return analysis.gear.symbolic.symbols.get(name) in analysis.gear.masked.mixed


def _has_independent_rows(wide: Analysis, axis: PaddedAxis) -> bool:
    is_covered = axis.name in wide.gear.symbolic.symbols and not wide.caveat
    return is_covered and independent_rows(wide.gear, axis.name) == seams_of(axis).output_axes


def _parts_differ(feeds: Mapping[str, Any], seams: Seams, part: int) -> bool:
    first, second = (split_feeds(feeds, seams, start, start + part) for start in (0, part))
    return any(not np.array_equal(first[name], second[name]) for name, _ in seams.places)
