"""The bundle on onnxruntime: the answers that a build must give, and the requests on which it is asked for them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from graphgear.base.progress import OnProgress
from graphgear.errors import RunError
from graphgear.files.request_files import Feeds
from graphgear.plan.schema import show_shapes
from graphgear.probing.probabilities import Probabilities
from graphgear.toolchains.checking.made_up import RequestMaker, gear_trials
from graphgear.toolchains.checking.rig import Answer, Case, Rig
from graphgear.verification.trials import Trial

_TRIES_FOR_BRANCHES = 8
_SPARES = 3


class Reference:
    def __init__(self, rig: Rig, progress: OnProgress) -> None:
        self.rig = rig
        self.peaks: dict[str, float] = {}
        """The largest element of each output, over all cases."""
        self.probabilities = Probabilities(block.program.main for block in rig.partition.blocks)
        self.makes_up_nonsense = True
        """False if its requests are cut from real pixels or samples. Tokens, cut and repeated, are no real text."""
        self._progress = progress
        self._unreached = {number for number, block in enumerate(rig.partition.blocks) if not block.on_host}

    def cases(self, given: Iterable[Callable[[], Feeds]]) -> list[Case]:
        """The given requests, and more for every gear. The smallest gear's come first: a search costs least there."""
        cases = [Case(f"number {number}", read, is_given=True) for number, read in enumerate(given, 1)]
        for done, case in enumerate(cases):
            self._progress("running the bundle", done, len(cases))
            try:
                self._note(self.rig.answer(case))
            except RunError as error:
                error.where["request"] = case.name
                raise
        cases += self._more_cases(cases)
        return sorted(cases, key=self._size_of_gear)

    def _size_of_gear(self, case: Case) -> float:
        """Infinite if several serve it."""
        gear = None if case.earlier_steps else self.rig.session.gear_for(case.read())
        return math.inf if gear is None else sum(map(math.prod, self.rig.session.gears[gear].values()))

    def _outputs(self, feeds: Feeds) -> dict[str, Any]:
        return self.rig.answer(Case("a first step", dict(feeds).copy)).outputs

    def _more_cases(self, given: list[Case]) -> Iterator[Case]:
        sample: Feeds = max((case.read() for case in given), key=_elements, default={})
        maker, trials = RequestMaker(self.rig.partition, sample, self._outputs), gear_trials(self.rig.plan)
        maker.fill_caches()
        self.makes_up_nonsense = not given or maker.has_tokens
        known = [{name: np.shape(value) for name, value in case.read().items()} for case in given]
        for done, trial in enumerate(trials):
            self._progress("making up requests", done, len(trials))
            if trial.switches or self.rig.plan.gears[0].switches or trial.shapes not in known:
                for case in islice(self._answered(maker, trial), 1):
                    yield replace(case, spares=partial(self._spares, maker, trial))
        for trial in trials:
            if self._unreached:
                yield from self._answered(maker, trial, must_reach_more=True)
        if self.rig.plan.carry:
            yield from islice(self._conversations(maker, trials), 1)

    def _spares(self, maker: RequestMaker, trial: Trial) -> Iterator[Case]:
        for seed in range(1, _SPARES + 1):
            yield from islice(self._answered(maker, trial, seed), 1)

    def _conversations(self, maker: RequestMaker, trials: list[Trial]) -> Iterator[Case]:
        """In these, the emulator is fed what it has itself computed."""
        for *earlier, last in maker.conversations(trials):
            case = Case(f"{len(earlier) + 1} made-up steps of a state", dict(last).copy, earlier_steps=earlier)
            with suppress(RunError):
                if is_finite(self.rig.answer(case).outputs.values()):
                    yield case

    def _answered(
        self, maker: RequestMaker, trial: Trial, seed: int = 0, *, must_reach_more: bool = False
    ) -> Iterator[Case]:
        """Those whose answers tell most: finite ones, and from a detector those in which it sees something."""
        name, faint, not_finite = f"made up, with {show_shapes(trial.shapes)}", [], []
        for feeds in islice(maker.candidates(trial, seed), _TRIES_FOR_BRANCHES if must_reach_more else None):
            case = Case(name, feeds.copy)
            try:
                answer = self.rig.answer(case)
            except RunError:
                continue
            if must_reach_more and self._unreached.isdisjoint(answer.runs):
                continue
            if not is_finite(answer.outputs.values()):
                not_finite.append(case)
            elif not must_reach_more and any(map(self.probabilities.are_faint, answer.outputs.values())):
                faint.append(case)
            else:
                self._note(answer)
                yield case
        for case in faint[:1]:
            self._note(self.rig.answer(case))
        yield from [*faint, *not_finite][:1]

    def _note(self, answer: Answer) -> None:
        self._unreached -= set(answer.runs)
        self.peaks |= {name: max(self.peaks.get(name, 0), peak(value)) for name, value in answer.outputs.items()}


def peak(value: Any) -> float:
    """The size of the largest finite float in it."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return 0.0
    return float(np.abs(value[np.isfinite(value)]).max(initial=0))


def is_finite(values: Iterable[Any]) -> bool:
    return all(np.isfinite(each).all() for each in values if isinstance(each, np.ndarray) and each.dtype.kind == "f")


def _elements(feeds: Feeds) -> int:
    return sum(value.size for value in feeds.values() if isinstance(value, np.ndarray))
