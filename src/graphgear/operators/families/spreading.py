"""Operators that put the elements of windows back into an image."""

import math

import numpy as np

from graphgear.core.types import TensorType
from graphgear.operators.call import AskOnnx, OpCall, Sizes
from graphgear.operators.families.concatenation import asked_sizes
from graphgear.operators.families.padded_reshape import renumbered
from graphgear.operators.families.windows import windows
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import by_first_axis
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, remainder
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import product

_BLOCK, _UNPOOLED_SHAPE = 2, 2
_FIRST_OPSET_WITH_SCATTER_ELEMENTS = 11


def _known_sizes(call: OpCall, slot: int) -> Sizes:
    sizes = asked_sizes(call, slot)
    if None in sizes:
        raise AskOnnx
    return tuple(size for size in sizes if size is not None)


def _block_counts(call: OpCall, image: Sizes) -> Sizes:
    """How many blocks fit along each axis."""
    slides = windows(call.op, call.integers("", _BLOCK) or ())
    return tuple(floor_div(each.room(size), each.stride) + 1 for size, each in zip(image, slides, strict=True))


def _columns_to_image(call: OpCall) -> TensorType:
    (batch, rows, columns), image = call.dims(), _known_sizes(call, 1)
    counts, area = _block_counts(call, image), math.prod(call.integers("", _BLOCK) or ())
    for size in (rows, *image, *counts):
        call.assume(at_most(1, size), otherwise="the image is too small for a block of {0}")
    call.assume(equal(remainder(rows, area), 0), otherwise="the columns of {0} do not hold whole blocks")
    call.assume(equal(columns, product(counts)), otherwise="{0} does not have a column for each block of the image")
    return call.result([batch, floor_div(rows, area), *image])


def _mask_columns_to_image(call: MaskCall, m: Masks) -> Masked:
    """Each real column moves to the same block of the largest image, and all other blocks add zeros."""
    _, channels, *image = call.result_sizes()
    counts, grid = _block_counts(call, tuple(image)), m.bounds(_block_counts(call, m.bounds(image)))
    columns = m.resized(call.buffer(), 1, m.bound(channels) * math.prod(call.integers("", _BLOCK) or ()))
    if counts[1:] == grid[1:]:
        columns = m.resized(columns, 2, math.prod(grid))
    else:
        columns = m.take(columns, 2, math.prod(grid), lambda at: renumbered(at, grid, counts))
    blocks = Buffer(m.reshape(columns.value, [*columns.shape[:2], *grid]), (*columns.sizes[:2], *counts))
    filled = m.reshape(m.fill(blocks, blocks.axes[2:], 0).value, columns.shape)
    return call.native({0: filled, 1: np.array(m.bounds(image), np.int64)})


def _unpool(call: OpCall) -> TensorType | None:
    """onnx and onnxruntime may disagree on the size, so only a result that is never declared is worked out here."""
    if not call.is_symbolic:
        return None
    (batch, channels, *pooled), slides = call.dims(), windows(call.op, call.attrs["kernel_shape"])
    image = [(n - 1) * w.stride + w.width - w.before - w.after for n, w in zip(pooled, slides, strict=True)]
    for size in image:
        call.require(at_most(1, size), otherwise="{0} is too small for its pads")
    for pair in zip(call.dims(), call.dims(1), strict=True):
        call.require(equal(*pair), otherwise="the values {0} and the indices {1} differ in shape")
    least = (batch, channels, *image)
    sizes = _known_sizes(call, _UNPOOLED_SHAPE) if call.has(_UNPOOLED_SHAPE) else least
    call.require(at_most(product(least), product(sizes)), otherwise="the shape that is asked for is too small for {0}")
    return call.result(sizes)


def _mask_unpool(call: MaskCall, m: Masks) -> Masked:
    """The indices count through the real result. Padding goes to a spare element, and a bad index past that."""
    b, values, sizes = m.b, call.buffer(), call.result_sizes()
    shape = m.bounds(sizes)
    spare, given = math.prod(shape), m.fill_all(m.fitted(call.buffer(1), values.sizes), 0).value
    moved = m.computed(given, lambda index: renumbered(index, sizes, shape), 0, spare)
    is_outside = b.Or(b.Less(given, 0), b.Less(m.number(product(sizes) - 1), given))
    places = m.fill_all(Buffer(b.Where(is_outside, spare + 1, moved), values.sizes), spare).value
    zeros = b.Expand(m.constant(0, values.dtype), np.array([spare + 1], np.int64))
    scatter = "ScatterElements" if m.opset >= _FIRST_OPSET_WITH_SCATTER_ELEMENTS else "Scatter"
    flat = b.op(scatter, zeros, m.reshape(places, [-1]), m.reshape(values.value, [-1]))
    return m.reshape(m.slice(flat, 0, 0, spare), shape)


OPERATORS = {
    "Col2Im": Operator(_columns_to_image, sizing=(1, _BLOCK), mask=_mask_columns_to_image, reach=by_first_axis),
    "MaxUnpool": Operator(_unpool, sizing=(_UNPOOLED_SHAPE,), measurable=True, distrusts_onnx=True, mask=_mask_unpool),
}
