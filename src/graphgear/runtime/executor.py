"""Following a gear's code: one loop from segment to segment, so that stack and memory do not grow with trips."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from graphgear.errors import RunError
from graphgear.plan.host import HOST_OPS, GrowingList
from graphgear.plan.schema import Branch, Code, Jump, Return, Segment, Step
from graphgear.runtime.blocks import Blocks
from graphgear.runtime.compiled_files import CompiledFiles

_Action = Callable[[list[Any]], None]
# Two slots follow the plan's own: one that is always None, for absent inputs, and the run's options.
_ABSENT, _OPTIONS = -2, -1


class Trampoline:
    def __init__(self, code: Code, files: CompiledFiles, blocks: Blocks, max_trips: int | None) -> None:
        self._segments = code.segments
        self._start: list[Any] = [None] * (code.slots + 2)
        for slot, data in code.constants.items():
            self._start[slot] = files.array(data)

        def action(step: Step) -> _Action:
            if step.op == "Call":
                return _call(step, lambda number: Trampoline(files.plan.sections[number], files, blocks, max_trips))
            return _host(step, max_trips) if step.block is None else _run(step, step.block, blocks)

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
    return step.block if step.inputs == entry.parameters and step.outputs == entry.exit.values else None


def _run(step: Step, index: int, blocks: Blocks) -> _Action:
    sources, targets = _input_slots(step), step.outputs

    def run(slots: list[Any]) -> None:
        results = blocks.run(index, [slots[slot] for slot in sources], slots[_OPTIONS])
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


def _fresh_results(segment: Segment) -> list[bool]:
    """Which of the values that a segment returns are its own. Any other may share memory with an input or a result."""
    if not isinstance(segment.exit, Return):
        return []
    made = {slot for step in segment.steps if step.op in ("Run", "Call", "Stack") for slot in step.outputs}
    returned = segment.exit.values
    return [slot in made and slot not in returned[:position] for position, slot in enumerate(returned)]


def _copied(value: Any) -> Any:
    if isinstance(value, GrowingList | list):
        return [_copied(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value
