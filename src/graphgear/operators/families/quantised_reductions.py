"""onnxruntime's operators that combine quantised numbers along axes.

No such number is neutral to them, so where those axes are padded they are computed on floats.
"""

import math

from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.opsets import FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS
from graphgear.core.types import TensorType
from graphgear.operators.call import OpCall, axis_in, like_first
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import all_axes_but
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import product

_SCALE, _ZERO, _RESULT_SCALE, _RESULT_ZERO = 1, 2, 3, 4


def _scalar(call: MaskCall, m: Masks, slot: int) -> Value:
    return m.reshape(call.buffer(slot).value, []) if call.has(slot) else m.constant(0, call.dtype())


def dequantised(call: MaskCall, m: Masks, scale: float | Value | None = None) -> Buffer:
    """The first operand as floats, by default at its own scale."""
    scale = _scalar(call, m, _SCALE) if scale is None else scale
    floats = m.b.op("com.microsoft.DequantizeLinear", call.buffer().value, scale, _scalar(call, m, _ZERO))
    return Buffer(floats, call.dims())


def quantised(call: MaskCall, m: Masks, floats: Value, scale: float | Value | None = None) -> Value:
    scale = _scalar(call, m, _RESULT_SCALE) if scale is None else scale
    result: Value = m.b.op("com.microsoft.QuantizeLinear", floats, scale, _scalar(call, m, _RESULT_ZERO))
    return result


def _softmax_axes(call: OpCall) -> list[int]:
    rank = len(call.dims())
    first = axis_in(call.attrs.get("axis", -1), rank)
    return [first] if call.attrs["opset"] >= FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS else list(range(first, rank))


def _mask_softmax(call: MaskCall, m: Masks) -> Masked:
    b, axes = m.b, _softmax_axes(call)
    if not m.padded_axes(call.buffer(), axes):
        return call.native()
    scores = m.fill(dequantised(call, m), axes, -math.inf).value
    powers = b.Exp(b.Sub(scores, m.reduce("ReduceMax", scores, axes)))
    shares = b.Div(powers, m.reduce("ReduceSum", powers, axes))
    # The kernel multiplies by a whole number.
    steps = b.Floor(b.Reciprocal(_scalar(call, m, _RESULT_SCALE)))
    return quantised(call, m, b.Mul(shares, steps), 1.0)


def _image_axes(call: OpCall) -> range:
    rank = len(call.dims())
    return range(1, rank - 1) if call.attrs.get("channels_last") else range(2, rank)


def _global_average(call: OpCall) -> TensorType:
    axes = _image_axes(call)
    for axis in axes:
        call.assume(at_most(1, call.dims()[axis]), otherwise="{0} is too small to pool")
    return call.result([1 if axis in axes else size for axis, size in enumerate(call.dims())])


def _mask_global_average(call: MaskCall, m: Masks) -> Masked:
    """As the kernel does, it adds up whole numbers and scales the sum once."""
    b, axes = m.b, list(_image_axes(call))
    if not m.padded_axes(call.buffer(), axes):
        return call.native()
    total = m.reduce("ReduceSum", m.fill(dequantised(call, m, 1.0), axes, 0).value, axes)
    count = m.number(product(call.dims()[axis] for axis in axes), TensorProto.FLOAT)
    factor = b.Div(_scalar(call, m, _SCALE), b.Mul(_scalar(call, m, _RESULT_SCALE), count))
    return quantised(call, m, b.Mul(total, factor), 1.0)


OPERATORS = {
    "com.microsoft.QLinearSoftmax": Operator(
        like_first, mask=_mask_softmax, reach=lambda call: all_axes_but(call, _softmax_axes(call))
    ),
    "com.microsoft.QLinearGlobalAveragePool": Operator(
        _global_average,
        measurable=True,
        mask=_mask_global_average,
        reach=lambda call: all_axes_but(call, _image_axes(call)),
    ),
}
