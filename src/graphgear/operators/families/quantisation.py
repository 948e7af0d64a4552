"""Turning floats into small integers, and back."""

from onnx import TensorProto

from graphgear.core.types import TensorType, Type
from graphgear.operators.call import OpCall, Sizes, axis_in, replaced
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, apart_from, everything, pointwise, same_axes, same_place
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import ceil_div
from graphgear.sizes.conditions import equal


def _scale_sizes(call: OpCall, slot: int) -> tuple[int, Sizes] | None:
    """The axis that a scale or a zero point follows, and the sizes that it must have. None for a single number."""
    sizes, block = call.dims(), call.attrs.get("block_size")
    if not call.has(slot) or call.dims(slot) in ((), (1,)):
        return None
    axis = axis_in(call.attrs.get("axis", 1), len(sizes))
    return axis, replaced(sizes, axis, ceil_div(sizes[axis], block)) if block else (sizes[axis],)


def _require_fitting_scales(call: OpCall) -> None:
    for slot in (1, 2) if call.may_assume else ():
        if (found := _scale_sizes(call, slot)) is not None:
            for pair in zip(call.dims(slot), found[1]):
                call.assume(equal(*pair), otherwise="the scale {1} does not fit {0}")


def _quantise(call: OpCall) -> TensorType:
    _require_fitting_scales(call)
    dtype = call.dtype(2) if call.has(2) else call.attrs.get("output_dtype") or TensorProto.UINT8
    return call.result(call.dims(), dtype)


def _dequantise(call: OpCall) -> TensorType:
    _require_fitting_scales(call)
    return call.result(call.dims(), call.attrs.get("output_dtype") or call.dtype(1))


def _quantise_dynamically(call: OpCall) -> list[Type]:
    byte = TensorProto.UINT8
    return [call.result(call.dims(), byte), TensorType(TensorProto.FLOAT, ()), TensorType(byte, ())]


def _mask_scaled(call: MaskCall, m: Masks) -> Masked:
    """A scale and a zero point are single numbers, or follow one axis of the operand, or all of them in blocks."""
    operands = {}
    for slot in call.slots[1:]:
        if (found := _scale_sizes(call, slot)) is not None:
            operands[slot] = m.fitted(call.buffer(slot), found[1])
    return call.native(operands)


def _mask_dynamic(call: MaskCall, m: Masks) -> Masked:
    """Its range always includes 0."""
    return call.native({0: m.fill(call.buffer(), call.buffer().axes, 0)})


def _reach_of_scaled(call: ReachCall) -> Reaches:
    if (found := _scale_sizes(call, 1)) is None:
        return same_axes(call, call.result_axes)
    axis = found[0]
    if call.attrs.get("block_size"):
        return apart_from([axis], pointwise(call))
    return same_axes(call, call.result_axes) | {axis: same_place(call, {0: axis, 1: 0, 2: 0})}


# Converters fuse a pair of these only into a node that is its one reader, so quantisers repeat them on purpose.
_QUANTISE = Operator(_quantise, quantises=True, may_merge=False, mask=_mask_scaled, reach=_reach_of_scaled)
_DEQUANTISE = Operator(_dequantise, quantises=True, may_merge=False, mask=_mask_scaled, reach=_reach_of_scaled)

OPERATORS = {
    **dict.fromkeys(("QuantizeLinear", "com.microsoft.QuantizeLinear"), _QUANTISE),
    **dict.fromkeys(("DequantizeLinear", "com.microsoft.DequantizeLinear"), _DEQUANTISE),
    "DynamicQuantizeLinear": Operator(_quantise_dynamically, quantises=True, mask=_mask_dynamic, reach=everything),
    **dict.fromkeys(("DequantizePacked", "Pack"), Operator(quantises=True)),
    "Unpack": Operator(sizing=(1,), quantises=True),
}
