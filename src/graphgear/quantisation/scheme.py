"""A float program with all that has been decided about its integers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from graphgear.core.graph import Node, Value
from graphgear.core.program import Program
from graphgear.core.types import Array
from graphgear.files.request_files import Feeds
from graphgear.quantisation.caches import cache_readers
from graphgear.quantisation.grids import NARROW, WIDE, Grid, Range
from graphgear.quantisation.ranges import find_ranges
from graphgear.quantisation.roles import MASK_LEVEL, Role, Roles, find_roles
from graphgear.quantisation.statistics import Statistics, calibrate
from graphgear.quantisation.weights import Weights, quantise_weights

FLOAT = 32
"""As a width: the node's activations have no Q/DQ. Its weights are integers all the same."""


@dataclass(frozen=True, eq=False)
class Scheme:
    program: Program
    roles: Roles
    statistics: Statistics
    ranges: Mapping[Value, Range]
    weights: Weights
    widths: Mapping[Node, int]
    """The bits in which each node reads and writes activations. One that only moves them has its operand's."""
    biases: Mapping[Node, Array] = field(default_factory=dict)
    """For some layers, the bias that takes the place of their own."""
    clipped: Mapping[Value, Range] = field(default_factory=dict)
    """For some values, a smaller range that serves in 8 bits."""
    steps: tuple[str, ...] = ()
    """The optional ones that have shaped it."""

    def grid(self, value: Value, width: int) -> Grid:
        is_clipped = width == NARROW and value in self.clipped
        return Grid.over(self.clipped[value] if is_clipped else self.ranges[value], width)


def first_scheme(program: Program, carry: Mapping[str, str], requests: Iterable[Feeds], heavy_width: int) -> Scheme:
    """Ranges hold all that the requests show, and the light nodes are wide."""
    roles = find_roles(program, carry)
    statistics = calibrate(program, roles, requests)
    ranges = find_ranges(roles, statistics)
    widths = {
        node: FLOAT if not _has_grids(node, roles, ranges) else heavy_width if role is Role.HEAVY else WIDE
        for node, role in roles.of.items()
        if role is not Role.MOVE and node in statistics.elements
    }
    widths |= {node: FLOAT for node in cache_readers(program, roles, carry.values()) if node in widths}
    return Scheme(program, roles, statistics, ranges, quantise_weights(roles, ranges), widths)


def _has_grids(node: Node, roles: Roles, ranges: Mapping[Value, Range]) -> bool:
    """Numbers as low as a mask's would leave no steps for the others. Light work is cheap enough in float."""
    floor = MASK_LEVEL if roles.of[node] is Role.LIGHT else -float("inf")
    return all(value in ranges and ranges[value].low > floor for value in roles.activations(node))


def written_widths(scheme: Scheme, allowed: Iterable[int]) -> dict[Node, int]:
    """The width of each node that has a role and ran. What a target lacks gives way to the next wider, or to float."""
    choices = [*(width for width in (NARROW, WIDE) if width in allowed), FLOAT]
    widths: dict[Node, int] = {}
    for node, role in scheme.roles.of.items():
        if node in scheme.widths:
            widths[node] = min(width for width in choices if width >= scheme.widths[node])
        elif role is Role.MOVE and (source := node.inputs[0].producer) in widths:
            widths[node] = widths[source] if node.inputs[0] in scheme.roles.activations(source) else FLOAT
    return widths
