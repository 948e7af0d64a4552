"""Lowering the two primitives that masks are written with, a fill and a mean, to ONNX.

They stay whole until a gear is finished, so that a target's rewrites can lower them in their own way first.
"""

from functools import reduce

from onnx import TensorProto

from graphgear.core.graph import Node, Value, element_type
from graphgear.core.op import FILL, REAL_MEAN
from graphgear.core.program import Program
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.node_rewrites import rewrite_nodes
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge

# onnxruntime's Where takes few integer types.
_NARROW_INTEGERS = (TensorProto.INT8, TensorProto.INT16, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64)
# The type in which onnxruntime adds up each type for a mean, or one as exact. For all others it is int64.
_ACCUMULATORS: dict[int, int] = {
    **dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT), TensorProto.FLOAT),
    **dict.fromkeys((TensorProto.DOUBLE, TensorProto.INT64, TensorProto.UINT64), TensorProto.DOUBLE),
}


def lower_primitives(program: Program, knowledge: Knowledge) -> None:
    """After: the program has no Fill and no RealMean."""
    for graph in program.graphs:
        rewrite_nodes(graph, [mask], knowledge, lambda node: node.kind in (FILL, REAL_MEAN))


def mask(b: Emitter, node: Node) -> Value:
    if node.kind == FILL:
        return selection(b, *node.inputs)
    return sum_over_count(b, *node.inputs, axes=node.attrs["axes"])


def selection(b: Emitter, buffer: Value, is_padding: Value, filler: Value) -> Value:
    """A fill chooses. To multiply by a mask would turn an infinity in the padding into NaN, which spreads.

    The buffer is Where's last operand, as only there does onnxruntime keep the sign of a zero.
    """
    dtype = element_type(buffer)
    if dtype == TensorProto.BOOL:
        chosen: Value = b.Or(b.And(is_padding, filler), b.And(b.Not(is_padding), buffer))
    elif dtype in _NARROW_INTEGERS:
        wide = [b.Cast(value, to=TensorProto.INT64) for value in (filler, buffer)]
        chosen = b.Cast(b.Where(is_padding, *wide), to=dtype)
    else:
        chosen = b.Where(is_padding, filler, buffer)
    return chosen


def sum_over_count(b: Emitter, buffer: Value, *sizes: Value, axes: tuple[int, ...]) -> Value:
    dtype = element_type(buffer)
    wide = _ACCUMULATORS.get(dtype, TensorProto.INT64)
    total = reduced(b, b.knowledge.opset, "ReduceSum", b.Cast(buffer, to=wide), axes)
    mean: Value = b.Cast(b.Div(total, b.Cast(reduce(b.Mul, sizes), to=wide)), to=dtype)
    return mean
