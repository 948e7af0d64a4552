"""Kinds of node that toolchains cannot take. Each is a test for `Target.limits`."""

import math

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node
from graphgear.core.types import TensorType
from graphgear.operators.table import operator_of


def random_numbers(node: Node) -> bool:
    return operator_of(node.op).is_random([None if value is ABSENT else value.type for value in node.inputs])


def empty_tensors(node: Node) -> bool:
    """An empty constant does not count: that is how old opsets leave an operand out."""
    computed = [value for value in (*node.inputs, *node.outputs) if value.graph is not None and value.is_used]
    return any(isinstance(v.type, TensorType) and math.prod(v.type.shape or ()) == 0 for v in computed)


def quantised_lookups(node: Node) -> bool:
    """Rows that are picked from a table of bytes, and their dequantising."""
    picker = node.inputs[0].producer if node.kind == "DequantizeLinear" else node
    if picker is None or picker.kind != "Gather" or not isinstance(table := picker.inputs[0], Constant):
        return False
    return table.type.dtype in (TensorProto.INT8, TensorProto.UINT8)


def other_domains(node: Node) -> bool:
    """Operators outside ONNX's default domain, such as onnxruntime's own."""
    return bool(node.op.domain)
