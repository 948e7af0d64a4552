"""Cutting one block of a partition again, with another placement or after a rewrite."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from graphgear.compiler.partition.blocks import BlockProgram, Cutout, cut_out
from graphgear.compiler.partition.partition import Partition
from graphgear.compiler.partition.placement import Placement, Placer
from graphgear.compiler.partition.routines import Routine
from graphgear.compiler.partition.slot_types import value_type
from graphgear.core.graph import Graph, Value
from graphgear.core.program import Program
from graphgear.core.types import loosen
from graphgear.errors import InvariantError
from graphgear.plan.data import ValueType
from graphgear.plan.steps import Run, Step


class _Piece(NamedTuple):
    """A block that does part of the old one's work."""

    cutout: Cutout
    on_host: bool


def recut(partition: Partition, number: int, placer: Placer, rewritten: Program | None = None) -> Partition:
    """A partition in which the pieces of a block run wherever that block ran. The given one is not changed.

    `rewritten` is an edited clone of the block's program, which is cut in its place. `placer.on_host` holds nodes of
    the program that is cut. The first piece takes the block's number and the others come last. All other blocks stay
    the same objects under the same numbers, so what is known of them still holds.
    """
    old = partition.blocks[number].program
    program = rewritten or old
    if _port_types(program.main) != _port_types(old.main):
        raise InvariantError(f"a rewrite has changed the ports of block {number}")
    pieces, results = _cut_into_pieces(program, placer)
    first, *others = [BlockProgram(cutout.program, on_host) for cutout, on_host in pieces]
    blocks = [*partition.blocks, *others]
    blocks[number] = first
    numbers = [number, *range(len(partition.blocks), len(blocks))]
    splicer = _Splicer(program.main.parameters, results, dict(zip(numbers, [piece.cutout for piece in pieces])))
    return dataclasses.replace(
        partition,
        blocks=blocks,
        gears=[splicer.splice(routine, number) for routine in partition.gears],
        sections=[splicer.splice(routine, number) for routine in partition.sections],
    )


def _port_types(main: Graph) -> list[list[object]]:
    return [[loosen(value.type) for value in side] for side in (main.parameters, main.outputs)]


def _cut_into_pieces(program: Program, placer: Placer) -> tuple[list[_Piece], list[Value]]:
    """The pieces in order, and for each output of the program a result of theirs that stands for no other."""
    main, pieces = program.main, []
    for placement, nodes in placer.turns(main.nodes):
        if placement is Placement.STEP:
            raise InvariantError("a rewrite has put a built-in step into a block", node=nodes[0].describe())
        if (cutout := cut_out(program, main, nodes)).outputs:
            pieces.append(_Piece(cutout, placer.is_for_host(placement, nodes)))
    # An output that is an input, a constant or an earlier output has a slot of its own, which some block must fill.
    results = list(main.outputs)
    passed_on = [at for at, value in enumerate(results) if value.producer is None or value in results[:at]]
    if passed_on:
        copier = cut_out(program, main, [], [results[at] for at in passed_on])
        for at in passed_on:
            results[at] = Value(results[at].name, results[at].type)
        pieces.append(_Piece(copier._replace(outputs=[results[at] for at in passed_on]), on_host=True))
    return pieces, results


@dataclasses.dataclass
class _Splicer:
    parameters: Sequence[Value]
    results: Sequence[Value]
    pieces: dict[int, Cutout]
    """By their numbers as blocks."""

    def splice(self, routine: Routine, number: int) -> Routine:
        """The routine with the pieces in the place of each run of the block. What passes between gets new slots."""
        types, segments = list(routine.slots), []
        for segment in routine.segments:
            steps: list[Step] = []
            for step in segment.steps:
                steps += self._runs(step, types) if isinstance(step, Run) and step.block == number else [step]
            segments.append(replace(segment, steps=steps))
        return Routine(types, routine.constants, segments)

    def _runs(self, old: Run, types: list[ValueType]) -> list[Run]:
        """The types of new slots are appended to `types`."""
        slots, runs = dict(zip([*self.parameters, *self.results], [*old.inputs, *old.outputs])), []
        for block, (_, inputs, outputs) in self.pieces.items():
            for value in outputs:
                if value not in slots:
                    slots[value] = len(types)
                    types.append(value_type(value.type))
            runs.append(Run([slots[value] for value in inputs], [slots[value] for value in outputs], block))
        return runs
