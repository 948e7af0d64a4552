"""Common operators in place of a rare one, or of a rare attribute."""

from functools import reduce

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_EQUAL_FLOATS
from graphgear.core.types import dtype_code, known_elements
from graphgear.targets.rewrites.patterns import replacing
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.target import Rewriter

_COMPARABLE_FLOATS = (np.float16, np.float32, np.float64)


def reshape_with_plain_sizes(b: Rewriter, node: Node) -> Value | None:
    """A Reshape states every size, with no -1, no 0 for a copy, and no `allowzero`."""
    if node.kind != "Reshape" or 0 in shape_of(node.output):
        return None
    if not node.attrs.get("allowzero") and known_elements(node.inputs[1].type) == shape_of(node.output):
        return None
    reshaped: Value = b.Reshape(node.inputs[0], b.constant(shape_of(node.output)))
    return reshaped


@replacing(lambda b, x: b.IsNaN(x))
def nan_test_as_comparison(b: Rewriter, x: Value) -> Value | None:
    """Only a NaN is not equal to itself."""
    if b.knowledge.opset < FIRST_OPSET_WITH_EQUAL_FLOATS or dtype_of(x) not in _COMPARABLE_FLOATS:
        return None
    differs: Value = b.Not(b.Equal(x, x))
    return differs


@replacing(lambda b, x: b.Reciprocal(x))
def reciprocal_as_division(b: Rewriter, x: Value) -> Value:
    quotient: Value = b.Div(1, x)
    return quotient


def noise_without_an_operand(b: Rewriter, node: Node) -> Value | None:
    """Noise that waits for no tensor can be drawn before the accelerator starts, and so does not cut its work."""
    if node.kind not in ("RandomNormalLike", "RandomUniformLike") or not shape_of(node.output):
        return None
    attrs = {**node.attrs, "shape": shape_of(node.output), "dtype": dtype_code(dtype_of(node.output))}
    op, type_ = Op(node.kind.removesuffix("Like"), attrs), node.output.type
    assert type_ is not None
    return b.append(op, [], b.label, (), [type_])[0]


def extremes_in_pairs(b: Rewriter, node: Node) -> Value | None:
    """nncase reads only the first two operands of a Max or a Min."""
    if node.kind not in ("Max", "Min") or len(node.inputs) <= 2:
        return None
    return reduce(lambda left, right: b.op(node.kind, left, right), node.inputs)
