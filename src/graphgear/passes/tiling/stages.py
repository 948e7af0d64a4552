"""Grouping the work into stages. Each is one pass over the tiles, and reads only what earlier stages have stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphgear.core.graph import Node, Value
from graphgear.operators.table import operator_of
from graphgear.passes.qdq.grids import DEQUANTISE
from graphgear.passes.tiling.cuts import CutFinder, TiledAxis
from graphgear.passes.tiling.dataflow import Dataflow
from graphgear.passes.tiling.placing import Total


class Stage(NamedTuple):
    nodes: list[Node]
    takes: list[Value]
    gives: list[Value]
    overlaps: Mapping[TiledAxis, tuple[int, int]]
    """The axes along which it runs tile by tile."""


def prelude_values(flow: Dataflow, dependent: set[Value]) -> set[Value]:
    """What follows from the inputs or from chance, and from no tiled axis. It is computed once, before all tiles."""
    found: set[Value] = {value for value in flow.symbolic.program.main.parameters if value not in dependent}
    for node in flow.nodes:
        if _is_random(node) or not found.isdisjoint(flow.operands(node)):
            found.update(value for value in node.outputs if value not in dependent)
    # Integers are stored, so that a quantised operator stays in one block with its group.
    return {value for value in found if value.producer and value.producer.kind != DEQUANTISE}


def find_stages(
    flow: Dataflow, prelude: set[Value], axes: Sequence[TiledAxis], totals: Sequence[Total], finder: CutFinder
) -> list[Stage]:
    nodes, _ = flow.needed(flow.outputs, prelude.__contains__)
    # Overlapping tiles must see the same noise, so it is drawn once and stored.
    drawn = [value for node in nodes if _is_random(node) for value in node.outputs if value.is_used]
    always_stored = {*drawn, *(total.after for total in totals)}
    cuts = finder.cuts(nodes, [*flow.outputs, *(total.terms for total in totals)], _shares(flow, totals))

    passes: dict[Value, int] = {}
    for node in nodes:
        earliest = [
            passes[value] + (value in always_stored or node in cuts.get(value, ()))
            for value in flow.operands(node)
            if value in passes
        ]
        passes |= dict.fromkeys(node.outputs, max(earliest, default=0))

    terms = {total.after: total.terms for total in totals}
    groups: dict[tuple[int, tuple[TiledAxis, ...]], list[Value]] = {}
    stored = dict.fromkeys(value for value in (*drawn, *cuts, *terms, *flow.outputs) if value in passes)
    for value in sorted(stored, key=passes.__getitem__):
        along = tuple(axis for axis in axes if terms.get(value, value) in axis.locality.local)
        groups.setdefault((passes[value], along), []).append(value)

    def stage(number: int, along: Sequence[TiledAxis], gives: list[Value]) -> Stage:
        own, takes = flow.needed(gives, lambda value: value in prelude or (value in stored and passes[value] < number))
        exact = [terms.get(value, value) for value in gives]
        return Stage(own, takes, gives, {a: a.locality.overlap(a.locality.exact_parts(own), exact) for a in along})

    return [stage(number, along, gives) for (number, along), gives in groups.items()]


def _shares(flow: Dataflow, totals: Sequence[Total]) -> set[Value]:
    """A tile's shares of the totals. They hold only for the tiles of the stage that makes them."""
    shares, ends = {total.terms for total in totals}, {total.after for total in totals}
    for node in flow.nodes:
        if not shares.isdisjoint(flow.operands(node)):
            shares.update(value for value in node.outputs if value not in ends)
    return shares


def _is_random(node: Node) -> bool:
    """A body may hold a random operator, so it too runs only once."""
    return bool(node.op.bodies) or operator_of(node.op).is_random([value.type for value in node.inputs])
