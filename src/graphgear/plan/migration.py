"""Bringing a plan of format 1 or 2 up to date as it is read. Nothing else knows of those formats.

Format 2 only added fields to format 1, so one migration serves both. Their routes are worked out by the rule
that their drivers followed. They say nothing of the types of slots and of blocks' ports, which stay unknown.
"""

from typing import Any

import msgspec
from msgspec import Struct

from graphgear.plan.data import UNKNOWN_TYPE, Count
from graphgear.plan.routes import Shapes, make_routing, own_sizes
from graphgear.plan.schema import FORMAT, Plan, Routing, gear_shapes

_Json = dict[str, Any]
_UNKNOWN = 0
"""The number of the only type."""
_FLAGS = {"reverse", "is_check", "keepdims", "new_axis"}
"""The attributes that were 0 or 1."""


class _OldStep(Struct):
    op: str
    inputs: list[int | None]
    outputs: list[int]
    block: int | None = None
    attrs: _Json = {}
    section: int | list[Any] | None = None
    """Nested lists, with one level for each of a Call's first inputs."""


class _OldSegment(Struct):
    name: str
    parameters: list[int]
    steps: list[_OldStep]
    exit: _Json


class _OldCode(Struct):
    slots: Count
    constants: _Json
    segments: list[_OldSegment]


class _OldMasks(Struct):
    least: dict[str, list[Count]]


class _OldParts(Struct):
    """The parts of a plan that have changed."""

    gears: list[_Json]
    fallback: _Json | None = None
    sections: list[_OldCode] = []
    blocks: list[_Json] = []


def migrate(text: bytes) -> Plan:
    """Raise `ValueError`, `TypeError` or an error of msgspec if the plan is damaged."""
    old = msgspec.json.decode(text, type=_OldParts)
    changed = {
        "format": FORMAT,
        "gears": [_gear(gear) for gear in old.gears],
        "fallback": old.fallback and _gear(old.fallback),
        "routing": Routing([], []),
        "sections": [_code(code) for code in old.sections],
        "blocks": [_block(block) for block in old.blocks],
        "types": [UNKNOWN_TYPE] if old.blocks or any("code" in gear for gear in old.gears) else [],
    }
    plan = msgspec.json.decode(msgspec.json.encode(msgspec.json.decode(text) | changed), type=Plan)
    plan.routing = _routing(plan, old.gears)
    _drop_false_placeholders(plan)
    return plan


def _routing(plan: Plan, old_gears: list[_Json]) -> Routing:
    if any(own_sizes(gear).keys() != own_sizes(plan.gears[0]).keys() for gear in plan.gears):
        raise ValueError("its gears do not match one another")
    if not all(gear.masks for gear in plan.gears):
        return make_routing(plan.gears, None, plan.padding)
    least = [msgspec.convert(gear["masks"], _OldMasks).least for gear in old_gears]
    if any(_ranks(shapes) != _ranks(gear_shapes(plan.gears[0])) for shapes in least):
        raise ValueError("a gear's masks do not match the plan's inputs")
    return make_routing(plan.gears, least, plan.padding)


def _ranks(shapes: Shapes) -> dict[str, int]:
    return {name: len(shape) for name, shape in shapes.items()}


def _gear(gear: _Json) -> _Json:
    code = msgspec.convert(gear.get("code"), _OldCode | None)
    return gear | {"code": code and _code(code)}


def _block(block: _Json) -> _Json:
    return block | {
        "input_types": [_UNKNOWN] * len(block.get("inputs", ())),
        "output_types": [_UNKNOWN] * len(block.get("outputs", ())),
    }


def _code(code: _OldCode) -> _Json:
    used = len(code.constants) + sum(len(each.parameters) for each in code.segments)
    used += sum(len(step.inputs) + len(step.outputs) for each in code.segments for step in each.steps)
    if code.slots > used:
        raise ValueError("it has more slots than it uses")
    segments = [msgspec.structs.asdict(each) | {"steps": list(map(_step, each.steps))} for each in code.segments]
    return {"slots": [_UNKNOWN] * code.slots, "constants": code.constants, "segments": segments}


def _step(step: _OldStep) -> _Json:
    fields = {name: bool(value) if name in _FLAGS else value for name, value in step.attrs.items()}
    inputs = step.inputs
    if step.op == "Run":
        fields["block"] = step.block
    elif step.op == "Call":
        fields["sections"], counts = _flattened(step.section)
        fields["selectors"] = [{"slot": slot, "gears": count} for slot, count in zip(inputs, counts)]
        inputs = inputs[len(counts) :]
    elif step.op != "Continues":
        inputs = [slot for slot in inputs if slot is not None]
    return fields | {"op": step.op, "inputs": inputs, "outputs": step.outputs}


def _flattened(table: Any) -> tuple[list[Any], list[int]]:
    """The entries of nested lists in row-major order, and the length of each level."""
    entries, counts = [table], []
    while entries and isinstance(entries[0], list):
        counts.append(len(entries[0]))
        entries = [entry for row in entries for entry in row]
    return entries, counts


def _drop_false_placeholders(plan: Plan) -> None:
    """A plan may list an output that is empty on an axis that only carried inputs have. That one is real."""
    inputs = {each.output: each.input for each in plan.carry}
    carried = set(inputs.values())
    own = {
        place for each in plan.dimensions if all(name in carried for name, _ in each.places) for place in each.places
    }
    for port in plan.inputs:
        if port.overridable:  # Its axes belong to no dimension.
            own |= {(port.name, axis) for axis, size in enumerate(port.dims or ()) if not isinstance(size, int)}
    for gear in plan.gears:
        real = {
            output
            for output, name in inputs.items()
            if output in gear.outputs
            for axis, size in enumerate(gear.outputs[output].shape or ())
            if size == 0 and (name, axis) in own
        }
        gear.placeholders = [output for output in gear.placeholders if output not in real]
