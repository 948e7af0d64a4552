"""Reshaping a padded buffer. Where padded axes merge or part, the real elements must move together."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.sizes.arithmetic import floor_div, remainder
from graphgear.sizes.expressions import Size, product

_RESHAPE = Op("Reshape")


def mask_reshape(call: MaskCall, m: Masks) -> Masked:
    source, sizes = call.buffer(), call.result_sizes()
    shape = m.bounds(sizes)
    if 0 in shape or 0 in source.shape:
        empty: Value = m.b.Expand(m.constant(0, source.dtype), np.array(shape, np.int64))
        return empty
    value, holds, done = source.value, {}, 1
    for ours, theirs in _groups(source.sizes, sizes):
        if len(ours) == len(theirs) == 1 and ours[0] in source.holds and source.sizes[ours[0]] == sizes[theirs[0]]:
            holds[theirs[0]] = source.holds[ours[0]]
        before, after = [source.sizes[axis] for axis in ours], [sizes[axis] for axis in theirs]
        # Rows that stay whole are moved whole.
        ends = [part[-1] for part in (before, after) if part and isinstance(part[-1], int)]
        if len(ends) == 2:
            before[-1], after[-1] = (end // math.gcd(*ends) for end in ends)
        length, wanted = math.prod(m.bounds(before)), math.prod(m.bounds(after))
        if length != wanted or not _is_dense(m, before) or not _is_dense(m, after):
            rows = Buffer(m.reshape(value, [done, length, -1]), (done, product(before), 1))
            value, holds = _regrouped(m, rows, before, after, wanted).value, {}
        done *= math.prod(shape[axis] for axis in theirs)
    (result,) = call.instead(_RESHAPE, [value, m.b.value(np.array(shape, np.int64))])
    return Buffer(result, sizes, holds=holds if value is source.value else {})


def _groups(source: Sequence[Size], target: Sequence[Size]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that are known to hold the same elements in both shapes. Sizes of 1 are left out."""
    ours, theirs = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (source, target))

    def peeled(ours: list[int], theirs: list[int]) -> list[tuple[list[int], list[int]]]:
        """Takes runs off the front of both lists for as long as their products match."""
        runs = []
        while ours and theirs:
            totals = list(accumulate((target[axis] for axis in theirs), mul))
            counts = enumerate(accumulate((source[axis] for axis in ours), mul), 1)
            match = next(((count, totals.index(total) + 1) for count, total in counts if total in totals), None)
            if match is None:
                break
            runs.append((ours[: match[0]], theirs[: match[1]]))
            del ours[: match[0]], theirs[: match[1]]
        return runs

    front = peeled(ours, theirs)
    ours.reverse()
    theirs.reverse()
    back = peeled(ours, theirs)
    middle = [(ours, theirs)] if ours or theirs else []
    return front + [(one[::-1], other[::-1]) for one, other in middle + back[::-1]]


def _is_dense(m: Masks, sizes: Sequence[Size]) -> bool:
    """Whether the real elements of such axes come first when they are flattened."""
    return all(m.domain.extremes(size)[0] == m.bound(size) for size in sizes[1:])


def _regrouped(m: Masks, rows: Buffer, before: Sequence[Size], after: Sequence[Size], length: int) -> Buffer:
    if _is_dense(m, before) and _is_dense(m, after):
        return m.resized(rows, 1, length)

    def source(position: Size) -> Size:
        real = position if _is_dense(m, after) else renumbered(position, m.bounds(after), after)
        return real if _is_dense(m, before) else renumbered(real, before, m.bounds(before))

    return m.take(rows, 1, length, source)


def renumbered(index: Size, old: Sequence[Size], new: Sequence[Size]) -> Size:
    """The flat index of the same element, when the axes have other sizes. The outermost size does not matter."""
    total: Size = 0
    for axis in range(len(old)):
        coordinate = floor_div(index, product(old[axis + 1 :]))
        total += (remainder(coordinate, old[axis]) if axis else coordinate) * product(new[axis + 1 :])
    return total
