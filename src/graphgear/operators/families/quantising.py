"""Turning floats into small integers, and back."""

from onnx import TensorProto

from graphgear.core.types import TensorType, Type
from graphgear.operators.call import OpCall
from graphgear.operators.record import Operator


def _quantise(call: OpCall) -> TensorType:
    dtype = call.dtype(2) if call.has(2) else call.attrs.get("output_dtype") or TensorProto.UINT8
    return call.result(call.dims(), dtype)


def _dequantise(call: OpCall) -> TensorType:
    return call.result(call.dims(), call.attrs.get("output_dtype") or call.dtype(1))


def _quantise_dynamically(call: OpCall) -> list[Type]:
    byte = TensorProto.UINT8
    return [call.result(call.dims(), byte), TensorType(TensorProto.FLOAT, ()), TensorType(byte, ())]


# Converters fuse a pair of these only into a node that is its one reader, so quantisers repeat them on purpose.
_QUANTISE = Operator(_quantise, quantises=True, may_merge=False)
_DEQUANTISE = Operator(_dequantise, quantises=True, may_merge=False)

OPERATORS = {
    **dict.fromkeys(("QuantizeLinear", "com.microsoft.QuantizeLinear"), _QUANTISE),
    **dict.fromkeys(("DequantizeLinear", "com.microsoft.DequantizeLinear"), _DEQUANTISE),
    "DynamicQuantizeLinear": Operator(_quantise_dynamically, quantises=True),
    **dict.fromkeys(("DequantizePacked", "Pack"), Operator(quantises=True)),
    "Unpack": Operator(sizing=(1,), quantises=True),
}
