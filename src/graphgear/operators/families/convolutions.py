"""Convolutions."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType
from graphgear.operators.call import AskKernel, OpCall, Sizes
from graphgear.operators.families.products import zero_point
from graphgear.operators.families.windows import (
    Window,
    auto_pad,
    pads_to_same_size,
    sliding_reach,
    under_windows,
    windows,
)
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, by_first_axis, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, minimum
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, product
from graphgear.sizes.ordering import is_at_most, is_less

_BIAS_SLOTS = {"Conv": 2, "ConvTranspose": 2, "DeformConv": 3, "FusedConv": 2, "QLinearConv": 8}
_OFFSETS, _FACTORS = 2, 4


def conv_windows(call: OpCall, weight_slot: int = 1) -> Sequence[Window]:
    stated, kernel = call.attrs.get("kernel_shape"), call.dims(weight_slot)[2:]
    for pair in zip(stated or (), kernel):
        call.assume(equal(*pair), otherwise=f"the weights {{{weight_slot}}} do not have the node's kernel shape")
    return windows(call.op, stated or kernel)


def _conv(*, weight_slot: int = 1, zero_slot: int | None = None, dtype: int = 0, dtype_slot: int = 0) -> Operator:
    message = f"cannot convolve {{0}} with the weights {{{weight_slot}}}"

    def infer(call: OpCall) -> TensorType | None:
        image, weight = call.dims(), call.dims(weight_slot)
        if call.attrs.get("channels_last"):
            return None
        if len(image) != len(weight):
            raise call.clash(message)
        call.require(equal(image[1], weight[1] * call.attrs.get("group", 1)), otherwise=message)
        _require_fitting_bias(call, weight[0])
        sizes = _window_counts(call, image[2:], conv_windows(call, weight_slot))
        return call.result([image[0], weight[0], *sizes], dtype or call.dtype(dtype_slot))

    def mask(call: MaskCall, m: Masks) -> Masked:
        zero = 0 if zero_slot is None else zero_point(call, m, zero_slot)
        image, op = under_windows(call, m, conv_windows(call, weight_slot), zero)
        weight = call.buffer(weight_slot)
        if zero_slot is None:
            return _convolved(call, m, op, image, weight, 1)
        m.require_exact(weight, weight.axes[2:])  # Quantised weights have a zero point of their own.
        image, weight = _with_channels_filled(call, m, image, weight, 1, zero)
        return call.native({0: image, weight_slot: weight, **_bias(call, m)}, op)

    def multiply_adds(call: OpCall, result: Sizes) -> Size:
        return product(result) * product(call.dims(weight_slot)[1:])

    def reach(call: ReachCall) -> Reaches:
        if call.attrs.get("channels_last"):
            return by_first_axis(call)
        return sliding_reach(call, conv_windows(call, weight_slot))

    return Operator(infer, multiply_adds=multiply_adds, measurable=True, mask=mask, reach=reach)


def _require_fitting_bias(call: OpCall, channels: Size) -> None:
    if (slot := _BIAS_SLOTS.get(call.op.name)) and call.has(slot):
        call.assume(equal(call.dims(slot)[0], channels), otherwise=f"the bias {{{slot}}} does not fit the weights")


def _bias(call: MaskCall, m: Masks) -> dict[int, Buffer]:
    slot = _BIAS_SLOTS.get(call.op.name)
    return {slot: m.fitted(call.buffer(slot), call.result_sizes()[1:2])} if slot and call.has(slot) else {}


def _convolved(call: MaskCall, m: Masks, op: Op, image: Buffer, weight: Buffer, summed: int) -> Masked:
    """`summed` is the weights' axis that meets the image's channels."""
    image, weight = _with_channels_filled(call, m, image, weight, summed, 0)
    if not (axes := m.padded_axes(weight, weight.axes[2:])):
        return call.native({0: image, 1: weight, **_bias(call, m)}, op)
    if call.buffer().is_dequantised:
        return call.native({0: m.fill(image, axes, 0), 1: m.fill(weight, axes, 0), **_bias(call, m)}, op)
    if "activation" in op.attrs:
        raise NoMaskRule("its rule does not cover a padded kernel before an activation")
    # The zeros that lengthen the kernel meet real elements, so those that are not finite are convolved apart.
    b, image, weight = m.b, m.fill(image, axes, 0), m.fill(weight, axes, 0)
    zero, infinity = m.constant(0, image.dtype), m.constant(math.inf, image.dtype)
    is_finite = b.Less(b.Abs(image.value), infinity)
    (finite_part,) = call.native({0: b.Where(is_finite, image.value, zero), 1: weight, **_bias(call, m)}, op)
    # Terms that are not finite add up to an infinity if all have one sign, and otherwise to NaN.
    signs = b.Sub(*(b.Cast(b.Less(*pair), to=image.dtype) for pair in ((zero, image.value), (image.value, zero))))
    kernel = b.Expand(b.Cast(m.inside(weight, axes), to=image.dtype), np.array(weight.shape, np.int64))
    (terms,) = b.apply(op, [b.Cast(b.Not(is_finite), to=image.dtype), kernel], b.label)
    (balance,) = b.apply(op, [b.Where(is_finite, zero, signs), b.Sign(weight.value)], b.label)
    unbounded = b.Mul(b.Where(b.Less(b.Abs(balance), terms), zero, balance), infinity)
    result: Value = b.Where(b.Less(zero, terms), unbounded, finite_part)
    return result


def _with_channels_filled(
    call: MaskCall, m: Masks, image: Buffer, weight: Buffer, summed: int, zero: float | Value
) -> tuple[Buffer, Buffer]:
    if call.attrs.get("group", 1) > 1:
        m.require_exact(weight, (0, 1))
    if not m.padded_axes(image, [1]) and not m.padded_axes(weight, [summed]):
        return image, weight
    if not m.padded_axes(weight, [summed]):  # Only one real size can run.
        return m.resized(image, 1, weight.shape[summed] * (call.attrs.get("group", 1) if summed else 1)), weight
    weight = m.resized(m.fill(weight, [summed], 0), summed, image.shape[1])
    return m.fill(image, [1], zero), weight


def _window_counts(call: OpCall, sizes: Sequence[Size], slides: Sequence[Window]) -> list[Size]:
    padding = auto_pad(call.op)
    # onnx applies explicit pads in spite of auto_pad.
    is_disputed = max(call.attrs.get("dilations", (1,))) > 1 or any(call.attrs.get("pads", ()))
    if padding != "NOTSET" and is_disputed and not (padding == "VALID" and call.is_symbolic):
        raise AskKernel
    counts = []
    for size, window in zip(sizes, slides, strict=True):
        room = size - 1 if padding.startswith("SAME") else window.room(size)
        if not is_at_most(0, room):
            if is_less(room, 0):
                raise AskKernel
            call.require(at_most(0, room), otherwise="the window does not fit in {0}")
        counts.append(floor_div(room + window.stride, window.stride))
    return counts


def _conv_transpose(call: OpCall) -> TensorType:
    image, weight = call.dims(), call.dims(1)
    is_automatic = auto_pad(call.op) != "NOTSET"
    # onnx and onnxruntime may pad these differently. For a symbol, onnxruntime's size is the one to tell.
    is_disputed = "output_shape" in call.attrs or (is_automatic and call.types[0].shape)
    if len(image) != len(weight) or (is_disputed and not call.is_symbolic):
        raise AskKernel
    call.holds_for_numbers &= not is_automatic
    call.require(equal(image[1], weight[0]), otherwise="cannot convolve {0} with the weights {1}")
    channels = weight[1] * call.attrs.get("group", 1)
    _require_fitting_bias(call, channels)
    if "output_shape" in call.attrs:
        return call.result([image[0], channels, *call.attrs["output_shape"][2 - len(image) :]])
    extras = call.attrs.get("output_padding") or (0,) * (len(image) - 2)
    sizes = []
    for size, window, extra in zip(image[2:], conv_windows(call), extras, strict=True):
        full = window.stride * (size - 1) + extra + window.reach - window.before - window.after
        sizes.append(minimum(full, size * window.stride) if pads_to_same_size(call.op) else full)
        if size == 0 or is_less(sizes[-1], 1):
            raise AskKernel
        # onnxruntime takes an empty image, unless there is an output padding.
        for least in (sizes[-1], size) if extra else (sizes[-1],):
            call.require(at_most(1, least), otherwise="{0} is too small for its pads")
    return call.result([image[0], channels, *sizes])


def _mask_conv_transpose(call: MaskCall, m: Masks) -> Masked:
    """Each input spreads over a window of the result, so padding reaches real results unless windows never overlap."""
    image, extras = call.buffer(), call.attrs.get("output_padding") or [0] * len(call.dims())
    if "output_shape" in call.attrs:
        m.require_exact(image, image.axes[2:])
    if "output_shape" in call.attrs or pads_to_same_size(call.op):
        m.require_exact(call.buffer(1), image.axes[2:])
    slides = zip(image.axes[2:], conv_windows(call), extras)
    image = m.fill(image, [axis for axis, each, extra in slides if m.bound(each.reach) + extra > each.stride], 0)
    return _convolved(call, m, _with_stated_pads(call, m, extras), image, call.buffer(1), 0)


def _with_stated_pads(call: MaskCall, m: Masks, extras: Sequence[int]) -> Op:
    """onnx and onnxruntime agree on what stated pads do to the size of a ConvTranspose."""
    if not pads_to_same_size(call.op) or "output_shape" in call.attrs:
        return call.op
    totals = [m.bound(each.reach + extra - each.stride) for each, extra in zip(conv_windows(call), extras)]
    befores = [(total + (auto_pad(call.op) == "SAME_LOWER")) // 2 for total in totals]
    return call.op.with_attrs(auto_pad=None, pads=befores + [total - before for total, before in zip(totals, befores)])


def _reach_of_conv_transpose(call: ReachCall) -> Reaches:
    """A position reads each input whose window covers it."""
    reaches = same_axes(call, [0])
    has_stated_pads = "output_shape" not in call.attrs and not pads_to_same_size(call.op)
    for axis, window in enumerate(conv_windows(call) if has_stated_pads else (), 2):
        if isinstance(span := window.reach, int):
            step = Fraction(1, window.stride)
            reaches[axis] = [Reach(0, axis, Stencil(step, (window.before + 1 - span) * step, window.before * step))]
    return reaches


def _deformable_conv(call: OpCall) -> TensorType:
    image, weight = call.dims(), call.dims(1)
    fits = equal(image[1], weight[1] * call.attrs.get("group", 1))
    call.require(fits, otherwise="cannot convolve {0} with the weights {1}")
    _require_fitting_bias(call, weight[0])
    counts = _window_counts(call, image[2:], conv_windows(call))
    for slot, sizes in _sizes_by_window(call, counts).items():
        for pair in zip(call.dims(slot), sizes, strict=True):
            call.assume(equal(*pair), otherwise=f"{{{slot}}} does not fit the windows of {{0}}")
    return call.result([image[0], weight[0], *counts])


def _sizes_by_window(call: OpCall, counts: Sequence[Size]) -> dict[int, Sizes]:
    """Those of a DeformConv's offsets and factors, by slot."""
    taps = call.attrs.get("offset_group", 1) * product(call.dims(1)[2:])
    channels = {_OFFSETS: taps * len(counts), _FACTORS: taps}
    return {slot: (call.dims()[0], count, *counts) for slot, count in channels.items() if call.has(slot)}


def _mask_deformable_conv(call: MaskCall, m: Masks) -> Masked:
    """An offset may point anywhere, and finds zeros outside the image."""
    image = call.buffer()
    m.require_exact(call.buffer(1))
    image = m.fill(m.resized(image, 1, call.buffer(1).shape[1] * call.attrs.get("group", 1)), image.axes[2:], 0)
    counts = [m.bound(each.room(size)) // each.stride + 1 for size, each in zip(image.shape[2:], conv_windows(call))]
    operands = {0: image, **_bias(call, m)}
    for slot, sizes in _sizes_by_window(call, counts).items():
        operands[slot] = m.fitted(m.fill_all(call.buffer(slot), 0), sizes)
    return call.native(operands)


def _causal_conv(call: OpCall) -> None:
    """Runtimes do not agree on what a past of another length means."""
    if call.has(3):
        call.assume(equal(call.dims(3)[-1] + 1, call.dims(1)[-1]), otherwise="the past {3} does not fit the kernel {1}")


OPERATORS = {
    **dict.fromkeys(("Conv", "com.microsoft.FusedConv"), _conv()),
    "ConvInteger": _conv(zero_slot=2, dtype=TensorProto.INT32),
    **dict.fromkeys(("QLinearConv", "com.microsoft.QLinearConv"), _conv(weight_slot=3, zero_slot=2, dtype_slot=7)),
    "ConvTranspose": Operator(
        _conv_transpose,
        measurable=True,
        multiply_adds=lambda call, _: product(call.dims()) * product(call.dims(1)[1:]),
        mask=_mask_conv_transpose,
        reach=_reach_of_conv_transpose,
    ),
    "DeformConv": Operator(_deformable_conv, mask=_mask_deformable_conv, reach=by_first_axis),
    "CausalConvWithState": Operator(_causal_conv),
    "com.microsoft.ConvTransposeWithDynamicPads": Operator(sizing=(2,), measurable=True),
}
