"""The reductions that can be added up tile by tile, and the norms that can be written with them."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Node, Value, element_type
from graphgear.operators.call import AskKernel, AskOnnx, OpCall
from graphgear.operators.families.reductions import reduced_axes, softmax_axes
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.reach.rules import sizes_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.walk import Handler, Walk

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_DEFAULT_EPSILON = 1e-5


class Reduction(NamedTuple):
    joins: str
    """The operator that joins two parts."""
    of_element: str = ""
    of_total: str = ""
    """What is applied before and after, if anything."""


REDUCTIONS = {
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), Reduction("Add", of_total="Mean")),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), Reduction("Max")),
    "ReduceMin": Reduction("Min"),
    "ReduceSum": Reduction("Add"),
    "ReduceL1": Reduction("Add", "Abs"),
    "ReduceL2": Reduction("Add", "Square", "Sqrt"),
    "ReduceSumSquare": Reduction("Add", "Square"),
    "ReduceLogSum": Reduction("Add", of_total="Log"),
}


def reduced_by(node: Node, opset: int) -> list[int]:
    """The axes of a node's first operand over which it is such a reduction."""
    sizes = sizes_of(node.inputs[0]) if node.kind in REDUCTIONS else None
    if sizes is None or element_type(node.inputs[0]) not in _FLOATS:
        return []
    if node.kind.startswith("Global"):
        return list(range(2, len(sizes)))
    try:
        return reduced_axes(OpCall(node.op, node.inputs, may_assume=True, opset=opset))
    except (AskKernel, AskOnnx):
        return []


def _moves(value: Value, axes: Sequence[int]) -> bool:
    sizes = sizes_of(value) or ()
    return element_type(value) in _FLOATS and not all(isinstance(sizes[axis], int) for axis in axes)


def _standardised(b: Emitter, node: Node, x: Value, axes: Sequence[int]) -> Value:
    """The variance takes a pass of its own, after the mean's. A sum of squares would lose it if the mean is large."""
    dtype, opset = element_type(x), b.knowledge.opset
    wide = x if dtype == TensorProto.DOUBLE else b.Cast(x, to=TensorProto.FLOAT)
    centred = b.Sub(wide, reduced(b, opset, "ReduceMean", wide, axes))
    variance = reduced(b, opset, "ReduceMean", b.Mul(centred, centred), axes)
    factor = b.Reciprocal(b.Sqrt(b.Add(variance, float(node.attrs.get("epsilon", _DEFAULT_EPSILON)))))
    result: Value = b.Cast(b.Mul(centred, factor), to=dtype)
    return result


def _instance_norm(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    x, scale, shift = inputs
    axes = list(range(2, len(sizes_of(x) or ())))
    if not _moves(x, axes):
        return None
    b, by_channel = walk.at(node, "tile"), [-1, *[1] * len(axes)]
    return [b.Add(b.Mul(_standardised(b, node, x, axes), b.Reshape(scale, by_channel)), b.Reshape(shift, by_channel))]


def _layer_norm(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    x, scale, shift = [*inputs, ABSENT][:3]
    axes = list(range(len(sizes_of(x) or ())))[node.attrs.get("axis", -1) :]
    if node.op.results > 1 or not _moves(x, axes):
        return None
    b = walk.at(node, "tile")
    scaled = b.Mul(_standardised(b, node, x, axes), scale)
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
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
}
"""For the symbolic walk. Each leaves a node alone whose axes have fixed sizes."""
