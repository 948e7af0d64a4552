"""Checking at run time the shapes that a file declares behind unknown operators.

Nothing else tells those shapes, so the gears are built on them. If one is stale, a request must fail, and not get an
answer that was folded from it.
"""

from collections.abc import Container

from graphgear.core.graph import Node, Value, constant
from graphgear.core.labels import Label
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_SPLIT_INPUT
from graphgear.core.program import Program
from graphgear.core.types import TensorType, loosen, numpy_dtype
from graphgear.ir.edits import Edit
from graphgear.operators.table import is_known, operator_of


def forget_uncheckable_shapes(program: Program) -> bool:
    """Drop the declared sizes that no check could hold to the truth. Return whether there is an unknown operator."""
    unknown = [node for graph in program.graphs for node in graph.nodes if not is_known(node.op)]
    read = _with_elements_read(program) if unknown else set()
    for value in (value for node in unknown for value in node.outputs):
        if isinstance(value.type, TensorType) and not (value in read and _can_be_split(value.type)):
            value.type = loosen(value.type, keep_sizes=False)
    return bool(unknown)


def _with_elements_read(program: Program) -> set[Value]:
    """The values that stay needed once every shape is folded."""
    read: set[Value] = set()
    pending = [value for graph in program.graphs for value in graph.outputs]
    while pending:
        value = pending.pop()
        if value not in read and value.producer is not None and not operator_of(value.producer.op).reads_only_shape:
            pending += value.producer.inputs
        read.add(value)
    return read


def _can_be_split(type_: TensorType) -> bool:
    """Split takes no type as narrow as float8."""
    return bool(type_.dtype) and numpy_dtype(type_.dtype).isbuiltin == 1


def check_declared_shapes(program: Program, elementwise: Container[str] = ()) -> None:
    """Pass each result of an unknown operator through a check of every size that is a number.

    Needs: no walk follows, as that would drop the checks.
    The user has said what shapes the `elementwise` operators give, so those are left alone.
    """
    if "" not in program.opsets:  # Then no standard operator was folded either.
        return
    nodes = (node for graph in program.graphs for node in graph.nodes)
    unknown = [node for node in nodes if not is_known(node.op) and node.kind not in elementwise]
    with Edit() as edit:
        for value in [value for node in unknown for value in node.outputs if value.is_used]:
            _check(edit, value, program.opsets[""])


def checking_label(node: Node, axis: int) -> Label:
    """A runtime's error gives the name of the node that failed."""
    name = f"axis {axis} after {node.op.name} {node.label.source_name} must have the size that the model declares"
    return node.label.derived("check")._replace(name=name)


def _check(edit: Edit, value: Value, opset: int) -> None:
    """By a Split into one part. Reshapes would copy nothing, but onnxruntime merges them into one that only counts."""
    node, type_ = value.producer, value.type
    if node is None or not isinstance(type_, TensorType) or type_.dims is None or not _can_be_split(type_):
        return
    for axis, size in enumerate(type_.dims):
        if isinstance(size, int):
            if opset >= FIRST_OPSET_WITH_SPLIT_INPUT:
                op, inputs = Op("Split", {"axis": axis}), [value, constant([size], "int64")]
            else:
                op, inputs = Op("Split", {"axis": axis, "split": [size]}), [value]
            check = edit.add(node.graph, op, inputs, checking_label(node, axis))
            edit.assign(check.output, "type", type_)
            edit.replace_uses(value, check.output)
            value = check.output
