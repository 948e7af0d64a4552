"""Powers and exponentials, kept from the few numbers at which QNN's kernels go wild."""

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Node, Value
from graphgear.targets.rewrites.queries import dtype_of, is_own_work, is_quantised, shape_of
from graphgear.targets.rewrites.tensors import reshaped
from graphgear.targets.target import Rewriter

_LOWEST_EXPONENT = -87.0
"""Below it, float32 itself has no normal number for the result."""


def power_by_squares_or_root(b: Rewriter, node: Node) -> Value | None:
    """For QNN, the square of minus zero is -4, and its root is infinite. float16 rounds tiny numbers to that zero."""
    if node.kind != "Pow" or dtype_of(node.output).kind != "f" or is_quantised(node):
        return None
    base, exponent = node.inputs
    if not isinstance(exponent, Constant) or exponent.tensor.size != 1:
        return None
    if (number := exponent.numpy().item()) == 0.5:
        return reshaped(b, b.Sqrt(base), shape_of(node.output))
    if number not in (2, 4, 8):
        return None
    while number > 1:
        base, number = b.Mul(base, base), number // 2
    return reshaped(b, base, shape_of(node.output))


def exponential_with_a_floor(b: Rewriter, node: Node) -> Value | None:
    """For QNN, the exponential of -90 is minus infinity."""
    if node.kind not in ("Exp", "Softplus") or dtype_of(node.output) not in (np.float16, np.float32):
        return None
    if is_own_work(b, node) or is_quantised(node):
        return None
    return b.apply(node.op, [b.Max(node.inputs[0], _LOWEST_EXPONENT)], b.label)[0]


def exponent_as_float(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a float's power to the CPU if the exponent is an integer."""
    if node.kind != "Pow" or dtype_of(node.output) != np.float32 or dtype_of(node.inputs[1]).kind == "f":
        return None
    power: Value = b.Pow(node.inputs[0], b.Cast(node.inputs[1], to=TensorProto.FLOAT))
    return power
