"""How a Loop and a Scan call their bodies."""

from collections.abc import Sequence
from typing import NamedTuple

from graphgear.core.graph import Node, Parameter
from graphgear.core.types import TensorType


def counter_shapes(parameters: Sequence[Parameter]) -> list[tuple[int, ...]]:
    """A Loop body's trip number and condition are scalars, or vectors of one where the body declares them so."""
    declared = [parameter.type for parameter in parameters[:2]] or [None, None]
    return [(1,) if isinstance(type_, TensorType) and type_.dims else () for type_ in declared]


class ScanLayout(NamedTuple):
    states: int
    inputs: list[tuple[int, bool]]
    """For each scanned input its axis, and whether it is read backwards."""
    outputs: list[tuple[int, bool]]
    """For each stacked output its axis, and whether it is filled backwards."""


def scan_layout(node: Node) -> ScanLayout:
    scanned = node.attrs["num_scan_inputs"]
    states = len(node.arguments) - scanned

    def ways(side: str, count: int) -> list[tuple[int, bool]]:
        axes, directions = (node.attrs.get(f"scan_{side}_{what}") or (0,) * count for what in ("axes", "directions"))
        return [(axis, bool(direction)) for axis, direction in zip(axes, directions)]

    return ScanLayout(states, ways("input", scanned), ways("output", node.op.results - states))
