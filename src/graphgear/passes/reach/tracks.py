"""How a value depends on the positions along one dimension of the inputs."""

from typing import NamedTuple, TypeAlias

from graphgear.core.graph import Node
from graphgear.operators.call import Sizes
from graphgear.operators.reach import ONE_POSITION, Stencil
from graphgear.sizes.arithmetic import floor_div
from graphgear.sizes.expressions import Size, product


class Track(NamedTuple):
    """One axis of the value follows the dimension, and no other depends on it.

    Index i of that axis lies in the cell `i // run % cells`. A batch that is merged with 12 heads has runs of 12.
    Each cell reads the inputs at its own place, or under the stencil.
    """

    axis: int
    cells: Size
    run: Size = 1
    stencil: Stencil | None = None
    is_uniform: bool = False
    """Whether all positions hold the same, as in zeros of the batch's size. Then any division into cells is true."""


class Everything(NamedTuple):
    """An element may read any position, or depend on its own place or on how many positions there are."""

    node: Node | None
    """The first of which that is so. None for an input."""


Dependence: TypeAlias = Track | Everything | None
"""None for a value that is the same whatever the dimension's size is, and whatever lies along it."""


def merged(one: Track, other: Track) -> Track | None:
    """The track of what reads both values at the same place. None if there is none."""
    if one.axis != other.axis:
        return None
    if one.is_uniform or other.is_uniform or one == other:
        return other if one.is_uniform else one
    ours, theirs = one.stencil or ONE_POSITION, other.stencil or ONE_POSITION
    if (one.cells, one.run, ours.stride) != (other.cells, other.run, theirs.stride):
        return None
    return one._replace(stencil=Stencil(ours.stride, min(ours.first, theirs.first), max(ours.last, theirs.last)))


def under_stencil(track: Track, stencil: Stencil, old_size: Size, new_size: Size) -> Track | None:
    """Neighbours on the axis are neighbouring cells only if nothing else is merged into it."""
    if track.run != 1 or track.cells != old_size:
        return None
    return Track(track.axis, new_size, 1, stencil.through(track.stencil or ONE_POSITION))


def reshaped(track: Track, before: Sizes, axis: int, after: Sizes) -> Track | None:
    """The track on this axis of another shape, if each index there lies in one cell."""
    run = exact_quotient(track.run * product(before[track.axis + 1 :]), product(after[axis + 1 :]))
    if run is None or exact_quotient(after[axis], run * track.cells) is None:
        return None
    return Track(axis, track.cells, run, track.stencil)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    quotient = floor_div(dividend, divisor)
    return quotient if quotient * divisor == dividend else None
