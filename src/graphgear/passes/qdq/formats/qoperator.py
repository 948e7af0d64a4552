"""The QOperator format, whose operators take integers with their scales and zero points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS
from graphgear.core.types import dims_of
from graphgear.ir.builder import Builder
from graphgear.passes.qdq.formats.operands import (
    Rule,
    as_floats,
    as_integers,
    has_rank,
    is_scaled_plainly,
    operands,
    standard,
)
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE, Grid, grid_of, moved_slots


def _convolution(b: Builder, node: Node) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = operands(node, 9)
    if not has_rank(x) or not is_scaled_plainly(w_scale, w_zero, 1):
        return None
    inputs = [as_floats(b, x, x_scale, x_zero), as_floats(b, w, w_scale, w_zero, 0)]
    if bias is not ABSENT:
        inputs.append(as_floats(b, bias, b.Mul(x_scale, w_scale), ABSENT, 0))
    return as_integers(b, node, standard(b, node, "Conv", *inputs), scale, zero)


def _product(b: Builder, node: Node) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.inputs
    if not (has_rank(w) and is_scaled_plainly(x_scale, x_zero, 0) and is_scaled_plainly(w_scale, w_zero, 1)):
        return None
    product = standard(b, node, "MatMul", as_floats(b, x, x_scale, x_zero), as_floats(b, w, w_scale, w_zero, -1))
    return as_integers(b, node, product, scale, zero)


def _gemm(b: Builder, node: Node) -> Any:
    """Its bias is added to the integer sums, before `alpha`."""
    x, x_scale, x_zero, w, w_scale, w_zero, bias, scale, zero = operands(node, 9)
    if not is_scaled_plainly(w_scale, w_zero, 1) or not (bias is ABSENT or has_rank(bias)):
        return None
    inputs = [as_floats(b, x, x_scale, x_zero), as_floats(b, w, w_scale, w_zero, 0 if node.attrs.get("transB") else 1)]
    if bias is not ABSENT:
        bias_scale = b.Mul(b.Mul(x_scale, w_scale), node.attrs.get("alpha", 1.0))
        inputs.append(as_floats(b, b.Expand(bias, b.Shape(w_scale)), bias_scale, ABSENT, -1))
    product = standard(b, node, "Gemm", *inputs)
    return product if scale is ABSENT else as_integers(b, node, product, scale, zero)


def _on_floats(arity: int) -> Rule:
    """Each operand is followed by its scale and its zero point, and the result's come last."""

    def rule(b: Builder, node: Node) -> Any:
        *given, scale, zero = operands(node, 3 * arity + 2)
        # The kernel counts all of a window that hangs over the pads.
        if not has_rank(given[0]) or (node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad")):
            return None
        result = standard(b, node, node.op.name.removeprefix("QLinear"), *_each_as_floats(b, given))
        return as_integers(b, node, result, scale, zero)

    return rule


def _each_as_floats(b: Builder, triples: Sequence[Value]) -> list[Value]:
    return [as_floats(b, *three) for three in zip(triples[::3], triples[1::3], triples[2::3])]


def _concat(b: Builder, node: Node) -> Any:
    scale, zero, *given = node.inputs
    return as_integers(b, node, standard(b, node, "Concat", *_each_as_floats(b, given)), scale, zero)


def _where(b: Builder, node: Node) -> Any:
    condition, *given, scale, zero = node.inputs
    return as_integers(b, node, standard(b, node, "Where", condition, *_each_as_floats(b, given)), scale, zero)


def _softmax(b: Builder, node: Node) -> Any:
    x, x_scale, x_zero, scale, zero = operands(node, 5)
    scores, axis = as_floats(b, x, x_scale, x_zero), node.attrs.get("axis", -1)
    if node.attrs["opset"] >= FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS or axis in (-1, len(dims_of(x.type) or ()) - 1):
        return as_integers(b, node, b.Softmax(scores, axis=axis), scale, zero)
    return as_integers(b, node, b.Reshape(b.Softmax(b.Flatten(scores, axis=axis)), b.Shape(x)), scale, zero)


def _in_the_default_domain(b: Builder, node: Node) -> Value:
    return b.apply(Op(node.op.name, node.attrs), node.inputs, node.label)[0]


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
CONTRIBUTED_PAIR = (f"com.microsoft.{QUANTISE}", f"com.microsoft.{DEQUANTISE}")
RULES: dict[str, Rule] = {
    **dict.fromkeys(("QLinearConv", "com.microsoft.QLinearConv"), _convolution),
    "QLinearMatMul": _product,
    "com.microsoft.QGemm": _gemm,
    **{f"com.microsoft.QLinear{kind}": _on_floats(1) for kind in _UNARY},
    **{f"com.microsoft.QLinear{kind}": _on_floats(2) for kind in ("Add", "Mul")},
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    **dict.fromkeys(CONTRIBUTED_PAIR, _in_the_default_domain),
}


def moved_as_floats(b: Builder, node: Node, grids: dict[Value, Grid]) -> Value | None:
    """The format moves and pools the integers themselves. To a toolchain, they then have no scale.

    `grids` holds those of the results that were replaced so far.
    """
    picks = node.kind == "MaxPool" or (node.kind == "Resize" and node.attrs.get("mode", "nearest") == "nearest")
    slots = [0] if picks else moved_slots(node)
    found = {grids.get(node.inputs[slot]) or grid_of(node.inputs[slot].producer, QUANTISE) for slot in slots}
    if len(found) != 1 or (grid := found.pop()) is None or len(node.outputs) != 1:
        return None
    inputs = list(node.inputs)
    if node.kind == "Pad":
        filler = operands(node, 3)[2]
        if filler.graph is not None:
            return None
        number = filler.numpy().item() if isinstance(filler, Constant) else 0
        inputs[2:3] = [b.value(np.float32((number - grid.zero) * grid.scale))]
    inputs = [grid.dequantised(b, value) if slot in slots else value for slot, value in enumerate(inputs)]
    grids[node.output] = grid
    return grid.quantised(b, b.apply(node.op, inputs, node.label)[0])
