"""Forms in which small numbers and large angles survive float16. Every target has these, after its own rewrites."""

import math

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.opsets import FIRST_OPSET_WITH_EQUAL_FLOATS
from graphgear.passes.qdq.grids import is_group
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import reshaped
from graphgear.targets.target import Rewriter

_SMALLEST_HALF = float(np.finfo(np.float16).smallest_subnormal)
_SMALLEST_NORMAL_HALF = float(np.finfo(np.float16).smallest_normal)


def outer_product_as_mul(b: Rewriter, node: Node) -> Value | None:
    """A MatMul that adds nothing up is light work. So the host can make rotary angles, which are written that way."""
    if node.kind != "MatMul" or dtype_of(node.output).kind != "f":
        return None
    left, right = node.inputs
    if shape_of(left)[-1] != 1 or is_group(node):
        return None
    return reshaped(b, b.Mul(left, right), shape_of(node.output))


def epsilon_restored(b: Rewriter, node: Node) -> Value | None:
    """An epsilon below float16's range is zero there, and then guards no division, root or logarithm.

    So a zero is answered apart. In float32 there is none, and nothing changes.
    """
    if node.kind not in ("Div", "Log", "Reciprocal", "Sqrt") or b.knowledge.opset < FIRST_OPSET_WITH_EQUAL_FLOATS:
        return None
    guarded = node.inputs[-1]
    if not 0 < (epsilon := _epsilon_in(guarded)) < _SMALLEST_HALF:
        return None
    is_lost = b.Equal(guarded, 0.0)
    if node.kind == "Log":
        restored: Value = b.Where(is_lost, math.log(epsilon), b.Log(b.Where(is_lost, 1.0, guarded)))
    elif node.kind == "Sqrt":
        restored = b.Where(is_lost, max(math.sqrt(epsilon), _SMALLEST_HALF), b.Sqrt(b.Where(is_lost, 1.0, guarded)))
    else:
        restored = b.op(node.kind, *node.inputs[:-1], b.Where(is_lost, _SMALLEST_NORMAL_HALF, guarded))
    return restored


def tiny_factor_in_two_steps(b: Rewriter, node: Node) -> Value | None:
    """A factor below float16's range would lose its digits. One step is a power of two, which rounds nothing."""
    if node.kind != "Mul":
        return None
    for x, factor in (node.inputs, node.inputs[::-1]):
        if _SMALLEST_NORMAL_HALF**2 <= abs(number := _number(factor)) < _SMALLEST_NORMAL_HALF:
            product = b.Mul(b.Mul(x, number / _SMALLEST_NORMAL_HALF), _SMALLEST_NORMAL_HALF)
            return reshaped(b, product, shape_of(node.output))
    return None


def _epsilon_in(value: Value) -> float:
    """The constant that was added to give a value, or that is its floor. 0 if there is none."""
    if (node := value.producer) is None:
        return 0
    if node.kind == "Clip":
        return _number([*node.inputs, ABSENT][1])
    return max(map(_number, node.inputs)) if node.kind in ("Add", "Max") else 0


def _number(value: Value) -> float:
    """0 unless it is a constant of one float32."""
    is_number = isinstance(value, Constant) and dtype_of(value) == np.float32 and math.prod(shape_of(value)) == 1
    return float(value.numpy().item()) if isinstance(value, Constant) and is_number else 0


DIGITS_KEPT = (epsilon_restored, outer_product_as_mul, tiny_factor_in_two_steps)
