"""Giving new nodes their types. Edits, the builder and the passes all come here."""

from collections.abc import Mapping, Sequence

from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import Label
from graphgear.core.op import Op
from graphgear.core.program import DEFAULT_OPSET
from graphgear.core.types import UNKNOWN, Dim, TensorType, Type, map_dims, spelled_out
from graphgear.operators.call import Clash, OpCall
from graphgear.operators.inference import Inference
from graphgear.operators.table import operator_of
from graphgear.sizes.expressions import symbol

_ANY_OPSETS = {"": DEFAULT_OPSET, "ai.onnx.ml": 3}
"""A graph does not know its program. Where an operator's form differs from this one, its results stay untyped."""


def append_typed(graph: Graph, op: Op, inputs: list[Value], label: Label, like: Sequence[Value] = ()) -> Node:
    """As `Graph.append`. A result whose type does not follow from the inputs' takes the type of `like`, or has none."""
    node = graph.append(op, inputs, label, like)
    for value, type_ in zip(node.outputs, result_types(op, inputs, _ANY_OPSETS)):
        value.type = type_ or value.type
    return node


def result_types(op: Op, inputs: Sequence[Value], opsets: Mapping[str, int]) -> list[Type | None]:
    try:
        return inferred_types(op, inputs, opsets)
    except Clash:
        return []  # The node may yet be put right.


def inferred_types(op: Op, inputs: Sequence[Value], opsets: Mapping[str, int] | None) -> list[Type | None]:
    """A type or None for each result, or an empty list. Raise `Clash` if the node cannot run."""
    is_untyped = any(value.type is None and value is not ABSENT for value in inputs)
    if op.bodies or (is_untyped and not operator_of(op).takes_any_type):
        return []
    names: set[str] = set()
    unnamed: list[Dim] = []

    def as_size(size: Dim) -> Dim:
        if isinstance(size, str):
            names.add(size)
            return symbol(size)
        if size is None:
            unnamed.append(symbol(f"?{len(unnamed)}"))
            return unnamed[-1]
        return size

    operands = [_with_sizes(value, map_dims(value.type, as_size)) for value in inputs]
    types = Inference(opsets or _ANY_OPSETS).output_types(OpCall(op, operands))
    return [None if type_ == UNKNOWN else spelled_out(type_, names) for type_ in types]


def _with_sizes(value: Value, type_: Type | None) -> Value:
    if value is ABSENT or isinstance(value, Constant):
        return value
    if isinstance(type_, TensorType) and isinstance(value.type, TensorType):
        type_ = type_._replace(elements=value.type.elements)
    return Value(value.name, type_)
