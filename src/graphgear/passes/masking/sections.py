"""A gear as a row of sections. Between two of them an inner size is known, and chooses among gears of its own."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from graphgear.core.graph import Graph, Value
from graphgear.core.labels import Port
from graphgear.core.program import Program
from graphgear.ir.clones import append_body
from graphgear.ir.edits import Edit


class Found(NamedTuple):
    """An inner size that has several gears."""

    name: str
    gears: tuple[int, ...]


class Section(NamedTuple):
    """Its inputs are, by name, the gear's inputs or the outputs of earlier sections."""

    chosen_by: list[str]
    """The outputs of earlier sections that hold the inner sizes on which its shapes depend."""
    variants: dict[tuple[int, ...], Program]
    """By a gear of each of those, in ascending order. Gears that agree on all that it depends on share a program."""
    finds: dict[str, Found]
    """Those of its outputs that hold an inner size."""

    @property
    def largest(self) -> Program:
        return next(reversed(self.variants.values()))


def in_one_section(program: Program) -> list[Section]:
    return [Section([], {(): program}, {})]


def joined(sections: Sequence[Section], results: Sequence[str]) -> Program:
    """One program, with each section at its largest gears, that gives the named outputs."""
    first = sections[0].largest.main
    main = Graph(first.name)
    main.flags, main.notes = dict(first.flags), first.notes
    values: dict[str, Value] = {}
    ports: dict[str, Port] = {}
    for old in first.parameters:
        values[old.name] = parameter = main.add_parameter(old.name, old.type, old.notes)
        Edit().set_default(parameter, old.default)
    for section in sections:
        graph = section.largest.main
        outputs = append_body(graph, main, [values[parameter.name] for parameter in graph.parameters])
        values |= {port.name: value for port, value in zip(graph.ports, outputs)}
        ports |= {port.name: port for port in graph.ports}
    main.finish([values[name] for name in results], [ports[name] for name in results])
    return dataclasses.replace(sections[0].largest, main=main)
