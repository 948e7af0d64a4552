"""Carried caches in float16, for an accelerator that would otherwise convert all of them at each step."""

import dataclasses
from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from onnx import TensorProto

from graphgear.compiler.partition.blocks import BlockProgram
from graphgear.compiler.partition.partition import Partition
from graphgear.compiler.partition.routines import Routine
from graphgear.core.graph import Constant
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, dims_of
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.plan.schema import Branch, Carry, Extent, Gear, Plan, Return
from graphgear.plan.steps import Run

_Slot = tuple[Routine, int]


class _BlockPort(NamedTuple):
    block: int
    is_output: bool
    position: int


_Use = _BlockPort | str | None
"""What meets a slot: a block's port, the model's input or output of that name, or else None."""


def with_float16_caches(partition: Partition) -> Partition:
    """A partition in which each float32 cache that only the accelerator reads and writes is float16.

    The blocks keep their numbers. If there is no such cache, it is the same partition.
    """
    plan, caches = partition.plan, _float32_caches(partition.plan)
    uses = set(_uses(partition)) if caches else set()
    slots: set[_Slot] = set()
    ports: set[_BlockPort] = set()
    narrowed: list[Carry] = []
    for cache in caches:
        names = {cache.input, cache.output}
        own_slots = {slot for slot, use in uses if use in names}
        own_uses = {use for slot, use in uses if slot in own_slots}
        own_ports = {use for use in own_uses if isinstance(use, _BlockPort) and not partition.blocks[use.block].on_host}
        has_ports_to_itself = all(slot in own_slots for slot, use in uses if use in own_ports)
        if own_ports and own_uses == names | own_ports and has_ports_to_itself:
            slots |= own_slots
            ports |= own_ports
            narrowed.append(cache)
    if not narrowed:
        return partition
    return dataclasses.replace(
        partition,
        plan=_narrowed_plan(plan, narrowed),
        blocks=[_narrowed_block(block, number, ports) for number, block in enumerate(partition.blocks)],
        gears=[_narrowed_routine(routine, slots) for routine in partition.gears],
    )


def _float32_caches(plan: Plan) -> list[Carry]:
    """A cache's rows are written once, and so rounded once. A state that each step computes anew keeps its digits."""
    appended = {name for gear in plan.gears if gear.masks for name in gear.masks.appends}
    kept = {name for gear in plan.gears for name in gear.placeholders}
    floats = {port.name for port in plan.inputs if port.dtype == "float32"}
    return [each for each in plan.carry if each.output in appended | kept and each.input in floats and not each.dtype]


def _uses(partition: Partition) -> Iterator[tuple[_Slot, _Use]]:
    inputs, outputs = ([port.name for port in side] for side in (partition.plan.inputs, partition.plan.outputs))
    for routine in (*partition.gears, *partition.sections):
        is_gear = routine in partition.gears
        found: list[tuple[int | None, _Use]] = []
        for number, segment in enumerate(routine.segments):
            end, is_entry = segment.exit, is_gear and number == 0
            found += zip(segment.parameters, inputs if is_entry else [None] * len(segment.parameters))
            if isinstance(end, Branch):
                found.append((end.condition, None))
            else:
                found += zip(end.values, outputs if is_gear and isinstance(end, Return) else [None] * len(end.values))
            for step in segment.steps:
                for is_output, side in ((False, step.inputs), (True, step.outputs)):
                    for position, slot in enumerate(side):
                        port = _BlockPort(step.block, is_output, position) if isinstance(step, Run) else None
                        found.append((slot, port))
        yield from (((routine, slot), use) for slot, use in found if slot is not None)


def _narrowed_block(block: BlockProgram, number: int, ports: Set[_BlockPort]) -> BlockProgram:
    """A Cast at each port leaves the nodes in between as they were."""
    own = sorted(port for port in ports if port.block == number)
    if not own:
        return block
    program, edit = clone(block.program), Edit()
    main = program.main
    declared = list(main.ports)
    for _, is_output, position in own:
        if is_output:
            cast = edit.insert_cast(main.result, position, np.float16)
            declared[position] = declared[position]._replace(type=cast.output.type)
        else:
            parameter = main.parameters[position]
            if parameter.is_used:
                edit.insert_after(parameter, Op("Cast", {"to": TensorProto.FLOAT}))
            edit.set_type(parameter, TensorType(TensorProto.FLOAT16, dims_of(parameter.type)))
    edit.assign(main, "ports", tuple(declared))
    return dataclasses.replace(block, program=program)


def _narrowed_routine(routine: Routine, slots: Set[_Slot]) -> Routine:
    types, constants = list(routine.slots), dict(routine.constants)
    for slot in (slot for owner, slot in slots if owner is routine):
        types[slot] = replace(types[slot], dtype="float16")
        if slot in constants:
            constants[slot] = Constant(Tensor.of(constants[slot].tensor.numpy().astype(np.float16)))
    return Routine(types, constants, routine.segments)


def _narrowed_plan(plan: Plan, narrowed: list[Carry]) -> Plan:
    names = {name for each in narrowed for name in (each.input, each.output)}

    def halved(buffers: dict[str, Extent]) -> dict[str, Extent]:
        return {
            name: replace(buffer, bytes=buffer.bytes // 2) if name in names and buffer.bytes else buffer
            for name, buffer in buffers.items()
        }

    def with_halved_buffers(gear: Gear) -> Gear:
        return replace(gear, inputs=halved(gear.inputs), outputs=halved(gear.outputs))

    return replace(
        plan,
        carry=[replace(each, dtype="float16") if each in narrowed else each for each in plan.carry],
        gears=list(map(with_halved_buffers, plan.gears)),
        fallback=plan.fallback and with_halved_buffers(plan.fallback),
    )
