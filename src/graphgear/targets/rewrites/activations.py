"""Other spellings of activations."""

import math

from graphgear.core.graph import Constant, Node, Value
from graphgear.targets.rewrites.patterns import replacing
from graphgear.targets.rewrites.queries import shape_of
from graphgear.targets.target import Rewriter


def swish_slope_as_divisor(b: Rewriter, node: Node) -> Value | None:
    """nncase drops the slope from `x * Sigmoid(slope * x)`, which is CLIP's GELU."""
    scaling = node.inputs[0].producer if node.kind == "Sigmoid" else None
    if scaling is None or scaling.kind != "Mul":
        return None
    for x, slope in (scaling.inputs, scaling.inputs[::-1]):
        if isinstance(slope, Constant) and math.prod(shape_of(slope)) == 1 and _gates(node, x) and slope.numpy():
            gate: Value = b.Sigmoid(b.Div(x, b.Div(1, slope)))
            return gate
    return None


def hard_gate_as_clip(b: Rewriter, node: Node) -> Value | None:
    """nncase takes `x * HardSigmoid(x)` for a HardSwish, whatever its slope and offset are."""
    if node.kind != "HardSigmoid" or not _gates(node, node.inputs[0]):
        return None
    slope, offset = node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)
    if math.isclose(slope, 1 / 6, rel_tol=1e-6) and offset == 0.5:
        return None
    gate: Value = b.Min(b.Max(b.Add(b.Mul(node.inputs[0], slope), offset), 0), 1)
    return gate


def _gates(node: Node, x: Value) -> bool:
    return any(user.kind == "Mul" and x in user.inputs for user in node.output.users)


@replacing(lambda b, x: b.Softplus(x))
def softplus_without_overflow(b: Rewriter, x: Value) -> Value:
    """nncase takes the exponential of x itself, which is infinite from 89 on."""
    soft: Value = b.Add(b.Relu(x), b.Log(b.Add(b.Exp(b.Neg(b.Abs(x))), 1)))
    return soft
