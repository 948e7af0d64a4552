"""Requests beyond the user's, so that every gear is checked at its own size and below.

They are the largest of the user's requests, cut or repeated to fit. What that cannot give is made up.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from graphgear.compiler.partition.partition import Partition
from graphgear.core.graph import Graph, Parameter, Value
from graphgear.core.program import Program
from graphgear.core.types import TensorType, dtype_code
from graphgear.errors import RunError
from graphgear.files.request_files import Feeds
from graphgear.plan.schema import Plan
from graphgear.plan.steps import Run
from graphgear.probing.probes import Probes
from graphgear.probing.roles import Handovers, role_of
from graphgear.verification.trials import Trial, choose_trials

_STEPS = 3


def gear_trials(plan: Plan) -> list[Trial]:
    """For each gear, the largest size that it serves, one between, the smallest, and the least above it."""
    served, chosen = _served_trials(plan), []
    for gear in sorted({trial.gear for trial in served}):
        own = sorted((trial for trial in served if trial.gear == gear), key=_elements)
        chosen += [trial for trial in own if trial.is_above_gear][:1]
        own = [trial for trial in own if not trial.is_above_gear] or own
        own = [trial for trial in own if not _has_empty_input(trial, plan)] or own
        between = max(own, key=lambda trial: (_axes_between(trial, own[0], own[-1]), _elements(trial)))
        chosen += [trial for trial in own if trial in (own[0], between, own[-1])][::-1]
    return chosen


class RequestMaker:
    def __init__(self, partition: Partition, sample: Feeds, run_bundle: Callable[[Feeds], dict[str, Any]]) -> None:
        self._plan = plan = partition.plan
        self._run_bundle = run_bundle
        self._graph = Graph("inputs")
        inputs = {
            at: self._graph.add_parameter(port.name, TensorType(dtype_code(np.dtype(port.dtype))))
            for at, port in enumerate(plan.inputs)
            if port.dtype and not port.overridable
        }
        handovers = _handovers(partition, inputs)
        self._roles = {each.name: role_of(each, handovers) for each in inputs.values()}
        self.has_tokens = any(role.kind == "index" for role in self._roles.values())
        arrays = {name: np.asarray(value) for name, value in sample.items() if name in self._roles}
        self._sample = {name: array for name, array in arrays.items() if array.size}

    def fill_caches(self) -> None:
        """Take each carried input that the sample lacks from a first step, so that it holds what a real one does."""
        carried = {each.input: each.output for each in self._plan.carry}
        missing = [name for name in carried if name in self._roles and not np.any(self._sample.get(name, 0))]
        trials = _served_trials(self._plan) if missing else []
        for feeds in chain.from_iterable(map(self.candidates, self._first_steps(trials))):
            with suppress(RunError):
                outputs = self._run_bundle(feeds | {name: np.zeros_like(feeds[name]) for name in missing})
                self._sample |= {name: outputs[carried[name]] for name in missing if outputs[carried[name]].size}
                return

    def conversations(self, trials: Sequence[Trial]) -> Iterator[list[Feeds]]:
        """Steps for a state. Each repeats the first, with its masks as long as the cache has become."""
        carried = {each.input: each.output for each in self._plan.carry}
        for feeds in (feeds for trial in self._first_steps(trials) for feeds in islice(self.candidates(trial), 1)):
            try:
                outputs = self._run_bundle(feeds)
            except RunError:
                continue
            sizes = [zip(np.shape(feeds[name]), np.shape(outputs[carried[name]])) for name in carried if name in feeds]
            growth = {after: after - before for before, after in chain(*sizes) if after > before}
            first = {name: value for name, value in feeds.items() if name not in carried}
            yield [self._later_step(first, growth, number) for number in range(_STEPS)]

    def _later_step(self, first: Feeds, growth: Mapping[int, int], number: int) -> Feeds:
        """`growth` tells how much a step adds to an axis, by the length that this has after the first."""
        feeds = dict(first)
        for name, mask in first.items():
            if self._roles[name].kind == "mask" and mask.ndim:
                *rows, length = mask.shape
                feeds[name] = np.ones((*rows, length + number * growth.get(length, 0)), mask.dtype)
        return feeds | _last_positions(feeds)

    def _first_steps(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those with the smallest caches come first, and of those the ones with the most tokens."""
        carried = [each.input for each in self._plan.carry]

        def cached(trial: Trial) -> int:
            return sum(math.prod(trial.shapes.get(name, ())) for name in carried)

        return sorted(trials, key=lambda trial: (cached(trial), -_elements(trial)))

    def candidates(self, trial: Trial, seed: int = 0) -> Iterator[dict[str, Any]]:
        """The most lifelike first. Later ones are tame, since an index may be too large for a small request."""
        ranks = {name: len(shape) for name, shape in trial.shapes.items()}
        sample = {name: array for name, array in self._sample.items() if array.ndim == ranks.get(name)}
        floats = {name: array for name, array in sample.items() if array.dtype.kind == "f"}
        gear = self._plan.gears[trial.gear % len(self._plan.gears)]
        parts = [sample, floats, {}]
        for taken in (part for at, part in enumerate(parts) if at == 0 or len(part) < len(parts[at - 1])):
            for feeds in Probes(self._graph, taken, seed, self._roles).at(trial.shapes):
                fixed = {name: np.full_like(feeds[name], n) for name, n in (trial.switches or gear.switches).items()}
                fixed |= {name: _with_a_one(feeds[name]) for name, role in self._roles.items() if role.kind == "mask"}
                whole = [name for name, array in feeds.items() if array.dtype.kind in "iu"]
                if positions := _last_positions(feeds):
                    yield feeds | positions | fixed
                yield feeds | fixed
                if not taken:
                    yield from (feeds | {name: np.full_like(feeds[name], n) for name in whole} | fixed for n in (1, 0))


def block_inputs(program: Program) -> Iterator[dict[str, Any]]:
    """For a block on its own."""
    parameters = program.main.parameters
    shapes = {p.name: p.type.shape for p in parameters if isinstance(p.type, TensorType) and p.type.shape}
    return Probes(program.main, None).at(shapes)


def _served_trials(plan: Plan) -> list[Trial]:
    return [trial for trial in choose_trials(plan, 0, {}) if trial.is_served]


def _has_empty_input(trial: Trial, plan: Plan) -> bool:
    """An empty cache does not count: each text starts with one."""
    carried = {each.input for each in plan.carry}
    return any(0 in shape for name, shape in trial.shapes.items() if name not in carried)


def _handovers(partition: Partition, inputs: Mapping[int, Parameter]) -> Handovers:
    """Those of the first gear. `inputs` stand for the model's, by position."""
    segments = partition.gears[0].segments
    slots: dict[int, Value] = {segments[0].parameters[at]: each for at, each in inputs.items()}
    found = defaultdict[Value, list[Parameter]](list)
    for step in (step for segment in segments for step in segment.steps if isinstance(step, Run)):
        main = partition.blocks[step.block].program.main
        for parameter, slot in zip(main.parameters, step.inputs):
            if slot in slots:
                found[slots[slot]].append(parameter)
        slots.update(zip(step.outputs, main.outputs))
    return found


def _with_a_one(mask: Any) -> Any:
    """A cut may have left a row with nothing but padding."""
    if mask.dtype.kind == "f" or not mask.ndim:
        return mask
    return np.where(mask.any(-1, keepdims=True), mask, np.ones_like(mask))


def _last_positions(feeds: Feeds) -> dict[str, Any]:
    """Those at the end of the mask. They are the largest that a gear meets, and float16 loses their digits."""
    positions, mask = feeds.get("position_ids"), feeds.get("attention_mask")
    if positions is None or mask is None or not positions.ndim or mask.ndim != 2 or positions.shape[-1] > mask.shape[1]:
        return {}
    last = np.arange(mask.shape[1] - positions.shape[-1], mask.shape[1], dtype=positions.dtype)
    return {"position_ids": np.broadcast_to(last, positions.shape).copy()}


def _elements(trial: Trial) -> int:
    return sum(map(math.prod, trial.shapes.values()))


def _axes_between(trial: Trial, smallest: Trial, largest: Trial) -> tuple[int, int]:
    """How many of its axes are padded without being at their least, and how many are padded at all."""
    rows = [*zip(*(chain(*each.shapes.values()) for each in (smallest, trial, largest)))]
    return sum(least < size < most for least, size, most in rows), sum(size < most for _, size, most in rows)
