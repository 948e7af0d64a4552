"""Pools."""

from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type
from graphgear.operators.call import AskKernel, OpCall
from graphgear.operators.families.windows import Window, auto_pad, pads_to_same_size, windows, without_ignored_pads
from graphgear.operators.record import Operator, Rewritten
from graphgear.sizes.arithmetic import ceil_div, floor_div, maximum, minimum, truncated_div
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size
from graphgear.sizes.ordering import is_at_most, is_less

_TOO_SMALL = "{0} is too small to pool"


def _pool(call: OpCall) -> list[Type] | None:
    image, kernel = call.dims(), call.attrs["kernel_shape"]
    if call.attrs.get("channels_last"):
        return None
    if len(image) != len(kernel) + 2:
        raise call.clash(f"cannot pool {{0}} with a window of {list(kernel)}")
    dims = (*image[:2], *(_window_count(call, *pair) for pair in zip(image[2:], windows(call.op, kernel))))
    return [call.result(dims), call.result(dims, TensorProto.INT64)]


def _window_count(call: OpCall, size: Size, window: Window) -> Size:
    """As onnxruntime counts. Where onnx would count a number differently, neither count can be declared."""
    attrs, room, stride = call.attrs, window.room(size), window.stride
    is_automatic, is_number = auto_pad(call.op) != "NOTSET", isinstance(size, int)
    if attrs.get("ceil_mode") or is_automatic or not is_at_most(0, room):
        call.holds_for_numbers = False
    if is_automatic and (window.dilation > 1 or (is_number and (attrs.get("ceil_mode") or any(attrs.get("pads", ()))))):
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


OPERATORS = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), Operator(_pool, measurable=True, rewrite=_as_onnx_counts)),
    "com.microsoft.QLinearAveragePool": Operator(_pool, measurable=True),
    **dict.fromkeys(
        ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "com.microsoft.QLinearGlobalAveragePool"),
        Operator(_global_pool, measurable=True),
    ),
    "MaxUnpool": Operator(sizing=(2,), measurable=True, distrusts_onnx=True),
    **dict.fromkeys(("com.microsoft.MaxpoolWithMask", "com.microsoft.NhwcMaxPool"), Operator(measurable=True)),
}
