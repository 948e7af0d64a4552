"""Running the original on requests and on their padded forms, and keeping the worst that is seen."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from graphgear.compiler.gears import GearShapes
from graphgear.compiler.padding.axes import Axes, Request, size_on
from graphgear.compiler.padding.crops import Cuts
from graphgear.compiler.padding.gaps import Gaps
from graphgear.compiler.padding.variety import Variety
from graphgear.core.graph import Node
from graphgear.core.program import Program
from graphgear.errors import RunError
from graphgear.plan.padding import cropped_size, leading_corner, pad_feeds
from graphgear.probing.comparing import Difference, Expected, compare
from graphgear.probing.parting import first_parting
from graphgear.probing.probes import USUAL_STYLES, Probes, Style
from graphgear.probing.reference import Run, run_program


class Trial(NamedTuple):
    """How one output came off, on one probe at one request."""

    request: Request
    padded: dict[str, int]
    """The free axes that were padded, each with the gear's size."""
    gear: GearShapes
    style: Style
    expected: Expected
    output: str | None
    """None if the padded run failed."""
    got: Any
    difference: Difference

    @property
    def kind(self) -> tuple[frozenset[str], bool]:
        return frozenset(self.padded), self.style.is_unit_sized

    @property
    def severity(self) -> tuple[bool, bool, float]:
        """Large values make large errors, so a probe of those comes after any other that shows a fault."""
        return not self.difference.is_rounding, self.style.is_unit_sized, self.difference.error

    def weighed(self) -> "Trial":
        """With the model's sensitivity allowed for, which takes more runs."""
        return self if self.output is None else self._replace(difference=self.expected.compare(self.output, self.got))


class Trials:
    def __init__(
        self,
        source: Program,
        axes: Axes,
        gaps: Gaps,
        cuts: Mapping[str, Cuts],
        values: Mapping[str, Any],
        probes: Probes,
    ) -> None:
        self._source, self._axes, self._gaps, self._cuts, self._values = source, axes, gaps, cuts, values
        self.probes = probes
        self.variety = Variety()
        self.sizes_tested: defaultdict[str, set[int]] = defaultdict(set)
        self.last_refusal = ""
        self._worst: dict[object, Trial] = {}
        self._answered: dict[object, bool] = {}

    @cached_property
    def original(self) -> Run:
        return run_program(self._source)

    @property
    def worst(self) -> list[Trial]:
        """The worst of each kind."""
        return list(self._worst.values())

    def run(self, request: Request, style: Style) -> bool:
        """Whether the request is one that is padded, and the original takes this probe of it."""
        key = (tuple(request.items()), style)
        if key not in self._answered:
            self._answered[key] = self._run(request, style)
        return self._answered[key]

    def run_some(self, requests: Iterable[Request], styles: Sequence[Style], count: int) -> None:
        """Up to `count` probes of the first request that runs."""
        for request in requests:
            answered = (style for style in styles if self.run(request, style))
            if list(zip(range(count), answered)):
                return

    def answer(self, feeds: Mapping[str, Any], style: Style) -> Expected | None:
        """None if the original refuses the probe, or turns its large values into NaN."""
        try:
            expected = Expected(self.original, feeds)
        except RunError as error:
            self.last_refusal = error.cause
            return None
        reals = [v for v in expected.outputs.values() if isinstance(v, np.ndarray) and v.dtype.kind == "f"]
        return expected if style.is_unit_sized or not any(np.isnan(value).any() for value in reals) else None

    def served(self, feeds: Mapping[str, Any], shapes: GearShapes, gear: GearShapes) -> dict[str, Any]:
        """The outputs as a session gives them."""
        outputs = self.original(pad_feeds(feeds, gear, self._values))
        for axis in self._axes.all:
            size = size_on(axis, shapes)
            for crop in self._cuts[axis.name].crops if size < size_on(axis, gear) else ():
                outputs[crop.output] = leading_corner(outputs[crop.output], {crop.axis: cropped_size(crop, size)})
        return outputs

    def fails_on_plain_noise(self, request: Request) -> bool:
        return any(not each.weighed().difference.is_rounding for each in self._trials(request, USUAL_STYLES[0]))

    def first_parting(self, trial: Trial) -> Node | None:
        feeds = trial.expected.feeds
        return first_parting(self._source, feeds, pad_feeds(feeds, trial.gear, self._values))

    def _run(self, request: Request, style: Style) -> bool:
        trials = self._trials(request, style)
        for trial in trials:
            for name in trial.padded:
                self.sizes_tested[name].add(request[name])
            if self._is_worse(trial) and self._is_worse(weighed := trial.weighed()):
                self._worst[trial.kind] = weighed
        return bool(trials)

    def _trials(self, request: Request, style: Style) -> list[Trial]:
        shapes = self._axes.shapes(request)
        place = self._gaps.gear_for(shapes)
        if place is None or (gear := self._axes.gears[place]) == shapes:
            return []
        expected = self.answer(self.probes.one(shapes, style), style)
        if expected is None:
            return []
        self.variety.note(tuple(request.values()), expected.outputs)
        padded = {name: top for name, top in self._axes.sizes(gear).items() if request[name] < top}
        trial = partial(Trial, request, padded, gear, style, expected)
        try:
            outputs = self.served(expected.feeds, shapes, gear)
        except RunError as error:
            return [trial(None, None, Difference(math.inf, 0.0, False, error.cause))]
        # These are refused in any case. Cutting them to the right size shows whether their values differ too.
        for name in {output for axis in padded for output in self._cuts[axis].uncroppable}:
            outputs[name] = leading_corner(outputs[name], dict(enumerate(expected.outputs[name].shape)))
        return [trial(name, got, compare(expected.outputs[name], got)) for name, got in outputs.items()]

    def _is_worse(self, trial: Trial) -> bool:
        return trial.kind not in self._worst or trial.severity > self._worst[trial.kind].severity
