"""Normalisations."""

from onnx import TensorProto

from graphgear.core.types import TensorType, Type
from graphgear.operators.call import AskKernel, OpCall, axis_in, like_first
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import equal
from graphgear.sizes.ordering import differ


def _by_channel(call: OpCall) -> TensorType:
    image, scale = call.dims(), call.dims(1)
    if len(image) > 1 and len(scale) == 1:
        call.require(equal(image[1], scale[0]), otherwise="cannot normalise {0} with the channels of {1}")
    return like_first(call)


def _by_layer(call: OpCall) -> list[Type]:
    dims, scale = call.dims(), call.dims(1)
    pairs = list(zip(dims[::-1], scale[::-1]))
    if len(scale) > len(dims) or any(differ(theirs, 1) and differ(ours, theirs) for ours, theirs in pairs):
        raise AskKernel
    for ours, theirs in pairs:
        call.require(equal(ours, theirs), equal(theirs, 1), otherwise="cannot normalise {0} with the scale {1}")
    axis = axis_in(call.attrs.get("axis", -1), len(dims))
    statistic = call.result(dims[:axis] + (1,) * (len(dims) - axis), call.attrs.get("stash_type", TensorProto.FLOAT))
    if call.op.kind == "LayerNormalization":
        return [like_first(call), statistic, statistic]
    return [call.result(dims, call.dtype(1))]


def _with_skip(call: OpCall) -> list[Type]:
    statistic = call.result([*call.dims()[:-1], 1], TensorProto.FLOAT)
    return [like_first(call), statistic, statistic, like_first(call)]


def _embedded(call: OpCall) -> list[Type]:
    tokens = call.dims()
    hidden = call.result([*tokens, call.dims(2)[1]], call.dtype(2))
    return [hidden, call.result(tokens[:1], TensorProto.INT32), hidden]


OPERATORS = {
    "BatchNormalization": Operator(_by_channel, measurable=True),
    "InstanceNormalization": Operator(_by_channel),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), Operator(_by_layer, measurable=True)
    ),
    **dict.fromkeys(
        ("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"), Operator(_with_skip)
    ),
    "com.microsoft.EmbedLayerNormalization": Operator(_embedded),
    "com.microsoft.QEmbedLayerNormalization": Operator(measurable=True),
    **dict.fromkeys(
        ("GroupNormalization", "ImageScaler", "LpNormalization", "LRN", "MeanVarianceNormalization"),
        Operator(like_first),
    ),
    **dict.fromkeys(
        ("com.microsoft.BranchwiseRMSNorm", "com.microsoft.GatedRMSNorm", "com.microsoft.GroupNorm"),
        Operator(like_first),
    ),
}
