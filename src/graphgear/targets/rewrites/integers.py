"""Arithmetic and casts of integers, in the forms that toolchains get right."""

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.opsets import (
    FIRST_OPSET_WITH_EXPAND,
    FIRST_OPSET_WITH_INTEGER_EXTREMES,
    FIRST_OPSET_WITH_WHERE,
)
from graphgear.targets.rewrites.queries import dtype_of, is_own_work, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, operands, reshaped, toolkit
from graphgear.targets.target import Rewriter

_WIDE_INTEGERS = (np.int32, np.int64)
_MAX_TERMS = 1 << 22


def integer_product_broadcast_once(b: Rewriter, node: Node) -> Value | None:
    """Of a column and a row, as a mask is multiplied by itself, one is expanded first. QNN may give noise otherwise."""
    if not _is_of_integers(node, "Mul") or b.knowledge.opset < FIRST_OPSET_WITH_EXPAND or has_empty_operand(node):
        return None
    full = shape_of(node.output)
    if any(np.prod(shape_of(value)) == np.prod(full) for value in node.inputs):
        return None
    first, second = sorted(node.inputs, key=b.is_data, reverse=True)
    product: Value = b.Mul(b.Expand(first, list(full)), second)
    return product


def integer_matrix_product_as_sum(b: Rewriter, node: Node) -> Value | None:
    """nncase and RKNN multiply only matrices of floats, which would lose digits. All the terms must fit in memory."""
    if not _is_of_integers(node, "MatMul") or has_empty_operand(node):
        return None
    left, right = node.inputs
    if np.prod(shape_of(node.output)) * shape_of(left)[-1] > _MAX_TERMS:
        return None
    if len(shape_of(right)) == 1:
        right = b.along("Unsqueeze", right, 1)
    if len(shape_of(right)) > 2:
        right = b.along("Unsqueeze", right, len(shape_of(right)) - 2)
    terms = b.Mul(b.along("Unsqueeze", left, len(shape_of(left))), right)
    return reshaped(b, toolkit(b).reduce("ReduceSum", terms, [len(shape_of(terms)) - 2]), shape_of(node.output))


def remainder_by_division(b: Rewriter, node: Node) -> Value | None:
    """QNN's Mod of integers is wrong, and its Div is right."""
    if not _is_of_integers(node, "Mod"):
        return None
    dividend, divisor = node.inputs
    truncated: Value = b.Sub(dividend, b.Mul(b.Div(dividend, divisor), divisor))
    if node.attrs.get("fmod"):
        return truncated
    is_opposed = b.Less(b.Where(b.Less(divisor, 0), b.Sub(0, truncated), truncated), 0)
    floored: Value = b.Where(is_opposed, b.Add(truncated, divisor), truncated)
    return floored


def integer_clip_as_extremes(b: Rewriter, node: Node) -> Value | None:
    """QNN compiles a Clip of integers, and may then fail to run it."""
    if not _is_of_integers(node, "Clip") or b.knowledge.opset < FIRST_OPSET_WITH_INTEGER_EXTREMES:
        return None
    value, low, high = operands(node, 3)
    value = value if low is ABSENT else b.Max(value, low)
    return value if high is ABSENT else b.Min(value, high)


def integer_pad_in_64_bits(b: Rewriter, node: Node) -> Value | None:
    """RKNN widens the filler of a Pad of int32 and not its data, and then refuses the mixture."""
    if node.kind != "Pad" or dtype_of(node.output) != np.int32 or operands(node, 3)[2] is ABSENT:
        return None
    data, amounts, filler, *axes = node.inputs
    data, filler = (b.Cast(each, to=TensorProto.INT64) for each in (data, filler))
    padded: Value = b.Cast(b.apply(node.op, [data, amounts, filler, *axes], b.label)[0], to=TensorProto.INT32)
    return padded


def integer_negation_as_difference(b: Rewriter, node: Node) -> Value | None:
    return b.Sub(0, node.inputs[0]) if _is_of_integers(node, "Neg") else None


def truth_as_comparison(b: Rewriter, node: Node) -> Value | None:
    """QNN casts a negative integer to false."""
    if not _is_of_integers(node, "Cast") or node.attrs["to"] != TensorProto.BOOL:
        return None
    is_true: Value = b.Not(b.Equal(node.inputs[0], 0))
    return is_true


def truncation_before_cast(b: Rewriter, node: Node) -> Value | None:
    """QNN casts a float to the nearest integer, where ONNX drops the fraction."""
    if node.kind != "Cast" or dtype_of(node.output).kind not in "iu" or b.knowledge.opset < FIRST_OPSET_WITH_WHERE:
        return None
    (number,) = node.inputs
    is_whole = number.producer is not None and number.producer.kind in ("Ceil", "Floor", "Round")
    if dtype_of(number) not in (np.float16, np.float32) or is_whole or is_own_work(b, node):
        return None
    truncated = b.Where(b.Less(number, 0), b.Ceil(number), b.Floor(number))
    return b.apply(node.op, [truncated], b.label)[0]


def _is_of_integers(node: Node, kind: str) -> bool:
    return node.kind == kind and dtype_of(node.inputs[0]) in _WIDE_INTEGERS
