"""A verdict on each padded axis: proved by the analysis, passed by the test, or failed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphgear.compiler.gears import GearShapes, unknown_input
from graphgear.compiler.padding import findings
from graphgear.compiler.padding.analysis import Analyser, Analysis
from graphgear.compiler.padding.axes import Axes
from graphgear.compiler.padding.campaign import Campaign
from graphgear.compiler.padding.crops import Cuts, find_cuts
from graphgear.compiler.padding.gaps import Gaps
from graphgear.compiler.padding.splits import Splits
from graphgear.compiler.padding.trials import Trial, Trials
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType, numpy_dtype
from graphgear.errors import PaddingError, UsageError
from graphgear.passes.masking.spelling import ElementwiseAxes
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.routes import cheapest_first
from graphgear.plan.schema import Dimension, PaddedAxis, Padding
from graphgear.probing.probes import Probes
from graphgear.probing.reference import random_outputs

PadValues = Mapping[str, int | float | str]


@dataclass(frozen=True)
class PadOptions:
    values: PadValues
    anyway: bool
    sample: Mapping[str, Any] | None
    elementwise: ElementwiseAxes


def check_padding(
    source: Program,
    shared: Program,
    specialiser: Specialiser,
    gears: list[GearShapes],
    programs: Sequence[Program],
    options: PadOptions,
    step: Callable[[str, int, int], None],
) -> Padding:
    """Raise `PaddingError` if padding an axis changes a result, unless the options say to pad anyway."""
    values = {name: _pad_value(source.main, name, value) for name, value in options.values.items()}
    axes, probes = Axes(source.main, gears), Probes(source.main, options.sample)
    if not axes.all:
        return Padding([], values)
    step("analysing the padding", 0, 1)
    analyser = Analyser(shared, specialiser, axes, values, options.elementwise)
    analysis = analyser.run()
    cuts = find_cuts(axes, analysis, shared, specialiser)
    gaps = Gaps(axes, {name: each.smallest for name, each in cuts.items()}, analysis)
    trials = Trials(source, axes, gaps, cuts, values, probes)
    campaign = Campaign(source.main, axes, gaps, analysis, trials)
    judge = _Judge(source.main, analysis, gaps, trials, campaign)
    if not judge.random:
        campaign.run([programs[index] for index in cheapest_first(gears)], step)
    padded = {axis.name: _undecided(axis, cuts[axis.name]) for axis in axes.all}
    for axis in axes.free:
        try:
            judge.decide(padded[axis.name], cuts[axis.name])
        except PaddingError as error:
            if not options.anyway:
                raise
            padded[axis.name].verdict, padded[axis.name].finding = "failed", error.cause
    for each in axes.derived:
        _follow(padded[each.name], [padded[name] for name in each.formula.operands if name in padded])
    Splits(source.main, axes, gaps, trials).decide(list(padded.values()), analysis, analyser)
    return Padding(list(padded.values()), values)


def _undecided(axis: Dimension, cuts: Cuts) -> PaddedAxis:
    crops = [*cuts.crops, *cuts.guesses]  # An axis that needs a guess fails, and is kept only to be padded anyway.
    return PaddedAxis(axis.name, axis.places, crops, cuts.smallest, "passed", [], 0.0, "", splits=False)


class _Judge:
    def __init__(self, main: Graph, analysis: Analysis | None, gaps: Gaps, trials: Trials, campaign: Campaign) -> None:
        self._analysis, self._gaps, self._trials, self._campaign = analysis, gaps, trials, campaign
        self.random = random_outputs(main)

    def decide(self, axis: PaddedAxis, cuts: Cuts) -> None:
        """Fill in what was found, and raise `PaddingError` if that is not good enough."""
        name = axis.name
        trials = [trial for trial in self._trials.worst if name in self._suspects(trial)]
        worst = max(trials, key=lambda trial: trial.severity, default=None)
        axis.sizes_tested = sorted(self._trials.sizes_tested[name])
        axis.largest_error = worst.difference.error if worst and math.isfinite(worst.difference.error) else None
        if self.random:
            raise findings.untestable(name, f'the output "{min(self.random)}" is random')
        if worst is not None and not worst.difference.is_rounding:
            raise findings.changed(name, [t for t in trials if not t.difference.is_rounding], cuts, self._trials)
        if not self._gaps.on(name):
            axis.largest_error, axis.finding = 0.0, "no size lies between the gears"
        elif cuts.uncroppable:
            raise findings.uncroppable(name, cuts)
        elif self._is_proved(name):
            axis.proved, axis.finding = True, findings.proved(axis)
        elif worst is None:
            reason = f"the model runs at no size between the gears: {self._trials.last_refusal}"
            raise findings.untestable(name, reason, may_need_a_sample=True)
        elif (output := self._campaign.blind_output(name)) is not None:
            reason = f'the output "{output}" is the same for every input that was tried, so it could show no difference'
            raise findings.untestable(name, reason, may_need_a_sample=True)
        else:
            axis.finding = findings.passed(axis, self._analysis)

    def _is_proved(self, name: str) -> bool:
        return self._analysis is not None and self._analysis.proves(name)

    def _suspects(self, trial: Trial) -> list[str]:
        """The axes that a trial counts against. If it failed, those that fail alone, or else those without a proof."""
        names = list(trial.padded)
        if trial.difference.is_rounding:
            return names
        failures = [list(other.padded) for other in self._trials.worst if not other.difference.is_rounding]
        failing = [name for name in names if [name] in failures]
        return failing or [name for name in names if not self._is_proved(name)] or names


def _follow(derived: PaddedAxis, operands: Sequence[PaddedAxis]) -> None:
    """A derived axis is padded only together with those that it follows, and was tested with them."""
    errors = [operand.largest_error for operand in operands]
    derived.largest_error = None if None in errors else max(error or 0.0 for error in errors)
    derived.verdict = "failed" if any(operand.verdict == "failed" for operand in operands) else "passed"
    derived.finding = f'the axis "{derived.name}" follows {" and ".join(operand.name for operand in operands)}'


def _pad_value(main: Graph, name: str, value: int | float | str) -> int | float | str:
    """The value as the plan stores it. JSON has no infinities, and numpy reads them back from strings."""
    type_ = next((parameter.type for parameter in main.parameters if parameter.name == name), None)
    if not isinstance(type_, TensorType):
        raise unknown_input(name, main)
    dtype = numpy_dtype(type_.dtype)
    if dtype.hasobject:
        return str(value)
    try:
        number = np.array(value, dtype).item()
        if np.ndim(value) or (dtype.kind in "biu" and number != value):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise UsageError(
            f'"{name}" is {dtype}, and cannot be padded with {value!r}', fix="Give one such value."
        ) from None
    return int(number) if dtype.kind in "biu" else float(number) if math.isfinite(number) else str(number)
