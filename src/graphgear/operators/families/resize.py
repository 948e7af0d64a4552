"""Sampling an image on another grid."""

import math
from fractions import Fraction
from functools import partial

import numpy as np

from graphgear.core.graph import Constant, Value, constant
from graphgear.core.op import Op
from graphgear.core.types import EXACT_IN_SINGLE, Dim, TensorType, Type, is_static
from graphgear.operators.call import AskKernel, OpCall, axis_in
from graphgear.operators.families.concatenation import asked_sizes
from graphgear.operators.families.padded_resize import Axis, is_repetition, resampled
from graphgear.operators.families.padded_roi_align import mask_roi_align
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, same_axes, same_place
from graphgear.operators.record import Operator, Rewritten
from graphgear.sizes.arithmetic import floor_div, minimum
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size

_SIZES = 3
_MAX_TRIED_SIZE = 2**20
_MAX_DENOMINATOR = 1000
_EVENLY_SPACED = ("asymmetric", "half_pixel", "pytorch_half_pixel")
"""The coordinate modes whose samples lie at the same places whatever the size is."""


def resized_axes(call: OpCall) -> list[int]:
    rank = len(call.dims())
    return [axis_in(axis, rank) for axis in call.attrs.get("axes") or range(rank)]


def given_scales(call: OpCall) -> list[float] | None:
    """None if the node gives sizes instead. Before opset 11 there is no region between the image and the scales."""
    if "scales" in call.attrs:
        return list(call.attrs["scales"])
    if call.has(_SIZES) and call.dims(_SIZES) != (0,):
        return None
    scales: list[float] = call.array(1 if len(call.inputs) == 2 else 2).tolist()
    return scales


def _resize(call: OpCall) -> TensorType:
    attrs, scales = call.attrs, given_scales(call)
    dims: list[Dim] = list(call.dims())
    if scales is None and attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise AskKernel
    if scales is not None and attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise AskKernel
    call.holds_for_numbers &= scales is None  # A scaled number may be in dispute.
    axes = resized_axes(call)
    sizes = asked_sizes(call, _SIZES) if scales is None else [_scaled(call.dims()[a], s) for a, s in zip(axes, scales)]
    for axis, size in zip(axes, sizes, strict=True):
        if scales is None and size is not None and size != (old := call.dims()[axis]):
            call.assume(at_most(1, old), equal(size, 0), otherwise="an empty axis of {0} cannot be resized")
            call.assume(at_most(1, size), equal(old, 0), otherwise="an axis of {0} cannot be resized to nothing")
        dims[axis] = size
    return call.result(dims)


def _scaled(size: Size, scale: float) -> Size | None:
    """onnxruntime multiplies in single precision, and onnx in double."""
    if scale <= 0:
        raise AskKernel
    if isinstance(size, int):
        if int(np.float32(size) * np.float32(scale)) != math.floor(size * scale):
            raise AskKernel
        return math.floor(size * scale)
    exact = Fraction(scale)
    if scale == 1 or size.high * exact.numerator < EXACT_IN_SINGLE:
        return floor_div(size * exact.numerator, exact.denominator)
    if size.high > _MAX_TRIED_SIZE:
        return None
    sizes = np.arange(size.high + 1)
    real = (sizes.astype(np.float32) * np.float32(scale)).astype(np.int64)
    for ratio in (exact.limit_denominator(_MAX_DENOMINATOR), exact):
        if np.array_equal(sizes * ratio.numerator // ratio.denominator, real):
            return floor_div(size * ratio.numerator, ratio.denominator)
    return None


def _with_sizes(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    """Where onnx would round a size down and onnxruntime does not, sizes that give the very same scales settle it."""
    shape = inputs[0].type.shape if isinstance(inputs[0].type, TensorType) else None
    scales = inputs[2] if len(inputs) == _SIZES else None
    is_plain = op.attrs.keys().isdisjoint(("axes", "keep_aspect_ratio_policy"))
    if is_static(result) or not shape or 0 in shape or not isinstance(scales, Constant) or not is_plain:
        return None
    if scales.tensor.shape != (len(shape),) or op.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    before = np.array(shape, np.float32)
    after = np.floor(before * scales.numpy())
    if not np.array_equal(after / before, scales.numpy()):
        return None
    return op, [*inputs[:2], constant([], np.float32), tuple(map(int, after))]


def _grid_sample(call: OpCall) -> TensorType:
    call.assume(equal(call.dims()[0], call.dims(1)[0]), otherwise="the image {0} and the grid {1} differ in batch")
    return call.result([*call.dims()[:2], *call.dims(1)[1:-1]])


def _mask_resize(call: MaskCall, m: Masks) -> Masked:
    """The node itself resizes the exact axes and repeats by whole factors. The other axes are sampled one by one."""
    image, sizes, given = call.buffer(), call.result_sizes(), given_scales(call)
    m.bounds(sizes)
    scales = dict(zip(resized_axes(call), given or ()))
    axes = [Axis(axis, old, sizes[axis], scales.get(axis)) for axis, old in enumerate(image.sizes)]
    changed = [axis for axis in axes if axis.old != axis.new or axis.scale not in (None, 1)]
    if call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        m.require_exact(image, image.axes[1:])
    by_node = [axis for axis in changed if _is_exact(axis) or is_repetition(call, m, axis)]
    if by_node:
        if call.attrs.get("mode", "nearest") != "nearest":
            # Where a scale is 1 the kernel still reads the next element, with a weight of 0.
            image = m.fill(image, image.axes[1:] if len(sizes) > 3 else image.axes, 0)
        image = _resized_by_node(call, m, image, by_node)
    for axis in changed:
        if axis not in by_node:
            image = resampled(call, m, image, axis)
    return image


def _is_exact(axis: Axis) -> bool:
    """onnxruntime only copies a tensor whose shape stays, so one that a scale leaves as it is may depend on others."""
    return isinstance(axis.old, int) and isinstance(axis.new, int) and axis.old != axis.new


def _resized_by_node(call: MaskCall, m: Masks, image: Buffer, axes: list[Axis]) -> Buffer:
    sizes, shape, scales = list(image.sizes), list(image.shape), [1.0] * len(image.sizes)
    for axis, old, new, scale in axes:
        sizes[axis], shape[axis] = new, new if isinstance(old, int) else shape[axis] * floor_div(new, old)  # type: ignore[assignment]
        scales[axis] = scale or 1.0
    if "scales" in call.attrs:
        (value,) = call.native({0: image}, call.op.with_attrs(scales=scales))
    elif len(call.inputs) == 2:
        (value,) = call.native({0: image, 1: np.array(scales, np.float32)})
    elif call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize" and "axes" in call.attrs:
        raise NoMaskRule("its rule does not cover a region that is given for some axes")
    else:
        operand = (
            {_SIZES: np.array(shape, np.int64)} if given_scales(call) is None else {2: np.array(scales, np.float32)}
        )
        (value,) = call.native({0: image, **operand}, call.op.with_attrs(axes=None))
    return Buffer(value, tuple(sizes))


def _mask_grid_sample(call: MaskCall, m: Masks) -> Masked:
    """The padding is made to hold what lies outside the image, and the grid is scaled from the image to its buffer."""
    b, image, grid = m.b, call.buffer(0), call.buffer(1)
    m.require_exact(grid, grid.axes[-1:])
    grid = m.fill_all(m.fitted(grid, (image.sizes[0], *grid.sizes[1:])), 0)
    if not (padded := m.padded_axes(image, image.axes[2:])):
        return call.native({1: grid})
    mode, outside = call.attrs.get("mode", "linear").removeprefix("bi"), call.attrs.get("padding_mode", "zeros")
    if (mode, outside) not in (("linear", "zeros"), ("linear", "border"), ("cubic", "zeros")):
        raise NoMaskRule(f'its rule does not cover a padded image in the mode "{mode}" with "{outside}" outside')
    if outside == "zeros":
        image = m.fill(image, padded, 0)
    for axis in padded if outside == "border" else ():
        size = image.sizes[axis]
        image = m.take(image, axis, size, partial(minimum, size - 1))
    corner, axes = call.attrs.get("align_corners", 0), image.axes[:1:-1]
    real = m.numbers([image.sizes[axis] - corner for axis in axes], [len(axes)], grid.dtype)
    whole = b.Cast(np.array([max(image.shape[axis] - corner, 1) for axis in axes]), to=grid.dtype)
    one = m.constant(1, grid.dtype)
    return call.native({0: image, 1: b.Sub(b.Mul(b.Add(grid.value, one), b.Div(real, whole)), one)})


def _mask_regions(call: MaskCall, m: Masks) -> Masked:
    image = call.buffer(0)
    m.require_exact(image, (0, 2, 3))
    return call.native({slot: m.fill_all(call.buffer(slot), 0) for slot in call.slots[1:]})


def _crops(call: OpCall) -> TensorType:
    call.require(equal(call.dims(1)[0], call.dims(2)[0]), otherwise="the regions {1} and their images {2} differ")
    return call.result([call.dims(1)[0], call.dims()[1], *call.elements(3)])


def _mask_crops(call: MaskCall, m: Masks) -> Masked:
    m.require_exact(call.buffer(), (0, 2, 3))
    if not all(isinstance(size, int) for size in call.result_sizes()[2:]):
        raise NoMaskRule("its rule covers only crops of a fixed size")
    count = call.dims(1)[:1]
    regions = {slot: m.fitted(call.buffer(slot), count + call.dims(slot)[1:]) for slot in (1, 2)}
    return call.native({slot: m.fill_all(buffer, 0) for slot, buffer in regions.items()})


def _repeats_each_position(call: ReachCall, coordinates: str) -> bool:
    """Where an axis grows by a whole factor."""
    rounding = call.attrs.get("nearest_mode", "round_prefer_floor")
    is_stated = "coordinate_transformation_mode" in call.attrs and call.attrs.get("mode", "nearest") == "nearest"
    return is_stated and (coordinates, rounding) in (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))


def _reach_of_resize(call: ReachCall) -> Reaches:
    """The axes that stay as they are, and those that grow by a whole factor."""
    coordinates = call.attrs.get("coordinate_transformation_mode", "half_pixel")
    if coordinates == "tf_crop_and_resize" or call.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise AskKernel
    scales, reaches = dict(zip(resized_axes(call), given_scales(call) or ())), {}
    radius = 2 if call.attrs.get("mode") == "cubic" else 1
    for axis, (old, new) in enumerate(zip(call.dims(), call.result_dims)):
        factor = floor_div(new, old) if old != 0 else 0
        if not isinstance(factor, int) or new != factor * old or scales.get(axis, factor) != factor:
            continue
        if factor == 1:
            reaches[axis] = [Reach(0, axis)]
        elif factor > 1 and _repeats_each_position(call, coordinates):
            reaches[axis] = [Reach(0, axis, Stencil(Fraction(1, factor), Fraction(1 - factor, factor), 0))]
        elif factor > 1 and coordinates in _EVENLY_SPACED:  # A sample lies at most half a position before i / factor.
            reaches[axis] = [Reach(0, axis, Stencil(Fraction(1, factor), -radius - Fraction(1, 2), radius))]
    return reaches


def _reach_of_grid_sample(call: ReachCall) -> Reaches:
    points = {axis: same_place(call, {1: axis - 1}) for axis in call.result_axes[2:]}
    return same_axes(call, [0], (0, 1)) | same_axes(call, [1]) | points


def _reach_of_regions(call: ReachCall) -> Reaches:
    """The result has a row for each region, which may lie in any image."""
    return same_axes(call, [0], (1, 2)) | same_axes(call, [1])


OPERATORS = {
    "Resize": Operator(
        _resize,
        sizing=(1, 2, 3),
        measurable=True,
        rewrite=_with_sizes,
        reach=_reach_of_resize,
        sets_only_sizes=(_SIZES,),
        mask=_mask_resize,
    ),
    "Upsample": Operator(_resize, sizing=(1,), measurable=True, reach=_reach_of_resize, mask=_mask_resize),
    **dict.fromkeys(
        ("GridSample", "com.microsoft.GridSample"),
        Operator(_grid_sample, mask=_mask_grid_sample, reach=_reach_of_grid_sample),
    ),
    "MaxRoiPool": Operator(mask=_mask_regions, reach=_reach_of_regions),
    "RoiAlign": Operator(mask=mask_roi_align, reach=_reach_of_regions),
    "AffineGrid": Operator(sizing=(1,)),
    "com.microsoft.CropAndResize": Operator(
        _crops, sizing=(3,), measurable=True, mask=_mask_crops, reach=_reach_of_regions
    ),
}
