"""RoiAlign on a padded image.

The operator repeats an image's last row and column up to one element past its edge, and samples 0 beyond that. So the
padding is made to repeat them, each sample becomes a cell of its own, those beyond the real edge are set to 0, and the
cells are averaged afterwards.
"""

import numpy as np

from graphgear.core.graph import Value
from graphgear.core.opsets import FIRST_OPSET_WITH_HALF_PIXEL
from graphgear.core.types import numpy_dtype
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.sizes.arithmetic import minimum

_CELLS = {2: "output_height", 3: "output_width"}
_FIRST_CORNER = {2: 1, 3: 0}
"""By axis of the image, its column in a box. Boxes give x before y."""


def mask_roi_align(call: MaskCall, m: Masks) -> Masked:
    image, boxes = call.buffer(), m.fill_all(call.buffer(1), 0)
    owners = m.checked(call.buffer(2), image.sizes[0] - 1)
    padded, samples = m.padded_axes(image, _CELLS), call.attrs.get("sampling_ratio", 0)
    if not padded:
        return call.native({1: boxes, 2: owners})
    if samples <= 0 or call.attrs.get("mode", "avg") != "avg":
        raise NoMaskRule("on a padded image its rule needs the mode avg and a sampling_ratio above 0")
    for axis in padded:
        size = image.sizes[axis]
        image = m.take(image, axis, size, lambda position, size=size: minimum(position, size - 1))  # type: ignore[misc]
    cells = {name: call.attrs.get(name, 1) * samples for name in _CELLS.values()}
    (sampled,) = call.native({0: image, 1: boxes, 2: owners}, call.op.with_attrs(sampling_ratio=1, **cells))
    for axis in padded:
        positions = _sample_positions(call, m, boxes, axis, cells[_CELLS[axis]])
        shape = [boxes.shape[0], 1, *(cells[name] if each == axis else 1 for each, name in _CELLS.items())]
        is_beyond = m.b.Greater(m.reshape(positions, shape), m.number(image.sizes[axis], boxes.dtype))
        sampled = m.b.Where(is_beyond, m.constant(0, image.dtype), sampled)
    averaged: Value = m.b.AveragePool(sampled, kernel_shape=[samples] * 2, strides=[samples] * 2)
    return averaged


def _sample_positions(call: MaskCall, m: Masks, boxes: Buffer, axis: int, count: int) -> Value:
    """For each box, where its samples lie along an axis of the image."""
    b, dtype = m.b, numpy_dtype(boxes.dtype)
    default = "half_pixel" if m.opset >= FIRST_OPSET_WITH_HALF_PIXEL else "output_half_pixel"
    is_centred = call.attrs.get("coordinate_transformation_mode", default) == "half_pixel"
    corners = b.Mul(boxes.value, np.array(call.attrs.get("spatial_scale", 1.0), dtype))
    if is_centred:
        corners = b.Sub(corners, np.array(0.5, dtype))
    start, end = (m.slice(corners, 1, column, column + 1) for column in (_FIRST_CORNER[axis], _FIRST_CORNER[axis] + 2))
    length = b.Sub(end, start)
    if not is_centred:
        length = b.Max(length, np.array(1, dtype))
    positions: Value = b.Add(start, b.Mul(length, ((np.arange(count) + 0.5) / count).astype(dtype)))
    return positions
