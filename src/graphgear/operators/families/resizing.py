"""Sampling an image on another grid."""

import math
from fractions import Fraction

import numpy as np

from graphgear.core.graph import Constant, Value, constant
from graphgear.core.op import Op
from graphgear.core.types import Dim, TensorType, Type, is_static
from graphgear.operators.call import AskKernel, OpCall, axis_in
from graphgear.operators.families.joining import asked_sizes
from graphgear.operators.record import Operator, Rewritten
from graphgear.sizes.arithmetic import floor_div
from graphgear.sizes.expressions import Size

_SIZES = 3
_EXACT_IN_SINGLE = 2**24
_MAX_TRIED_SIZE = 2**20
_MAX_DENOMINATOR = 1000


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
    axes = resized_axes(call)
    sizes = asked_sizes(call, _SIZES) if scales is None else [_scaled(call.dims()[a], s) for a, s in zip(axes, scales)]
    for axis, size in zip(axes, sizes, strict=True):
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
    if scale == 1 or size.high * exact.numerator < _EXACT_IN_SINGLE:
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
    return call.result([*call.dims()[:2], *call.dims(1)[1:-1]])


OPERATORS = {
    "Resize": Operator(_resize, sizing=(1, 2, 3), measurable=True, rewrite=_with_sizes),
    "Upsample": Operator(_resize, sizing=(1,), measurable=True),
    **dict.fromkeys(("GridSample", "com.microsoft.GridSample"), Operator(_grid_sample)),
    "AffineGrid": Operator(sizing=(1,)),
    "com.microsoft.CropAndResize": Operator(sizing=(3,), measurable=True),
}
