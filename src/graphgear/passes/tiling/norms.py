"""Norms over a moving axis, written with reductions that tiles can add up. A norm over fixed axes is left alone."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Node, Value, element_type
from graphgear.operators.call import OpCall
from graphgear.operators.families.normalisations import DEFAULT_EPSILON
from graphgear.operators.families.reductions import softmax_axes
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.reach.rules import sizes_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.passes.tiling.reductions import FLOATS


def _moves(value: Value, axes: Sequence[int]) -> bool:
    sizes = sizes_of(value) or ()
    return element_type(value) in FLOATS and not all(isinstance(sizes[axis], int) for axis in axes)


def _image_axes(value: Value) -> list[int]:
    return list(range(2, len(sizes_of(value) or ())))


def _mean(b: Emitter, value: Value, axes: Sequence[int]) -> Value:
    return reduced(b, b.knowledge.opset, "ReduceMean", value, axes)


def _standardised(b: Emitter, node: Node, x: Value, mean: Callable[[Value], Value]) -> Value:
    """The variance takes a pass of its own, after the mean's. A sum of squares would lose it if the mean is large."""
    dtype = element_type(x)
    wide = x if dtype == TensorProto.DOUBLE else b.Cast(x, to=TensorProto.FLOAT)
    centred = b.Sub(wide, mean(wide))
    variance = mean(b.Mul(centred, centred))
    factor = b.Reciprocal(b.Sqrt(b.Add(variance, float(node.attrs.get("epsilon", DEFAULT_EPSILON)))))
    result: Value = b.Cast(b.Mul(centred, factor), to=dtype)
    return result


def _by_groups(b: Emitter, node: Node, x: Value, groups: object, scale: Value, shift: Value) -> Value | None:
    """Over the image and each group of channels. The scale and the shift are by group or by channel."""
    axes, ones = _image_axes(x), [1] * len(_image_axes(x))
    channels = (sizes_of(x) or ())[1] if _moves(x, axes) else None
    if not isinstance(channels, int) or not isinstance(groups, int) or channels % groups:
        return None
    group_of = np.arange(channels) // (channels // groups)

    def mean(value: Value) -> Value:
        means = _mean(b, value, axes)
        if groups != channels:
            by_group = _mean(b, b.Reshape(means, [0, groups, channels // groups]), [2])
            means = b.Reshape(b.Gather(by_group, group_of, axis=1), [0, channels, *ones])
        return means

    def by_channel(vector: Value) -> Value:
        spread = vector if sizes_of(vector) == (channels,) else b.Gather(vector, group_of)
        shaped: Value = b.Reshape(spread, [channels, *ones])
        return shaped

    result: Value = b.Add(b.Mul(_standardised(b, node, x, mean), by_channel(scale)), by_channel(shift))
    return result


def _group_norm(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    x, scale, shift = inputs
    result = _by_groups(walk.at(node, "tile"), node, x, node.attrs["num_groups"], scale, shift)
    return None if result is None else [result]


def _instance_norm(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    """PyTorch exports a group norm as this, between a Reshape that merges each group into one axis and its inverse."""
    (x, scale, shift), b = inputs, walk.at(node, "tile")
    if not (sizes := sizes_of(x)) or not _image_axes(x):
        return None
    merger = x.producer
    if merger is not None and merger.kind == "Reshape" and (sizes_of(merger.inputs[0]) or ())[:1] == sizes[:1]:
        result = _by_groups(b, node, merger.inputs[0], sizes[1], scale, shift)
        if result is not None:
            return b.apply(merger.op, [result, *merger.inputs[1:]], b.label)
    result = _by_groups(b, node, x, sizes[1], scale, shift)
    return None if result is None else [result]


def _reshape(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    """One that undoes another is dropped, as the axis in between may hold several tiled ones."""
    earlier = inputs[0].producer
    if earlier is None or earlier.kind != "Reshape" or sizes_of(earlier.inputs[0]) is None:
        return None
    (result,) = walk.out.apply(node.op, inputs, walk.label(node), node.outputs)
    return [earlier.inputs[0] if sizes_of(result) == sizes_of(earlier.inputs[0]) else result]


def _layer_norm(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    x, scale, shift = [*inputs, ABSENT][:3]
    axes = list(range(len(sizes_of(x) or ())))[node.attrs.get("axis", -1) :]
    if node.op.results > 1 or not _moves(x, axes):
        return None
    b = walk.at(node, "tile")
    scaled = b.Mul(_standardised(b, node, x, partial(_mean, b, axes=axes)), scale)
    return [scaled if shift is ABSENT else b.Add(scaled, shift)]


def _softmax(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    (x,), b = inputs, walk.at(node, "tile")
    opset = b.knowledge.opset
    axes = list(softmax_axes(OpCall(node.op, inputs), opset)) if sizes_of(x) else []
    if not _moves(x, axes):
        return None
    shifted = b.Sub(x, reduced(b, opset, "ReduceMax", x, axes))
    total = reduced(b, opset, "ReduceSum", b.Exp(shifted), axes)
    return [b.Div(b.Exp(shifted), total) if node.kind == "Softmax" else b.Sub(shifted, b.Log(total))]


AS_REDUCTIONS: dict[str, Handler] = {
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "Reshape": _reshape,
    "Softmax": _softmax,
}
"""For the symbolic walk."""
