"""Following a gear's code: one loop from segment to segment, so that stack and memory do not grow with trips."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.errors import RunError
from graphgear.plan.data import to_array
from graphgear.plan.host import HOST_OPS, GrowingList
from graphgear.plan.schema import Branch, Code, Jump, Plan, Step
from graphgear.runtime.blocks import Blocks

_Action = Callable[[list[Any]], None]
# Two slots follow the plan's own: one that is always None, for absent inputs, and the run's options.
_ABSENT, _OPTIONS = -2, -1


class Trampoline:
    def __init__(self, code: Code, plan: Plan, blocks: Blocks, weights: Path, max_trips: int | None) -> None:
        self._segments = code.segments
        self._start: list[Any] = [None] * (code.slots + 2)
        for slot, data in code.constants.items():
            self._start[slot] = to_array(data, weights)

        def action(step: Step) -> _Action:
            if step.op == "Call":
                return _call(step, lambda number: Trampoline(plan.sections[number], plan, blocks, weights, max_trips))
            return _host(step, max_trips) if step.block is None else _run(step, step.block, plan, blocks)

        self._actions = [list(map(action, segment.steps)) for segment in code.segments]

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
                return [_owned(value, inputs) for value in values]
            at = end.target
            for slot, value in zip(segments[at].parameters, values):
                slots[slot] = value


def _run(step: Step, index: int, plan: Plan, blocks: Blocks) -> _Action:
    names, targets = plan.blocks[index].outputs, step.outputs
    sources = list(zip(plan.blocks[index].inputs, _input_slots(step)))

    def run(slots: list[Any]) -> None:
        results = blocks[index](names, {name: slots[slot] for name, slot in sources}, slots[_OPTIONS])
        for slot, value in zip(targets, results):
            slots[slot] = value

    return run


def _call(step: Step, opened: Callable[[int], Trampoline]) -> _Action:
    sources, section_at = _input_slots(step), cache(opened)

    def run(slots: list[Any]) -> None:
        section: Any = step.section
        arguments = [slots[slot] for slot in sources]
        while isinstance(section, list):
            section = section[arguments.pop(0)]
        for slot, value in zip(step.outputs, section_at(section)(arguments, slots[_OPTIONS])):
            slots[slot] = value

    return run


def _host(step: Step, max_trips: int | None) -> _Action:
    function, sources, target = HOST_OPS[step.op], _input_slots(step), (step.outputs or [_ABSENT])[0]
    if step.op == "Continues":
        function = function if max_trips is None else partial(_within_trips, max_trips, step.attrs.get("loop", ""))
    elif step.attrs:
        function = partial(function, **step.attrs)

    def run(slots: list[Any]) -> None:
        slots[target] = function(*[slots[slot] for slot in sources])

    return run


def _within_trips(max_trips: int, loop: str, trip: Any, limit: Any, condition: Any) -> Any:
    going = HOST_OPS["Continues"](trip, limit, condition)
    if going and trip.item() >= max_trips:
        raise RunError(
            f'the loop "{loop}" has not ended after max_trips={max_trips} trips',
            fix="Check the request, or raise max_trips.",
        )
    return going


def _input_slots(step: Step) -> list[int]:
    return [_ABSENT if slot is None else slot for slot in step.inputs]


def _owned(value: Any, inputs: Sequence[Any]) -> Any:
    """A result that the caller may write to without changing a constant or an input."""
    if isinstance(value, GrowingList):
        return [_owned(item, inputs) for item in value]
    is_shared = isinstance(value, np.ndarray) and (not value.flags.writeable or any(value is given for given in inputs))
    return value.copy() if is_shared else value
