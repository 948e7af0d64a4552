"""The check that decides: the whole plan on the emulator, against the bundle on onnxruntime."""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from graphgear.base.progress import OnProgress
from graphgear.compiler.partition.partition import Partition
from graphgear.core.program import Program
from graphgear.errors import RunError, UsageError
from graphgear.files.request_files import Feeds
from graphgear.probing.choices import choice_operands
from graphgear.probing.dither import dither_pattern, is_quantised, with_dither
from graphgear.probing.judge import Judge, excess
from graphgear.toolchains.checking.made_up import block_inputs
from graphgear.toolchains.checking.near_ties import with_the_emulators_choices
from graphgear.toolchains.checking.reference import Reference, is_finite, peak
from graphgear.toolchains.checking.rig import Answer, Case, Layout, Refused, Rig, RunProgram, Stretch
from graphgear.toolchains.checking.rounding import with_rounding

_SPARE_RUNS = 1000
"""A loop that goes wrong may never end. It is stopped once a block has run this much more than the whole bundle did."""
_CANCELLED = 1e-4
"""An output that is this much smaller than on other requests is nothing but rounding, as when one row is centred."""
MILD_EXCESS = 5
"""No larger error is excused as rounding. Mostly a few nodes cause it then, and those can be moved."""
_ROUNDING_MARGIN = 8
"""A kernel also rounds inside, which the simulation does not. Qualcomm's emulator has lost five times as much."""


class Outcome(NamedTuple):
    """How one case went."""

    excess: float
    """The worst error, as a multiple of what is allowed."""
    problem: str = ""
    largest_error: float = 0.0
    refusal: Refused | None = None
    has_near_tie: bool = False
    blocks: frozenset[Program] = frozenset()
    """Those that ran."""
    excess_by_output: Mapping[str, float] = {}
    is_rounding: bool = False
    """Whether it exceeds the tolerance, but no more than float16 explains."""


class Failure(NamedTuple):
    case: Case
    outcome: Outcome


class _Expected(NamedTuple):
    case: Case
    judge: Judge
    runs: int


class Check:
    def __init__(self, reference: Reference, cases: list[Case], tolerance: float, progress: OnProgress) -> None:
        self.rig = reference.rig
        self.runners = reference.rig.runners
        self.progress = progress
        self.tolerance = tolerance
        self.is_quantised = any(is_quantised(block.program) for block in reference.rig.partition.blocks)
        self.passed: dict[Case, Outcome] = {}
        self._reference = reference
        self._cases = cases
        self._folders = (reference.rig.folder.with_name(f"repaired-{number}") for number in count())
        self._last: _Expected | None = None

    def first_failure(self) -> Failure | None:
        blocks = self.rig.partition.blocks
        layout = {number: Stretch.whole(block.program) for number, block in enumerate(blocks) if not block.on_host}
        for done, case in enumerate(self._all_cases(layout)):
            if case not in self.passed:
                self.progress("checking on the emulator", done, max(done + 1, len(self._cases)))
                outcome = self._tried(case, layout)
                if outcome.is_rounding and outcome.excess > MILD_EXCESS and (spare := self._calm_spare(case, layout)):
                    self._cases[done] = spare
                    return self.first_failure()
                # On nonsense, a trained model magnifies rounding more than it will in use.
                is_nonsense = not case.is_given and self._reference.makes_up_nonsense
                if outcome.excess > (MILD_EXCESS if is_nonsense and outcome.is_rounding else 1):
                    return Failure(case, outcome)
                self.passed[case] = outcome
        return None

    def attempt(self, case: Case, layout: Layout, bar: float = 1) -> Outcome:
        """Run a case with a part of the plan on the emulator. An excess above `bar` may be due to a near tie."""
        expected, blocks = self._expected(case), self.rig.partition.blocks

        def answer(run: RunProgram | None = None) -> Answer:
            return self.rig.answer(case, layout, run, expected.runs + _SPARE_RUNS)

        try:
            got = answer()
        except Refused as refusal:
            return Outcome(math.inf, refusal.cause, refusal=refusal)
        except RunError as error:
            return Outcome(math.inf, error.cause)
        outcome = self._judged(expected, expected.judge.wanted, got.outputs)
        programs = [layout[number].program if number in layout else blocks[number].program for number in got.runs]
        if outcome.excess > bar and any(choice_operands(program.main) for program in programs):
            with suppress(Refused, RunError):
                wanted = with_the_emulators_choices(lambda run: answer(run).outputs, self.runners, self.tolerance)
                if (tied := self._judged(expected, wanted, got.outputs)).excess < outcome.excess:
                    outcome = tied._replace(has_near_tie=True)
        return outcome._replace(blocks=frozenset(programs))

    def move_to(self, partition: Partition) -> None:
        """Go on with a repaired partition. A case stays passed if all the blocks that it ran are still there."""
        if self.rig is not self._reference.rig:
            self.rig.session.close()
            shutil.rmtree(self.rig.folder)
        self.rig = Rig(partition, next(self._folders), self.runners)
        programs = {block.program for block in partition.blocks}
        self.passed = {case: outcome for case, outcome in self.passed.items() if outcome.blocks <= programs}
        self.runners.keep_only(programs | {block.program for block in self._reference.rig.partition.blocks})

    def _tried(self, case: Case, layout: Layout) -> Outcome:
        """An attempt. If it fails, the outcome tells whether float16 explains each output that is off."""
        outcome = self.attempt(case, layout)
        if self.is_quantised or not 1 < outcome.excess < math.inf:
            return outcome
        simulated = self._simulated(case, layout).excess_by_output
        explained = {name: _ROUNDING_MARGIN * each for name, each in simulated.items() if each < math.inf}
        is_rounding = all(each <= max(1, explained.get(name, 0)) for name, each in outcome.excess_by_output.items())
        return outcome._replace(is_rounding=is_rounding)

    def _calm_spare(self, case: Case, layout: Layout) -> Case | None:
        """One on which rounding alone leaves room for the toolchain's own."""
        calm = (
            each for each in case.spares() if self._simulated(each, layout).excess * _ROUNDING_MARGIN <= MILD_EXCESS
        )
        return next(calm, None)

    def _simulated(self, case: Case, layout: Layout) -> Outcome:
        """How the case goes if onnxruntime, made to round, stands in for the emulator."""
        expected, runners = self._expected(case), self.runners

        def rounding(program: Program, inputs: Sequence[Any], is_emulated: bool) -> list[Any]:
            return runners.on_cpu(runners.variant(program, with_rounding) if is_emulated else program, inputs)

        self.progress("measuring what float16 explains", 0, 1)
        try:
            got = self.rig.answer(case, layout, rounding, expected.runs + _SPARE_RUNS)
        except RunError as error:
            return Outcome(math.inf, error.cause)
        return self._judged(expected, expected.judge.wanted, got.outputs)

    def _all_cases(self, layout: Layout) -> Iterator[Case]:
        """After the requests, a case of its own for each block that none of them has run."""
        yield from self._cases
        for number, stretch in layout.items():
            if not any(stretch.program in outcome.blocks for outcome in self.passed.values()):
                yield self._case_for(number, stretch.program)

    def _case_for(self, number: int, program: Program) -> Case:
        """One with finite answers, if there is any."""
        name, usable, refusal = self.rig.name_of(number), [], ""
        for feeds in block_inputs(program):
            case = Case(f"made up, for {name} alone", feeds.copy, block=number)
            try:
                if is_finite(self.rig.answer(case).outputs.values()):
                    return case
                usable.append(case)
            except RunError as error:
                refusal = error.cause
        if not usable:
            raise UsageError(
                f"{name} does not run on made-up inputs: {refusal:.300}", fix="Give requests that reach it."
            )
        return usable[0]

    def _expected(self, case: Case) -> _Expected:
        """Only the last is kept: a decoder's answers are large, and a search asks for one again and again."""
        if self._last is None or self._last.case is not case:
            rig = self._reference.rig if case.block is None else self.rig

            def outputs_for(feeds: Feeds) -> dict[str, Any]:
                return rig.answer(case.with_feeds(feeds)).outputs

            answer, probabilities = rig.answer(case), self._reference.probabilities
            dithered = partial(self._dithered, rig, case, answer.runs.total()) if self.is_quantised else None
            judge = Judge(outputs_for, case.read(), answer.outputs, self.tolerance, probabilities, dithered)
            self._last = _Expected(case, judge, answer.runs.total())
        return self._last

    def _dithered(self, rig: Rig, case: Case, runs: int, draw: int) -> dict[str, Any]:
        def run(program: Program, inputs: Sequence[Any], _: bool) -> list[Any]:
            return self.runners.on_cpu(self.runners.variant(program, with_dither), [*inputs, dither_pattern(draw)])

        return rig.answer(case, run=run, max_runs=runs + _SPARE_RUNS).outputs

    def _judged(self, expected: _Expected, wanted: Any, got: dict[str, Any]) -> Outcome:
        differences = {}
        for name, value in got.items():
            least_scale = 0.0 if expected.case.is_given else self._scale_if_made_up(name, wanted[name])
            differences[name] = expected.judge.compare(name, value, wanted=wanted[name], least_scale=least_scale)
        name, worst = max(differences.items(), key=lambda each: excess(each[1]))
        problem = f'"{name}" is off by {worst.error:.3g}, where {worst.tolerance:.3g} is allowed'
        if worst.note:
            problem = f'"{name}" is wrong: {worst.note}'
        largest = max(each.error for each in differences.values())
        by_output = {name: excess(each) for name, each in differences.items()}
        return Outcome(excess(worst), problem, largest, excess_by_output=by_output)

    def _scale_if_made_up(self, name: str, wanted: Any) -> float:
        """A made-up request may hit a spot where the model magnifies rounding. That is no fault of the toolchain."""
        usual = self._reference.peaks.get(name, 0.0)
        return usual if peak(wanted) < _CANCELLED * usual else 0.0
