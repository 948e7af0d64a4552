"""Pools."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type, numpy_dtype
from graphgear.operators.call import AskKernel, OpCall
from graphgear.operators.families.padded_reshape import renumbered
from graphgear.operators.families.quantised_reductions import dequantised, quantised
from graphgear.operators.families.windows import (
    Window,
    auto_pad,
    pads_to_same_size,
    real_pads,
    sliding_reach,
    under_windows,
    windows,
    without_ignored_pads,
)
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
    MaskRule,
    StandIn,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, by_first_axis, everything, same_axes
from graphgear.operators.record import Operator, Rewritten
from graphgear.sizes.arithmetic import ceil_div, clamp, floor_div, maximum, minimum, truncated_div
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, product
from graphgear.sizes.ordering import is_at_most, is_less

_TOO_SMALL = "{0} is too small to pool"
_FIRST_OPSET_THAT_CLIPS_WINDOWS = 19
"""Before it, onnxruntime counts all of a window that is wider than the image and its pads, unless in `ceil_mode`."""


def _pool(call: OpCall) -> list[Type] | None:
    image, kernel = call.dims(), call.attrs["kernel_shape"]
    if call.attrs.get("channels_last"):
        return None
    if len(image) != len(kernel) + 2:
        raise call.clash(f"cannot pool {{0}} with a window of {list(kernel)}")
    call.assume(at_most(1, image[1]), equal(image[0], 0), otherwise=_TOO_SMALL)
    dims = (*image[:2], *(_window_count(call, *pair) for pair in zip(image[2:], windows(call.op, kernel))))
    return [call.result(dims), call.result(dims, TensorProto.INT64)]


def _window_count(call: OpCall, size: Size, window: Window) -> Size:
    """As onnxruntime counts. Where onnx would count a number differently, neither count can be declared."""
    attrs, room, stride = call.attrs, window.room(size), window.stride
    is_automatic, is_number = auto_pad(call.op) != "NOTSET", isinstance(size, int)
    if attrs.get("ceil_mode") or is_automatic or not is_at_most(0, room):
        call.holds_for_numbers = False
        is_number = is_number and not call.is_symbolic
    if is_automatic and window.dilation > 1 and (pads_to_same_size(call.op) or not call.is_symbolic):
        raise AskKernel
    if is_automatic and is_number and (attrs.get("ceil_mode") or any(attrs.get("pads", ()))):
        raise AskKernel
    if is_number and (size == 0 or (is_less(room, 0) and not pads_to_same_size(call.op))):
        raise AskKernel
    call.require(at_most(1, size), otherwise=_TOO_SMALL)
    if pads_to_same_size(call.op):
        return ceil_div(size, stride)
    if attrs.get("ceil_mode"):
        rounded_up, starting_inside = ceil_div(room, stride) + 1, ceil_div(size + window.before, stride)
        if is_number and is_less(starting_inside, rounded_up):
            raise AskKernel  # `_without_ceil_mode` may help.
        count = minimum(rounded_up, starting_inside)
    elif is_less(-stride, window.room(1)):
        count = floor_div(maximum(room, 0), stride) + 1
    else:
        count = truncated_div(room, stride) + 1
    call.require(at_most(0, count), otherwise=_TOO_SMALL)
    return count


def _as_onnx_counts(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    return without_ignored_pads(op, inputs, result) or _without_ceil_mode(op, inputs)


def _without_ceil_mode(op: Op, inputs: list[Value]) -> Rewritten:
    """The same pool with explicit padding, where `ceil_mode` would start a window in the padding.

    Runtimes drop that window, and onnx's inference counts it. With explicit padding both agree.
    """
    shape = inputs[0].type.shape if isinstance(inputs[0].type, TensorType) else None
    if not op.attrs.get("ceil_mode") or auto_pad(op) != "NOTSET" or not shape:
        return None
    befores, afters, drops, grows = [], [], False, False
    for size, width, window in zip(shape[2:], op.attrs["kernel_shape"], windows(op, op.attrs["kernel_shape"])):
        room = window.room(size)
        assert isinstance(room, int)
        extra = -room % window.stride
        if room + extra >= size + window.before:
            drops, extra = True, 0
        grows = grows or extra > 0
        if room < 0 or window.after + extra >= width:
            return None
        befores.append(window.before)
        afters.append(window.after + extra)
    if not drops or (grows and op.attrs.get("count_include_pad")):
        return None
    return op.with_attrs(ceil_mode=None, pads=befores + afters), inputs


def _global_pool(call: OpCall) -> TensorType | None:
    dims = call.dims()
    if call.attrs.get("channels_last"):
        return None
    if len(dims) < 3 or 0 in dims[1:]:
        raise AskKernel
    for size in dims[1:]:
        call.require(at_most(1, size), otherwise=_TOO_SMALL)
    return call.result(dims[:2] + (1,) * (len(dims) - 2))


def _pool_windows(call: OpCall) -> Sequence[Window]:
    return windows(call.op, call.attrs["kernel_shape"])


def _mask_max_pool(call: MaskCall, m: Masks) -> Masked:
    # A dilated window can miss every element, and onnxruntime then gives the lowest finite number.
    dtype = numpy_dtype(call.dtype())
    may_miss = dtype.kind == "f" and max(call.attrs.get("dilations", (1,))) > 1
    image, op = under_windows(call, m, _pool_windows(call), float(np.finfo(dtype).min) if may_miss else -math.inf)
    largest, *indices = call.native({0: image}, op)
    if not indices or not call.node.outputs[1].is_used:
        return [largest, *indices]
    sizes, shifts = call.dims(), [0, 0]
    for axis, window in enumerate(_pool_windows(call), 2):  # Pads that the op has lost were put into the buffer.
        shifts.append(
            real_pads(call.op, window, sizes[axis], call.result_sizes()[axis])[0] - op.attrs["pads"][axis - 2]
        )
    order = [0, 1, *image.axes[:1:-1]] if call.attrs.get("storage_order") else list(image.axes)
    old, new, moved = ([each[axis] for axis in order] for each in (image.shape, sizes, shifts))
    offset = sum(shift * product(new[place + 1 :]) for place, shift in enumerate(moved))
    real = m.computed(indices[0], lambda index: renumbered(index, old, new) - offset, 0, math.prod(image.shape))
    return [largest, real]


def _mask_average_pool(call: MaskCall, m: Masks) -> Masked:
    slides = _pool_windows(call)
    is_plain = not call.attrs.get("ceil_mode") and auto_pad(call.op) == "NOTSET"
    fits = all(is_at_most(0, window.room(size)) for window, size in zip(slides, call.dims()[2:]))
    if is_plain and fits and not m.padded_axes(call.buffer(), call.buffer().axes[2:]):
        return call.native()
    image, op = under_windows(call, m, slides, 0)
    if not (counts := _counts_of_cut_windows(call, m)):
        return call.native({0: image}, op.with_attrs(count_include_pad=1))
    kernel, channels = op.attrs["kernel_shape"], image.shape[1]
    if call.buffer().is_dequantised:  # A convolution would be heavy work in floats.
        (diluted,) = call.native({0: image}, op.with_attrs(count_include_pad=1))
        shares = m.b.Div(reduce(m.b.Mul, counts.values()), float(math.prod(kernel[axis - 2] for axis in counts)))
        undiluted: Value = m.b.Div(diluted, m.b.Cast(shares, to=image.dtype))
        return undiluted
    # A convolution adds up the windows. Its weight is a power of two, which rounds nothing and keeps the sum small.
    weight = 2.0 ** -math.ceil(math.log2(math.prod(kernel)))
    weights = np.full((channels, 1, *kernel), weight, numpy_dtype(image.dtype))
    placing = {name: op.attrs[name] for name in ("dilations", "kernel_shape", "pads", "strides") if name in op.attrs}
    sums = m.b.Conv(image.value, weights, group=channels, **placing)
    whole = math.prod(width for axis, width in enumerate(kernel, 2) if axis not in counts)
    divisors = reduce(m.b.Mul, counts.values(), m.constant(whole * weight, TensorProto.FLOAT))
    means: Value = m.b.Div(sums, m.b.Cast(divisors, to=image.dtype))
    return means


def _counts_of_cut_windows(call: MaskCall, m: Masks) -> dict[int, Value]:
    """For each axis on which a window may count less than its width, what each window counts."""
    counts_pads = call.attrs.get("count_include_pad")
    if counts_pads and m.opset < _FIRST_OPSET_THAT_CLIPS_WINDOWS and not call.attrs.get("ceil_mode"):
        return {}
    counts = {}
    for axis, window in enumerate(_pool_windows(call), 2):
        size, count = call.dims()[axis], call.result_sizes()[axis]
        before, after = real_pads(call.op, window, size, count)
        first, stop = (0, before + size + after) if counts_pads else (before, before + size)
        end = (count - 1) * window.stride + window.reach
        if first != 0 or m.domain.is_possible(at_most(stop + 1, end)):
            counted = m.for_positions(max(m.bound(count), 1), partial(_counted, window, first, stop))
            counts[axis] = m.along(m.b.Cast(counted, to=TensorProto.FLOAT), axis, len(call.dims()))
    return counts


def _counted(window: Window, first: Size, stop: Size, position: Size) -> Size:
    """How many elements of a window lie between two positions. At least 1, as it is divided by."""

    def before(limit: Size) -> Size:
        return clamp(ceil_div(limit - position * window.stride, window.dilation), 0, window.width)

    return maximum(before(stop) - before(first), 1)


def _mask_whole_windows(call: MaskCall, m: Masks) -> Masked:
    """For a pool to which all that a window has beyond the image counts as zeros."""
    image, op = under_windows(call, m, _pool_windows(call), 0)
    return call.native({0: image}, op)


def _global(filler: float) -> MaskRule:
    return lambda call, m: call.native({0: m.fill(call.buffer(), call.buffer().axes[2:], filler)})


def _mask_global_average(call: MaskCall, m: Masks) -> Masked:
    image = call.buffer()
    return m.mean(image, image.axes[2:]) if m.padded_axes(image, image.axes[2:]) else call.native()


def _quantised_pool(call: OpCall) -> TensorType | list[Type] | None:
    return _pool_with_channels_last(call) if call.attrs.get("channels_last") else _pool(call)


def _mask_quantised_average(call: MaskCall, m: Masks) -> Masked:
    """No quantised number is neutral to it. Where a window may pass the real end, it works on floats, as its kernel."""
    image, is_last = call.buffer(), bool(call.attrs.get("channels_last"))
    axes = image.axes[1:-1] if is_last else image.axes[2:]
    if not call.attrs.get("ceil_mode") and not pads_to_same_size(call.op):
        overhung = [axis for axis, window in zip(axes, _pool_windows(call)) if window.after]
        if not m.padded_axes(image, overhung):
            return call.native()
    rule = _mask_whole_windows if call.attrs.get("count_include_pad") else _mask_average_pool
    return quantised(call, m, _as_standard_pool(call, m, "AveragePool", rule, dequantised(call, m)))


def _as_standard_pool(call: MaskCall, m: Masks, kind: str, rule: MaskRule, image: Buffer) -> Value:
    """One of onnxruntime's own pools, by a rule for the standard one that has the same attributes."""
    last, sizes = len(image.sizes) - 1, call.result_sizes()
    has_channels_last = call.attrs.get("channels_last") or call.op.name == "NhwcMaxPool"
    order = [0, last, *range(1, last)] if has_channels_last else list(image.axes)
    image = Buffer(m.b.Transpose(image.value, perm=order), tuple(image.sizes[axis] for axis in order))
    op = Op(kind).with_attrs(**{name: value for name, value in call.attrs.items() if name != "channels_last"})
    made = rule(StandIn(call, op, image, tuple(sizes[axis] for axis in order)), m)
    pooled = made if isinstance(made, Value) else made[0]
    result: Value = m.b.Transpose(pooled, perm=[order.index(axis) for axis in image.axes])
    return result


def _pool_with_channels_last(call: OpCall) -> TensorType:
    batch, *image, channels = call.dims()
    pairs = zip(image, windows(call.op, call.attrs["kernel_shape"]), strict=True)
    return call.result([batch, *(_window_count(call, *pair) for pair in pairs), channels])


def _mask_with_channels_last(call: MaskCall, m: Masks) -> Masked:
    image = call.buffer()
    if pads_to_same_size(call.op) and m.padded_axes(image, image.axes[1:-1]):
        return _as_standard_pool(call, m, "MaxPool", _mask_max_pool, image)
    return call.native({0: m.fill(image, image.axes[1:-1], -math.inf)})


def _reach_of_pool(call: ReachCall) -> Reaches:
    """The indices that MaxPool gives count through the whole tensor."""
    if call.result_slot:
        return everything(call)
    channels = len(call.dims()) - 1 if call.attrs.get("channels_last") else 1
    return {**sliding_reach(call, _pool_windows(call)), **same_axes(call, [channels])}


def _reach_of_global(call: ReachCall) -> Reaches:
    return same_axes(call, (0, 1))


def _windowed(mask: MaskRule) -> Operator:
    return Operator(_pool, measurable=True, rewrite=_as_onnx_counts, reach=_reach_of_pool, mask=mask)


OPERATORS = {
    "AveragePool": _windowed(_mask_average_pool),
    "LpPool": _windowed(_mask_whole_windows),
    "MaxPool": _windowed(_mask_max_pool),
    "GlobalAveragePool": Operator(_global_pool, measurable=True, mask=_mask_global_average, reach=_reach_of_global),
    "GlobalLpPool": Operator(_global_pool, measurable=True, mask=_global(0), reach=_reach_of_global),
    "GlobalMaxPool": Operator(_global_pool, measurable=True, mask=_global(-math.inf), reach=_reach_of_global),
    "com.microsoft.QLinearAveragePool": Operator(
        _quantised_pool, measurable=True, mask=_mask_quantised_average, reach=_reach_of_pool
    ),
    "com.microsoft.MaxpoolWithMask": Operator(measurable=True),
    "com.microsoft.NhwcMaxPool": Operator(
        _pool_with_channels_last, measurable=True, mask=_mask_with_channels_last, reach=by_first_axis
    ),
}
