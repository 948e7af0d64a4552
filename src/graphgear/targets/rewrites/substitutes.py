"""Common operators in place of a rare one, or of a rare attribute."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_EQUAL_FLOATS
from graphgear.core.types import dtype_code, known_elements
from graphgear.operators.call import replaced
from graphgear.operators.signatures import Signatures
from graphgear.passes.node_rewrites import Rewrite
from graphgear.targets.rewrites.patterns import replacing
from graphgear.targets.rewrites.queries import dtype_of, integers, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, operands, part, plus, reshaped, toolkit
from graphgear.targets.target import Rewriter

_COMPARABLE_FLOATS = (np.float16, np.float32, np.float64)
_SELECTABLE = (np.float16, np.float32, np.int32, np.int64)
"""The types for which every runtime has a Where."""
_FIRST_OPSET_WITH_OPTIONAL_GEMM_BIAS = 11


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


def rare_reduction_as_sum(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves these to the CPU."""
    if node.kind not in ("ReduceL1", "ReduceLogSum", "ReduceSumSquare") or has_empty_operand(node):
        return None
    x, axes = node.inputs[0], integers(node, "axes", 1)
    if axes is None or not shape_of(x) or node.attrs.get("noop_with_empty_axes"):
        return None
    terms = b.Abs(x) if node.kind == "ReduceL1" else b.Mul(x, x) if node.kind == "ReduceSumSquare" else x
    total = reshaped(b, toolkit(b).reduce("ReduceSum", terms, axes or range(len(shape_of(x)))), shape_of(node.output))
    return b.Log(total) if node.kind == "ReduceLogSum" else total


def scaled_gemm_in_steps(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves a Gemm to the CPU unless its `alpha` and `beta` are 1."""
    alpha, beta = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
    if node.kind != "Gemm" or alpha == beta == 1 or dtype_of(node.output).kind != "f":
        return None
    if b.knowledge.opset < _FIRST_OPSET_WITH_OPTIONAL_GEMM_BIAS:
        return None
    left, right, bias = operands(node, 3)
    product = b.apply(node.op.with_attrs(alpha=None, beta=None), [left, right], b.label)[0]
    return plus(b, b.Mul(product, alpha), ABSENT if bias is ABSENT or not beta else b.Mul(bias, beta))


def reshaped_square_product_in_halves(b: Rewriter, node: Node) -> Value | None:
    """QNN cancels a Reshape against one that undoes it, even across a product, and then refuses what is left."""
    if node.kind != "MatMul" or (reshape := node.inputs[0].producer) is None or reshape.kind != "Reshape":
        return None
    (rows, weight), before = node.inputs, shape_of(reshape.inputs[0])
    if len(shape_of(weight)) != 2 or before[-1:] == shape_of(rows)[-1:] or (width := shape_of(weight)[1]) < 2:
        return None
    biased = [user.output for user in node.output.users if user.kind == "Add"]
    readers = [user for value in (node.output, *biased) for user in value.users]
    if not any(user.kind == "Reshape" and user.output.type == reshape.inputs[0].type for user in readers):
        return None
    halves = part(b, weight, 1, 0, width // 2), part(b, weight, 1, width // 2, width)
    joined: Value = b.Concat(*(b.MatMul(rows, half) for half in halves), axis=-1)
    return joined


def one_hot_as_comparison(b: Rewriter, node: Node) -> Value | None:
    """QNN misreads a OneHot's negative indices, and leaves one of integers to the CPU."""
    if node.kind != "OneHot" or has_empty_operand(node) or dtype_of(node.output) not in _SELECTABLE:
        return None
    (indices, _, values), shape = node.inputs, shape_of(node.output)
    axis = node.attrs.get("axis", -1) % len(shape)
    wanted = reshaped(b, b.Cast(indices, to=TensorProto.INT64), replaced(shape, axis, 1))
    wanted = b.Where(b.Less(wanted, 0), b.Add(wanted, shape[axis]), wanted)
    is_hot = b.Equal(wanted, toolkit(b).along(b.constant(np.arange(shape[axis])), axis, len(shape)))
    marked: Value = b.Where(is_hot, b.Gather(values, b.constant(1)), b.Gather(values, b.constant(0)))
    return marked


def triangle_as_selection(b: Rewriter, node: Node) -> Value | None:
    """QNN leaves Trilu to the CPU."""
    if node.kind != "Trilu" or has_empty_operand(node) or (diagonal := integers(node, "", 1)) is None:
        return None
    x, (offset,) = node.inputs[0], diagonal or (0,)
    rows, columns = (np.arange(size, dtype=np.int64) for size in shape_of(x)[-2:])
    edge = b.constant(rows[:, None] + np.clip(offset, -len(rows), len(columns)))
    is_kept = b.op("LessOrEqual" if node.attrs.get("upper", 1) else "GreaterOrEqual", edge, b.constant(columns))
    if dtype_of(x) == np.bool_:
        both: Value = b.And(is_kept, x)
        return both
    return b.Where(is_kept, x, 0) if dtype_of(x) in _SELECTABLE else None


def defaults_written_out(*kinds: str) -> Rewrite:
    """For a toolchain that fails on these operators, or guesses, if an attribute is left out."""

    def default_written_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
        if node.kind not in kinds:
            return None
        defaults = Signatures(b.knowledge.opsets).defaults(node.op)
        missing = {name: value for name, value in defaults.items() if name not in node.attrs}
        return b.apply(node.op.with_attrs(**missing), list(node.inputs), b.label) if missing else None

    return default_written_out


def sum_as_additions(b: Rewriter, node: Node) -> Value | None:
    """ONNX defines Gelu with a Sum. RKNN knows it again only by an Add, and otherwise leaves its Erf to the CPU."""
    if node.kind != "Sum":
        return None
    total: Value = reduce(b.Add, sorted(node.inputs, key=lambda value: isinstance(value, Constant)))
    return total


def zero_written_out(b: Rewriter, node: Node) -> Value | None:
    """RKNN fails on a ConstantOfShape that states no value. ONNX gives that default only in words."""
    if node.kind != "ConstantOfShape" or "value" in node.attrs:
        return None
    return b.apply(node.op.with_attrs(value=np.zeros(1, np.float32)), list(node.inputs), b.label)[0]
