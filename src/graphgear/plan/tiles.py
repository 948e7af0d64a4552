"""Where the tiles of a request lie, and which part of a stored tensor belongs to each."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from graphgear.plan.formulas import number_of
from graphgear.plan.schema import StoredTensor, TiledAxis

TO_THE_END = 1 << 30
"""Where the kept part of a last tile ends. An output may reach past the end of its input."""


class Span(NamedTuple):
    """A tile on one axis. It keeps what lies from `kept_from` to `kept_to`, which count from its start."""

    length: int
    start: int = 0
    kept_from: int = 0
    kept_to: int = TO_THE_END


Tile = Mapping[str, Span]


def tile_length(axis: TiledAxis, size: int) -> int:
    """It equals the size modulo the stride, so that each tile ends in the phase in which the request does."""
    return size if size <= axis.gear else axis.gear - (axis.gear - size) % axis.stride


def early_starts(axis: TiledAxis, overlap: tuple[int, int], size: int) -> range:
    """The starts of all tiles but the last, which ends where the request does."""
    length = tile_length(axis, size)
    return range(0, size - length, max((length - sum(overlap)) // axis.stride, 1) * axis.stride)


def spans(axis: TiledAxis, overlap: tuple[int, int], size: int) -> list[Span]:
    length, before = tile_length(axis, size), overlap[0]
    starts = [*early_starts(axis, overlap, size), size - length]
    ends = [following + before - start for start, following in pairwise(starts)]
    return [Span(length, start, before if start else 0, end) for start, end in zip(starts, [*ends, TO_THE_END])]


def tile_vector(names: list[str], tile: Tile, sizes: Mapping[str, int]) -> list[int]:
    """A stage's first input. A size that the stage does not tile is one whole span."""
    columns = [(*tile.get(name, Span(sizes.get(name, 0))), sizes.get(name, 0)) for name in names]
    return [number for row in zip(*columns) for number in row]


def shape_of(tensor: StoredTensor, sizes: Mapping[str, int]) -> list[int]:
    return [max(number_of(size, sizes), 0) for size in tensor.shape]


def read_part(tensor: StoredTensor, tile: Tile, sizes: Mapping[str, int]) -> tuple[slice, ...]:
    """All of a tensor that lies under a tile."""
    part = [slice(0, size) for size in shape_of(tensor, {**sizes, **{name: tile[name].length for name in tile}})]
    for name, (axis, times, over) in tensor.follows.items():
        start = tile[name].start * times // over if name in tile else 0
        part[axis] = slice(start, start + part[axis].stop)
    return tuple(part)


def kept_part(tensor: StoredTensor, tile: Tile, under: tuple[slice, ...]) -> tuple[slice, ...]:
    """Of what lies under a tile, the part that belongs to no other."""
    part = list(under)
    for name, (axis, times, over) in tensor.follows.items():
        if name in tile:
            ends = (under[axis].start - (-end * times // over) for end in (tile[name].kept_from, tile[name].kept_to))
            part[axis] = slice(*(min(end, under[axis].stop) for end in ends))
    return tuple(part)
