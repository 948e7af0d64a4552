"""Fills and means in integers, for a chip that has no floats."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Node, Value
from graphgear.operators.call import OpCall
from graphgear.operators.families.reductions import softmax_axes
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.qdq.grids import Grid
from graphgear.passes.specialiser.emitter import Emitter

_UNSEEN = 24 * math.log(2)
"""A score that lies this far below the highest adds nothing to a softmax's sum in float32."""
_MOST_DILUTION = 256
"""A mean in 16 bits is right to half a step of 8 bits, if one element in this many is real."""
_FAR = 2.0**15
"""It lies beyond most grids, so that one mask serves them all, and within float16."""
_WIDE = np.dtype(np.uint16)


class IntegerMasks:
    """The nodes for one graph. A mask is quantised once, and all layers read it."""

    def __init__(self) -> None:
        self._marks: dict[tuple[Value, Grid], Value] = {}

    def filled(self, b: Emitter, buffer: Value, is_padding: Value, filler: float, grid: Grid) -> Value:
        """With a number of the grid, or with its end for an infinity. No integer is a NaN, so a product will do."""
        if math.isfinite(filler):
            # Qualcomm's product in 16 bits is exact only if the 1 is the top of its grid.
            unit = Grid(1 / (grid.limits.max - grid.limits.min), grid.limits.min, grid.dtype)
            marks = self._quantised(b, buffer, is_padding, 0, 1, unit)
            zeroed = grid.rounded(b, b.Mul(buffer, marks))
            if filler == 0:
                return zeroed
            return grid.rounded(b, b.Add(zeroed, self._quantised(b, buffer, is_padding, filler, 0, grid)))
        # A whole span takes any element past the end of the grid, where it stays.
        shifts = grid._replace(zero=grid.limits.max if filler < 0 else grid.limits.min)
        marks = self._quantised(b, buffer, is_padding, math.copysign(max(grid.span, _FAR), filler), 0, shifts)
        return grid.rounded(b, b.Add(buffer, marks))

    def scores(self, b: Emitter, buffer: Value, is_padding: Value, axes: Sequence[int], grid: Grid) -> Value:
        """For a softmax. Real scores may lie at the very end of their grid, so each row is moved up to end at 0.

        That changes no share, and the padding then lies a whole span below the row's highest score.
        """
        filled = self.filled(b, buffer, is_padding, -math.inf, grid)
        highest = grid.rounded(b, reduced(b, b.knowledge.opset, "ReduceMax", filled, axes))
        below_zero = grid._replace(zero=grid.limits.max)
        return self.filled(b, below_zero.rounded(b, b.Sub(filled, highest)), is_padding, -math.inf, below_zero)

    def _quantised(
        self, b: Emitter, buffer: Value, is_padding: Value, if_padding: float, if_real: float, grid: Grid
    ) -> Value:
        """One of two numbers, at the buffer's rank."""
        shape = [*[1] * (len(_shape(buffer)) - len(_shape(is_padding))), *_shape(is_padding)]
        floats = b.Where(b.Reshape(is_padding, shape), np.float32(if_padding), np.float32(if_real))
        if (floats, grid) not in self._marks:
            self._marks[floats, grid] = grid.quantised(b, floats)
        return grid.dequantised(b, self._marks[floats, grid])


def axes_of_softmax(b: Emitter, fill: Node, grid: Grid) -> list[int] | None:
    """If one softmax alone reads a fill, and the grid is so wide that its padding would get no weight."""
    readers = fill.output.users
    if len(readers) != 1 or readers[0].kind not in ("LogSoftmax", "Softmax"):
        return None
    axes = softmax_axes(OpCall(readers[0].op, readers[0].inputs), b.knowledge.opset)
    count = math.prod(_shape(fill.output)[axis] for axis in axes)
    return axes if count and grid.span >= _UNSEEN + math.log(count) else None


def real_mean(b: Emitter, node: Node, source: Grid, result: Grid) -> Value | None:
    """The mean of a whole buffer over the share of it that is real, both in 16 bits."""
    filled, *sizes = node.inputs
    axes = node.attrs["axes"]
    padded = [(_shape(filled)[axis], size) for axis, size in zip(axes, sizes) if not isinstance(size, Constant)]
    whole = math.prod(length for length, _ in padded)
    if not padded or not 0 < whole <= _MOST_DILUTION:
        return None
    diluted = reduced(b, b.knowledge.opset, "ReduceMean", _widened(b, filled, source), axes)
    count = b.Cast(reduce(b.Mul, [size for _, size in padded]), to=TensorProto.FLOAT)
    return _undiluted(b, diluted, b.Div(count, float(whole)), whole, result)


def real_average(b: Emitter, pool: Node, shares: Value, source: Grid, result: Grid) -> Value | None:
    """The same for the averages of whole windows."""
    whole = math.prod(pool.attrs["kernel_shape"])
    if whole > _MOST_DILUTION:
        return None
    (diluted,) = b.apply(pool.op, [_widened(b, pool.inputs[0], source)], pool.label)
    return _undiluted(b, diluted, shares, whole, result)


def _undiluted(b: Emitter, diluted: Value, shares: Value, whole: int, result: Grid) -> Value:
    """What lies beyond the result's grid before the division does so after it too, and so may be clipped."""
    wide, missing = _in_16_bits(result), len(_shape(diluted)) - len(_shape(shares))
    shares = b.Reshape(shares, [*[1] * missing, *_shape(shares)])
    exact_shares = Grid(1 / (np.iinfo(_WIDE).max // whole * whole), 0, _WIDE).rounded(b, shares)
    means: Value = b.Div(wide.rounded(b, diluted), exact_shares)
    return means if wide == result else wide.rounded(b, means)


def _widened(b: Emitter, value: Value, grid: Grid) -> Value:
    return value if grid.dtype == _WIDE else _in_16_bits(grid).rounded(b, value)


def _in_16_bits(grid: Grid) -> Grid:
    """The same range. Each step becomes an odd number of steps, so that to round twice is to round once."""
    parts = np.iinfo(_WIDE).max // (grid.limits.max - grid.limits.min)
    return Grid(grid.scale / parts, (grid.zero - grid.limits.min) * parts, _WIDE)


def _shape(value: Value) -> tuple[int, ...]:
    return Buffer(value, ()).shape
