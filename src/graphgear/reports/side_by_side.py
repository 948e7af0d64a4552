"""Running the original and the compiled model on the same requests."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphgear.errors import RunError
from graphgear.plan.data import to_array
from graphgear.plan.schema import Plan, gear_shapes
from graphgear.probing.comparing import Difference, Expected, compare
from graphgear.probing.probes import Probes
from graphgear.probing.reference import Run
from graphgear.reports.trials import Trial

Feeds = Mapping[str, Any]


class Finding(NamedTuple):
    """What came of one trial."""

    answered: list[Feeds]
    """The requests that the original answered."""
    differences: list[dict[str, Difference]]
    """For each request that was compared, by output."""
    refusal: str = ""
    """The original's reason, if it answered no request."""
    is_skipped: bool = False
    """Whether onnxruntime is no judge of it."""


class SideBySide:
    def __init__(self, plan: Plan, original: Run, compiled: Run, probes: Probes, random_names: set[str]) -> None:
        self._plan = plan
        self._original = original
        self._compiled = compiled
        self._probes = probes
        self._random_names = random_names
        self._pins = {name: to_array(data) for name, data in plan.pins.items()}
        self._own_shapes = [gear_shapes(gear) for gear in plan.gears]

    def run(self, trial: Trial, turn: int) -> Finding:
        """A gear's own shapes get every kind of input. The many between get one each, and the kinds take turns."""
        requests = [feeds | self._pins for feeds in self._probes.at(trial.shapes)]
        if trial.shapes in self._own_shapes:
            answers, refusal = self._answers(requests, len(requests))
        else:
            first = turn % len(requests)
            answers, refusal = self._answers([*requests[first:], *requests[:first]], 1)
        if not answers and self._plan.masking is not None:
            answers, _ = self._answers(list(self._with_tame_integers(requests[0])), 1)
            if not answers and trial.is_empty:
                return Finding([], [], refusal, is_skipped=True)
            if not answers:
                return Finding([], self._if_answered(requests[0], refusal), refusal)
        answered = [expected.feeds for expected in answers]
        if not trial.is_served and any(map(_has_an_empty_output, answers)):
            return Finding(answered, [], is_skipped=True)
        return Finding(answered, list(map(self._differences, answers)), "" if answers else refusal)

    def _answers(self, requests: list[dict[str, Any]], most: int) -> tuple[list[Expected], str]:
        answers, refusal = [], ""
        for feeds in requests:
            try:
                answers.append(Expected(self._original, feeds))
            except RunError as error:
                refusal = error.cause
            if len(answers) == most:
                break
        return answers, refusal

    def _with_tame_integers(self, feeds: Feeds) -> Iterator[dict[str, Any]]:
        """An index or a length may be too large for a small request. That is no refusal of its shapes."""
        names = [name for name, value in feeds.items() if isinstance(value, np.ndarray) and value.dtype.kind in "iu"]
        for number in (1, 0) if set(names) - set(self._pins) else ():
            yield {**feeds, **{name: np.full_like(feeds[name], number) for name in names}, **self._pins}

    def _if_answered(self, feeds: Feeds, refusal: str) -> list[dict[str, Difference]]:
        try:
            outputs = self._run_compiled(feeds)
        except RunError:
            return []
        return [dict.fromkeys(outputs, _failure(f"it answers, but the original refuses: {refusal}"))]

    def _differences(self, expected: Expected) -> dict[str, Difference]:
        feeds = expected.feeds
        try:
            outputs = self._run_compiled(feeds)
            wanted_again, got_again = (
                (self._original(feeds), self._run_compiled(feeds)) if self._random_names else ({}, {})
            )
        except RunError as error:
            return dict.fromkeys(expected.outputs, _failure(error.cause))
        return {
            name: _as_random([expected.outputs[name], wanted_again[name]], [got, got_again[name]])
            if name in self._random_names
            else expected.compare(name, got)
            for name, got in outputs.items()
        }

    def _run_compiled(self, feeds: Feeds) -> dict[str, Any]:
        return self._compiled({port.name: feeds[port.name] for port in self._plan.inputs if port.name in feeds})


def _has_an_empty_output(expected: Expected) -> bool:
    """As when a window is wider than its input. Masks may refuse such a request, though onnxruntime runs it."""
    return any(isinstance(value, np.ndarray) and not value.size for value in expected.outputs.values())


def _as_random(wanted: list[Any], got: list[Any]) -> Difference:
    """Given two runs of each model: the types must agree, and what varies in the original must still vary."""
    kinds = [
        (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value) for value in (wanted[0], got[0])
    ]
    if kinds[0] != kinds[1]:
        return _failure("the element type or the rank differs")
    # A few coin tosses may well repeat, and real numbers do not.
    must_vary = isinstance(got[0], np.ndarray) and len(np.unique(wanted[0])) > 2 and not compare(*wanted).is_rounding
    if must_vary and np.array_equal(*got):
        return _failure("it is no longer random")
    return Difference(0.0, 0.0, True, "only its type is compared, and that it varies")


def _failure(note: str) -> Difference:
    return Difference(math.inf, 0.0, False, note)
