"""Trying schemes on a sample of the calibration requests. The sample has a fixed size, which bounds the memory."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean
from weakref import WeakKeyDictionary

from graphgear.base.progress import OnProgress
from graphgear.core.graph import Value
from graphgear.errors import UsageError
from graphgear.quantisation.batching import rounding_noise, sweep_in_batches
from graphgear.quantisation.measuring import Answer, Reference
from graphgear.quantisation.options import Score
from graphgear.quantisation.requests import Request
from graphgear.quantisation.running import Runner, feeds_of
from graphgear.quantisation.scheme import Scheme
from graphgear.quantisation.sensitivity import Group, sensitivities
from graphgear.quantisation.writing import write

_SAMPLE = 16
_MOST_IN_A_SWEEP = 8
_FEWEST_IN_A_SWEEP = 2
_WORK_OF_A_SWEEP = 1.5e11
"""In multiply-adds. The larger the model, the fewer requests it is swept on."""
_WORK_OF_AN_ELEMENT = 50
_WORK_OF_A_NODE = 1e6
_MOST_SWEPT_ALONE = 128
"""More groups go in batches, if even the fewest requests are too much work."""
_REQUESTS_FOR_BATCHES = 4


class Bench:
    def __init__(
        self, reference: Reference, requests: Sequence[Request], allowed: Collection[int], progress: OnProgress
    ) -> None:
        self.reference = reference
        self.allowed = allowed
        """The widths that the target takes."""
        self.progress = progress
        self._calibrated_on = len(requests)
        self._answers = list(map(reference.answer, feeds_of(requests[:_SAMPLE], "running the float model", progress)))
        self._noise: WeakKeyDictionary[Scheme, float] = WeakKeyDictionary()

    def answers(self, what: str, most: int = _SAMPLE) -> Iterator[Answer]:
        answers = self._answers[:most]
        for done, answer in enumerate(answers):
            self.progress(what, done, len(answers))
            yield answer

    def noise(self, scheme: Scheme) -> float:
        if scheme not in self._noise:
            answers = self.answers("measuring the error")
            self._noise[scheme] = self.reference.error(self.runner(scheme), answers, as_noise=True)
        return self._noise[scheme]

    def error(self, scheme: Scheme) -> float:
        return self.reference.error(self.runner(scheme), self.answers("measuring the error"))

    def score(self, scheme: Scheme, score: Score, answers: Iterable[Answer]) -> float:
        """The mean of the user's score."""
        runner = self.runner(scheme)
        scores = [score(each.outputs, self.reference.outputs_with_the_same_noise(runner, each)) for each in answers]
        try:
            mean = fmean(scores)
        except TypeError:
            mean = math.nan
        if not math.isfinite(mean):
            raise UsageError("score gave something other than a finite number", fix="Return one for each request.")
        return mean

    def sweep(
        self, scheme: Scheme, groups: Sequence[Group], width: int, exempt: Collection[Value] = ()
    ) -> dict[Group, float]:
        seen = scheme.statistics
        work = (seen.multiply_adds.total() + _WORK_OF_AN_ELEMENT * seen.elements.total()) / self._calibrated_on
        work += _WORK_OF_A_NODE * scheme.program.node_count
        affordable = int(_WORK_OF_A_SWEEP / (work * max(len(groups), 1)))

        def swept(groups: Sequence[Group], count: int = _REQUESTS_FOR_BATCHES) -> dict[Group, float]:
            answers = self.answers("finding the sensitive nodes", count)
            return sensitivities(scheme, groups, width, self.reference, answers, exempt)

        if affordable >= _FEWEST_IN_A_SWEEP or len(groups) <= _MOST_SWEPT_ALONE:
            return swept(groups, min(max(affordable, _FEWEST_IN_A_SWEEP), _MOST_IN_A_SWEEP))
        noise = rounding_noise(scheme, groups, width, self.answers("rounding", _MOST_IN_A_SWEEP), exempt)
        return sweep_in_batches(noise, scheme.roles, swept)

    def runner(self, scheme: Scheme) -> Runner:
        return Runner(write(scheme, self.allowed).program)
