"""The partition: all that a bundle holds, before any of it has a place in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphgear.compiler.partition.blocks import BlockProgram
from graphgear.compiler.partition.placement import Placer
from graphgear.compiler.partition.routines import Cutter, Routine
from graphgear.core.graph import Constant
from graphgear.core.program import Program
from graphgear.onnx_io.writer import interface_names
from graphgear.passes.masking.sections import Section
from graphgear.plan.schema import Plan


@dataclass(frozen=True, eq=False)
class Partition:
    plan: Plan
    """The interface and what each gear serves. A writer fills in the code, the blocks and the files."""
    blocks: Sequence[BlockProgram]
    gears: Sequence[Routine]
    """One for each of the plan's gears, and then one for its fallback."""
    sections: Sequence[Routine]
    defaults: Mapping[str, Constant]
    """By input."""
    interface: frozenset[str]
    """The names of the gears' inputs and outputs, which no other value may take."""
    sources: Sequence[Path]
    """The files in which the weights still lie."""


def partition_gears(
    plan: Plan,
    gears: Sequence[Program],
    sections: Sequence[Sequence[Section]],
    placer: Placer,
    stages: Sequence[Program] = (),
) -> Partition:
    """`gears` end with the fallback if the plan has one. They are not changed. `stages` become the first sections."""
    cutter = Cutter(placer)
    for stage in stages:
        cutter.cut_section(stage)
    if plan.masking and plan.fallback:
        routines = [*map(cutter.cut_gear, gears[:-1], sections), cutter.cut_for_host(gears[-1])]
    else:
        routines = list(map(cutter.cut_gear, gears, sections))
    defaults = {
        port.name: parameter.default
        for port, parameter in zip(plan.inputs, gears[0].main.parameters)
        if isinstance(parameter.default, Constant)
    }
    interface = frozenset(name for gear in gears for name in interface_names(gear.main))
    return Partition(plan, cutter.blocks, routines, cutter.sections, defaults, interface, gears[0].sources)
