"""Quantised weights in the forms that a toolchain takes."""

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value, element_type
from graphgear.passes.qdq.grids import DEQUANTISE, is_dequantised, is_group
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import operands, reshaped
from graphgear.targets.target import Rewriter


def lone_weight_with_one_scale(b: Rewriter, node: Node) -> Value | None:
    """Outside a group, QNN dequantises only bytes that have one scale, and leaves any other weight to the CPU.

    Bytes with a scale for each channel stay bytes, and are scaled afterwards. The rest is stored as floats.
    """
    if node.kind != DEQUANTISE or any(map(b.is_data, node.inputs)):
        return None
    if any(map(is_group, node.output.users)):
        return None
    integers, scale, zero = operands(node, 3)
    is_bytes = element_type(integers) in (TensorProto.INT8, TensorProto.UINT8)
    if shape_of(scale) in ((), (1,)) and (is_bytes or element_type(integers) == TensorProto.UINT16):
        return None
    if not is_bytes or node.attrs.get("block_size"):
        return _as_floats(b, node)
    later_axes = range(len(shape_of(integers)))[node.attrs.get("axis", 1) :][1:]
    along = [*shape_of(scale), *[1] * len(later_axes)]
    steps = b.op(DEQUANTISE, integers, b.constant(1, dtype_of(scale)), b.constant(0, dtype_of(integers)))
    if zero is not ABSENT and not (isinstance(zero, Constant) and not zero.numpy().any()):
        steps = b.Sub(steps, reshaped(b, b.Cast(zero, to=element_type(scale)), along))
    weight: Value = b.Mul(steps, reshaped(b, scale, along))
    return weight


def _as_floats(b: Rewriter, node: Node) -> Value | None:
    key, made = (node.op, *node.inputs), b.knowledge.rewritten_weights
    assert node.output.type is not None
    if key not in made and (tensors := b.knowledge.unfolded.compute(node.op, node.inputs, [node.output.type])):
        made[key] = Constant(tensors[0], node.output.name)
    return made.get(key)


def gemm_factors_in_the_scales(b: Rewriter, node: Node) -> Value | None:
    """A Mul by `alpha` or `beta` would stand between a Gemm and its QuantizeLinear."""
    factors = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
    if node.kind != "Gemm" or factors == (1, 1) or min(factors) <= 0 or not is_group(node):
        return None
    scaled = [value for value in node.inputs[1:] if value is not ABSENT]
    if not all(is_dequantised(value) and not b.is_data(value) for value in scaled):
        return None
    inputs = [node.inputs[0], *(_rescaled(b, value, factor) for value, factor in zip(scaled, factors))]
    return b.apply(node.op.with_attrs(alpha=None, beta=None), inputs, node.label)[0]


def _rescaled(b: Rewriter, value: Value, factor: float) -> Value:
    assert value.producer is not None
    integers, scale, *zero = value.producer.inputs
    scale = b.Mul(scale, np.array(factor, dtype_of(scale)))
    return b.apply(value.producer.op, [integers, scale, *zero], b.label)[0]
