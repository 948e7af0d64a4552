"""Following a gear's code: one loop from segment to segment, so that stack and memory do not grow with trips."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from graphgear.errors import RunError
from graphgear.plan.data import GrowingList
from graphgear.plan.schema import Branch, Code, Jump, Return, Segment
from graphgear.plan.steps import BuiltinStep, Call, Continues, Run, Stack, Step
from graphgear.runtime.compiled_files import CompiledFiles

RunBlock = Callable[[int, list[Any], Any], list[Any]]
"""From a block's number, its inputs and the run options to its outputs."""
_Action = Callable[[list[Any]], None]
# Two slots follow the plan's own: one that is always None, for absent inputs, and the run's options.
_ABSENT, _OPTIONS = -2, -1


class Executor:
    def __init__(self, code: Code, files: CompiledFiles, run_block: RunBlock, max_trips: int | None) -> None:
        self._segments = code.segments
        self._start: list[Any] = [None] * (len(code.slots) + 2)
        for slot, data in code.constants.items():
            self._start[slot] = files.array(data)

        def action(step: Step) -> _Action:
            if isinstance(step, Call):
                return _call(step, lambda number: Executor(files.plan.sections[number], files, run_block, max_trips))
            return _run(step, run_block) if isinstance(step, Run) else _builtin(step, max_trips)

        self._actions = [list(map(action, segment.steps)) for segment in code.segments]
        self._fresh = list(map(_fresh_results, code.segments))

    def __call__(self, inputs: Sequence[Any], run_options: Any) -> list[Any]:
        segments, actions, slots = self._segments, self._actions, self._start.copy()
        slots[_OPTIONS] = run_options
        for slot, value in zip(segments[0].parameters, inputs):
            slots[slot] = value
        at = 0
        while True:
            for action in actions[at]:
                action(slots)
            end = segments[at].exit
            if isinstance(end, Branch):
                at = end.if_true if slots[end.condition] else end.if_false
                continue
            values = [slots[slot] for slot in end.values]
            if not isinstance(end, Jump):
                return [value if is_fresh else _copied(value) for value, is_fresh in zip(values, self._fresh[at])]
            at = end.target
            for slot, value in zip(segments[at].parameters, values):
                slots[slot] = value


def only_block(code: Code) -> int | None:
    """The block, if the code does nothing but pass its inputs to one and return its results. Most gears' code does."""
    entry = code.segments[0]
    if len(entry.steps) != 1 or not isinstance(entry.exit, Return):
        return None
    (step,) = entry.steps
    passes_all_on = step.inputs == entry.parameters and step.outputs == entry.exit.values
    return step.block if isinstance(step, Run) and passes_all_on else None


def _run(step: Run, run_block: RunBlock) -> _Action:
    index, sources, targets = step.block, step.inputs, step.outputs

    def run(slots: list[Any]) -> None:
        results = run_block(index, [slots[slot] for slot in sources], slots[_OPTIONS])
        for slot, value in zip(targets, results):
            slots[slot] = value

    return run


def _call(step: Call, opened: Callable[[int], Executor]) -> _Action:
    section_at = cache(opened)

    def run(slots: list[Any]) -> None:
        position = 0
        for selector in step.selectors:
            position = position * selector.gears + slots[selector.slot]
        results = section_at(step.sections[position])([slots[slot] for slot in step.inputs], slots[_OPTIONS])
        for slot, value in zip(step.outputs, results):
            slots[slot] = value

    return run


def _builtin(step: BuiltinStep, max_trips: int | None) -> _Action:
    sources = [_ABSENT if slot is None else slot for slot in step.inputs]
    target = step.outputs[0] if step.outputs else _ABSENT
    function: Callable[..., Any] = step.apply
    if isinstance(step, Continues) and max_trips is not None:
        function = partial(_within_trips, max_trips, step)

    def run(slots: list[Any]) -> None:
        slots[target] = function(*[slots[slot] for slot in sources])

    return run


def _within_trips(max_trips: int, step: Continues, trip: Any, limit: Any, condition: Any) -> bool:
    going = step.apply(trip, limit, condition)
    if going and trip.item() >= max_trips:
        raise RunError(
            f'the loop "{step.loop}" has not ended after max_trips={max_trips} trips',
            fix="Check the request, or raise max_trips.",
        )
    return going


def _fresh_results(segment: Segment) -> list[bool]:
    """Which of the values that a segment returns are its own. Any other may share memory with an input or a result."""
    if not isinstance(segment.exit, Return):
        return []
    made = {slot for step in segment.steps if isinstance(step, Run | Call | Stack) for slot in step.outputs}
    returned = segment.exit.values
    return [slot in made and slot not in returned[:position] for position, slot in enumerate(returned)]


def _copied(value: Any) -> Any:
    if isinstance(value, GrowingList | list):
        return [_copied(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value
