"""Running the original and the compiled model on the same requests.

A request that the original refuses is passed over. Under masks, the original counts as refusing a size if it refuses
every request of that size, also with all integers set to 1 and to 0. The gears must then refuse it too.

A size is skipped where onnxruntime is no judge: it fails on an empty input, or it gives an empty output for a size that
the gears refuse. A size is also skipped if each request needs more than the largest gear of an inner size.

An output that depends on a random operator is compared by its type and shape, and by whether it is finite and still
varies. Its size may be random too, so a size differs only if it stays the same over ten runs of each model.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from graphgear.core.program import Program
from graphgear.errors import RunError
from graphgear.plan.data import to_array
from graphgear.plan.schema import Plan, gear_shapes
from graphgear.probing.blank_tokens import BlankTokens
from graphgear.probing.choices import NearTies
from graphgear.probing.comparison import Difference, Expected, compare
from graphgear.probing.dither import DitheredRuns
from graphgear.probing.judge import Judge
from graphgear.probing.probabilities import Probabilities
from graphgear.probing.probes import Probes
from graphgear.probing.reference import Run
from graphgear.verification.compiled_runs import NeedsLargerGear
from graphgear.verification.inner_tiles import InnerTiles
from graphgear.verification.quantised import QuantisedJudge
from graphgear.verification.trials import Trial

Feeds = Mapping[str, Any]

_MAX_DRAWS = 10
"""A size that is itself random stays at one value in the original and at another in the gears once in a million."""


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
    is_too_large: bool = False
    """Whether every request needed more than the largest gear of an inner size."""
    with_elements: frozenset[str] = frozenset()
    """The outputs that were not empty in some request that was compared."""


class SideBySide:
    def __init__(
        self,
        plan: Plan,
        original: Run,
        compiled: Run,
        probes: Probes,
        random_names: set[str],
        program: Program,
        inner_tiles: InnerTiles,
        tolerance: float | None,
        quantised: QuantisedJudge | None,
    ) -> None:
        """`program` is the original. With a `tolerance`, the compiled model is judged as an accelerator is.

        `quantised` takes the place of both if the compile has quantised it.
        """
        self._quantised = quantised
        self._inner_tiles = inner_tiles
        self._dithered = DitheredRuns(program)
        self._near_ties = NearTies(program)
        self._probabilities = Probabilities(program.graphs)
        self._tolerance = tolerance
        self._plan = plan
        self._original = original
        self._compiled = compiled
        self._probes = probes
        self._random_names = random_names
        self._pins = {name: to_array(data) for name, data in plan.pins.items()}
        self._own_shapes = [gear_shapes(gear) for gear in plan.gears]
        self._has_loops = "Loop" in plan.report.operators_before
        self._has_inner_gears = any(inner.gears for inner in plan.report.inner)

    def run(self, trial: Trial, turn: int) -> Finding:
        """A gear's own shapes get every kind of input. The many between get one each, and the kinds take turns."""
        requests = [self._with_fixed_inputs(feeds, trial) for feeds in self._probes.at(trial.shapes)]
        if self._has_inner_gears and trial.is_served:
            tame = self._with_tame_integers(requests[0])
            requests = list(filter(self._fits, requests)) or list(filter(self._fits, tame))
            if not requests:
                return Finding([], [], is_skipped=True, is_too_large=True)
        if trial.shapes in self._own_shapes:
            requests += list(islice(self._inner_tiles.longer(requests), 1))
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
        differences, with_elements = [], set()
        for expected in answers:
            with suppress(NeedsLargerGear):  # A random size may fit once and not again.
                differences.append(self._differences(expected))
                with_elements |= {name for name, value in expected.outputs.items() if not _is_empty(value)}
        if answers and not differences:
            return Finding([], [], is_skipped=True, is_too_large=True)
        return Finding(answered, differences, "" if answers else refusal, with_elements=frozenset(with_elements))

    def run_real(self, request: Feeds, gear: int) -> Finding:
        """A user's request, as it is."""
        expected = Expected(self._original, {**request, **self._pins})
        try:
            differences = self._differences(expected, real_gear=gear)
        except NeedsLargerGear:
            return Finding([], [], is_skipped=True, is_too_large=True)
        with_elements = frozenset(name for name, value in expected.outputs.items() if not _is_empty(value))
        return Finding([expected.feeds], [differences], with_elements=with_elements)

    def _with_fixed_inputs(self, feeds: Feeds, trial: Trial) -> dict[str, Any]:
        """The pins, and the switches that choose the gear."""
        gear = self._plan.gears[trial.gear % len(self._plan.gears)]  # The fallback takes any gear's.
        switches = trial.switches or gear.switches
        return {**feeds, **self._pins, **{name: np.full_like(feeds[name], value) for name, value in switches.items()}}

    def _fits(self, feeds: Feeds) -> bool:
        """It is asked first, as a made-up request may cost the original any amount of memory."""
        if self._inner_tiles.is_too_long(feeds):
            return False
        try:
            self._run_compiled(feeds)
        except RunError as error:
            return not isinstance(error, NeedsLargerGear)
        return True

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
        free = set(names) - {*self._pins, *self._plan.gears[0].switches}
        for number in (1, 0) if free else ():
            yield {**feeds, **{name: np.full_like(feeds[name], number) for name in free}}

    def _if_answered(self, feeds: Feeds, refusal: str) -> list[dict[str, Difference]]:
        try:
            outputs = self._run_compiled(feeds)
        except RunError:
            return []
        return [dict.fromkeys(outputs, _failure(f"it answers, but the original refuses: {refusal}"))]

    def _differences(self, expected: Expected, real_gear: int | None = None) -> dict[str, Difference]:
        feeds = expected.feeds
        try:
            outputs = self._run_compiled(feeds)
            wanted, got = [expected.outputs], [outputs]
            while self._needs_another_draw(wanted, got):
                wanted.append(self._original(feeds))
                got.append(self._run_compiled(feeds))
            steady = {
                name: self._as_onnxruntime_stacks(value, expected.outputs[name])
                for name, value in outputs.items()
                if name not in self._random_names
            }
            found = self._compare_all(expected, steady, real_gear)
        except NeedsLargerGear:
            raise
        except RunError as error:
            return dict.fromkeys(expected.outputs, _failure(error.cause))
        return found | {
            name: _as_random([draw[name] for draw in wanted], [draw[name] for draw in got])
            for name in outputs.keys() - steady.keys()
        }

    def _compare_all(self, expected: Expected, got: dict[str, Any], real_gear: int | None) -> dict[str, Difference]:
        feeds, wanted = expected.feeds, expected.outputs
        if self._quantised is not None:
            if real_gear is not None:
                self._quantised.note_real_request(real_gear, wanted, got, BlankTokens(self._original, feeds, wanted))
            return self._quantised.differences(self._for_compiled(feeds), wanted, got)
        dithered = partial(self._dithered.run, feeds) if self._dithered.has_quantisers else None
        judge = Judge(self._original, feeds, wanted, self._tolerance or 0.0, self._probabilities, dithered)
        return {name: self._compare(expected, judge, name, value) for name, value in got.items()}

    def _compare(self, expected: Expected, judge: Judge, name: str, got: Any) -> Difference:
        if not self._tolerance:
            exact = expected.compare(name, got)
            return exact if exact.is_rounding or not self._dithered.has_quantisers else judge.compare(name, got)
        judged = judge.compare_with_ties(name, got, self._near_ties.other_answers(expected.feeds))
        if not judged.is_rounding and (exact := expected.compare(name, got)).is_rounding:
            return exact  # The original itself is no steadier than that.
        return judged

    def _as_onnxruntime_stacks(self, got: Any, wanted: Any) -> Any:
        """After no trips of a loop, it gives 0 for each size of an item that the model does not declare."""
        if not self._has_loops or not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
            return got
        has_no_items = got.shape[:1] == wanted.shape[:1] == (0,)
        agrees = wanted.ndim == 1 or (
            got.ndim == wanted.ndim and all(theirs in (0, ours) for ours, theirs in zip(got.shape, wanted.shape))
        )
        return got.reshape(wanted.shape) if has_no_items and agrees else got

    def _needs_another_draw(self, wanted: list[dict[str, Any]], got: list[dict[str, Any]]) -> bool:
        """Two may show that all is well. What looks wrong needs more, as it may be chance."""
        draws = [
            ([draw[name] for draw in wanted], [draw[name] for draw in got])
            for name in self._random_names & got[0].keys()
        ]
        return len(got) < _MAX_DRAWS and any(
            len(got) == 1 or _shapes_differ(*pair) or _has_stopped_varying(*pair) for pair in draws
        )

    def _run_compiled(self, feeds: Feeds) -> dict[str, Any]:
        return self._compiled(self._for_compiled(feeds))

    def _for_compiled(self, feeds: Feeds) -> Feeds:
        return {port.name: feeds[port.name] for port in self._plan.inputs if port.name in feeds}


def _has_an_empty_output(expected: Expected) -> bool:
    """As when a window is wider than its input. Masks may refuse such a request, though onnxruntime runs it."""
    return any(map(_is_empty, expected.outputs.values()))


def _is_empty(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _as_random(wanted: list[Any], got: list[Any]) -> Difference:
    """Given runs of each model: types, shapes and finiteness must agree, and what varies must still vary."""
    kinds = [
        (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value) for value in (wanted[0], got[0])
    ]
    if kinds[0] != kinds[1]:
        return _failure("the element type or the rank differs")
    if _shapes_differ(wanted, got):
        return _failure(f"the shapes {list(wanted[0].shape)} and {list(got[0].shape)} differ")
    if all(map(_is_finite, wanted)) and not any(map(_is_finite, got)):
        return _failure("it holds infinities or NaNs, and the original does not")
    if _has_stopped_varying(wanted, got):
        return _failure("it is no longer random")
    return Difference(0.0, 0.0, True, "only its type, shape and finiteness are compared, and that it varies")


def _has_stopped_varying(wanted: list[Any], got: list[Any]) -> bool:
    """Whether the original never gives the same twice in a row, and the gears always do."""
    if not isinstance(got[0], np.ndarray) or len(np.unique(wanted[0])) <= 2:  # A few coin tosses may well repeat.
        return False
    return all(np.array_equal(*pair) for pair in pairwise(got)) and not any(
        compare(*pair).is_rounding for pair in pairwise(wanted)
    )


def _shapes_differ(wanted: list[Any], got: list[Any]) -> bool:
    """Whether an axis has one size in all runs of the original, and another in all runs of the gears."""
    sizes = [map(set, zip(*(getattr(value, "shape", ()) for value in draws))) for draws in (wanted, got)]
    return any(len(one) == len(other) == 1 and one != other for one, other in zip(*sizes))


def _is_finite(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or value.dtype.kind != "f" or bool(np.isfinite(value).all())


def _failure(note: str) -> Difference:
    return Difference(math.inf, 0.0, False, note)
