"""A block that rounds on onnxruntime as an NPU does. It shows how much of an error no toolchain could avoid."""

from collections.abc import Iterator

from onnx import TensorProto

from graphgear.compiler.analysis.census import is_heavy
from graphgear.core.graph import Constant, Graph, Value, element_type
from graphgear.core.opsets import FIRST_OPSET_WITH_WHERE
from graphgear.core.program import Program
from graphgear.ir.builder import Builder
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.operators.table import operator_of

_LARGEST_ROUNDING = 2.0**-10
"""As a share of the number. More is lost only outside float16's range."""


def with_rounding(program: Program) -> Program:
    """Its numbers have float16's digits, but keep their range: an overflow is never excused."""
    copy = clone(program)
    if copy.opsets.get("", 0) < FIRST_OPSET_WITH_WHERE:
        return copy
    b = Builder.extending(copy.main)
    for value in dict.fromkeys(_new_numbers(copy.main)):
        users = [user for user in value.users if user.graph is copy.main]
        if users and element_type(value) == TensorProto.FLOAT:
            half = b.Cast(b.Cast(value, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
            is_in_range = b.Less(b.Abs(b.Sub(half, value)), b.Mul(b.Abs(value), _LARGEST_ROUNDING))
            Edit().replace_uses(value, b.Where(is_in_range, half, value), users)
    return copy


def _new_numbers(main: Graph) -> Iterator[Value]:
    """Inputs, weights and what is computed. Other constants may be no data, as the scales of a Resize are not."""
    yield from main.parameters
    for node in main.nodes:
        if is_heavy(node):
            yield from (value for value in node.inputs if isinstance(value, Constant))
        if not operator_of(node.op).moves:
            yield from node.outputs
