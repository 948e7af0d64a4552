"""Dynamic quantising. An NPU's scales are fixed, so it rounds in floats, and only the weights stay integers."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Node, Value, element_type
from graphgear.ir.builder import Builder
from graphgear.passes.qdq.formats.operands import Rule, as_floats, has_rank, is_scaled_plainly, operands, standard

INTEGER_PRODUCTS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


def _rounded_dynamically(b: Builder, x: Value) -> Any:
    """The floats for which the results of a DynamicQuantizeLinear stand."""
    low, high = b.Min(b.ReduceMin(x, keepdims=0), 0.0), b.Max(b.ReduceMax(x, keepdims=0), 0.0)
    step = b.Div(b.Sub(high, low), 255.0)
    step = b.Where(b.Equal(step, 0.0), 1.0, step)
    first = b.Round(b.Div(low, step))
    return b.Mul(b.Min(b.Max(b.Round(b.Div(x, step)), first), b.Add(first, 255.0)), step)


def _dynamic_source(integers: Value, scale: Value, zero: Value) -> Value | None:
    node = integers.producer
    is_dynamic = node is not None and node.kind == "DynamicQuantizeLinear" and node.outputs == [integers, scale, zero]
    return node.inputs[0] if node and is_dynamic else None


def _scaled_product(b: Builder, node: Node) -> Any:
    """The Mul that makes floats of a product in integers, by the product of its operands' scales."""
    cast, factor = (_maker(node.inputs, kind) for kind in ("Cast", "Mul"))
    product = cast and _maker(cast.inputs, *INTEGER_PRODUCTS)
    if factor is None or product is None or element_type(node.output) != TensorProto.FLOAT:
        return None
    integers, w, x_zero, w_zero = operands(product, 4)
    kind = INTEGER_PRODUCTS[product.kind]
    for x_scale, w_scale in (factor.inputs, factor.inputs[::-1]):
        x = _dynamic_source(integers, x_scale, x_zero)
        if x and has_rank(w) and is_scaled_plainly(w_scale, w_zero, 1 if kind == "MatMul" else 0):
            return standard(b, product, kind, _rounded_dynamically(b, x), as_floats(b, w, w_scale, w_zero, -1))
    return None


def _maker(values: Sequence[Value], *kinds: str) -> Node | None:
    return next((value.producer for value in values if value.producer and value.producer.kind in kinds), None)


def _fused_dynamic_product(b: Builder, node: Node) -> Any:
    x: Value | None
    if node.op.name == "DynamicQuantizeMatMul":
        x, w, w_scale, w_zero, bias = operands(node, 5)
    else:
        integers, w, x_scale, w_scale, x_zero, w_zero, bias = operands(node, 7)
        x = _dynamic_source(integers, x_scale, x_zero)
    if (
        x is None
        or not has_rank(w)
        or not is_scaled_plainly(w_scale, w_zero, 1)
        or element_type(node.output) != TensorProto.FLOAT
    ):
        return None
    product = standard(b, node, "MatMul", _rounded_dynamically(b, x), as_floats(b, w, w_scale, w_zero, -1))
    return product if bias is ABSENT else b.Add(product, bias)


FUSED_PRODUCTS = ("com.microsoft.DynamicQuantizeMatMul", "com.microsoft.MatMulIntegerToFloat")
RULES: dict[str, Rule] = {"Mul": _scaled_product, **dict.fromkeys(FUSED_PRODUCTS, _fused_dynamic_product)}
