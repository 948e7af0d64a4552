"""Convolutions."""

from collections.abc import Sequence

from onnx import TensorProto

from graphgear.core.types import TensorType
from graphgear.operators.call import AskKernel, OpCall
from graphgear.operators.families.windows import Window, auto_pad, pads_to_same_size, windows
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, minimum
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size
from graphgear.sizes.ordering import is_at_most, is_less


def conv_windows(call: OpCall, weight_slot: int = 1) -> Sequence[Window]:
    return windows(call.op, call.attrs.get("kernel_shape") or call.dims(weight_slot)[2:])


def _conv(*, weight_slot: int = 1, dtype: int = 0, dtype_slot: int = 0) -> Operator:
    message = f"cannot convolve {{0}} with the weights {{{weight_slot}}}"

    def infer(call: OpCall) -> TensorType | None:
        image, weight = call.dims(), call.dims(weight_slot)
        if call.attrs.get("channels_last"):
            return None
        if len(image) != len(weight):
            raise call.clash(message)
        call.require(equal(image[1], weight[1] * call.attrs.get("group", 1)), otherwise=message)
        sizes = _window_counts(call, image[2:], conv_windows(call, weight_slot))
        return call.result([image[0], weight[0], *sizes], dtype or call.dtype(dtype_slot))

    return Operator(infer, measurable=True)


def _window_counts(call: OpCall, sizes: Sequence[Size], slides: Sequence[Window]) -> list[Size]:
    padding = auto_pad(call.op)
    # onnx applies explicit pads in spite of auto_pad.
    if padding != "NOTSET" and (max(call.attrs.get("dilations", (1,))) > 1 or any(call.attrs.get("pads", ()))):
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
    if "output_shape" in call.attrs or (is_automatic and call.types[0].shape) or len(image) != len(weight):
        raise AskKernel
    call.holds_for_numbers = not is_automatic
    call.require(equal(image[1], weight[0]), otherwise="cannot convolve {0} with the weights {1}")
    extras = call.attrs.get("output_padding") or (0,) * (len(image) - 2)
    sizes = []
    for size, window, extra in zip(image[2:], conv_windows(call), extras, strict=True):
        full = window.stride * (size - 1) + extra + window.reach - window.before - window.after
        sizes.append(minimum(full, size * window.stride) if pads_to_same_size(call.op) else full)
        for condition in (at_most(1, size), at_most(1, sizes[-1])):
            if condition.never_holds:
                raise AskKernel
            call.require(condition, otherwise="{0} is too small for its pads")
    return call.result([image[0], weight[1] * call.attrs.get("group", 1), *sizes])


OPERATORS = {
    **dict.fromkeys(("Conv", "com.microsoft.FusedConv"), _conv()),
    "ConvInteger": _conv(dtype=TensorProto.INT32),
    **dict.fromkeys(("QLinearConv", "com.microsoft.QLinearConv"), _conv(weight_slot=3, dtype_slot=7)),
    "ConvTranspose": Operator(_conv_transpose, measurable=True),
    "com.microsoft.ConvTransposeWithDynamicPads": Operator(sizing=(2,), measurable=True),
    **dict.fromkeys(
        ("com.microsoft.CausalConvWithState", "com.microsoft.WordConvEmbedding"), Operator(measurable=True)
    ),
}
