"""Converting a program, once for all gears, so that masks and targets know only one format."""

from functools import partial

from onnx import TensorProto

from graphgear.core.graph import Node, Value, element_type
from graphgear.core.program import Program
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit
from graphgear.ir.replacing import take_over
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.qdq.formats import dynamic, qoperator
from graphgear.passes.qdq.formats.operands import Rule
from graphgear.passes.qdq.grids import FIRST_OPSET_WITH_16_BITS, QUANTISE

_FIRST_OPSET_WITH_SCALES_BY_AXIS = 13
_OLD_INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)
_RULES = qoperator.RULES | dynamic.RULES


def opset_for_qdq(program: Program) -> int | None:
    """The oldest that has all which the conversion needs. None if there is nothing to convert."""
    kinds = (*qoperator.RULES, *dynamic.INTEGER_PRODUCTS, *dynamic.FUSED_PRODUCTS)
    return max((_needed_opset(node) for graph in program.graphs for node in graph.find(*kinds)), default=None)


def convert_to_qdq(program: Program) -> None:
    """Needs: types are inferred. A kernel in integers and its group may round a result to neighbouring steps."""

    def by_its_rule(b: Builder, node: Node) -> Value | None:
        has_rule = node.kind in _RULES and _needed_opset(node) <= opset
        return _RULES[node.kind](b, node) if has_rule else None

    if (opset := program.opsets.get("", 0)) >= _FIRST_OPSET_WITH_SCALES_BY_AXIS:
        _apply(program, by_its_rule)
        _apply(program, partial(qoperator.moved_as_floats, grids={}))
        remove_dead_code(program)


def _apply(program: Program, rule: Rule) -> None:
    for graph in program.graphs:
        b, replacements = Builder.extending(graph), []
        b.opsets = program.opsets
        for node in graph.nodes:
            graph.move_to_end(node)  # So the new nodes stand before its readers.
            b.label, node_count = node.label.derived("convert_to_qdq"), graph.node_count
            if (made := rule(b, node)) is not None:
                replacements.append(([node], graph.added_since(node_count), {node.output: made}))
        with Edit() as edit:
            for replacement in reversed(replacements):
                take_over(edit, *replacement)


def _needed_opset(node: Node) -> int:
    integers = node.output if node.op.name == QUANTISE else node.inputs[0]
    is_new = node.kind in qoperator.CONTRIBUTED_PAIR and element_type(integers) not in _OLD_INTEGERS
    return FIRST_OPSET_WITH_16_BITS if is_new else _FIRST_OPSET_WITH_SCALES_BY_AXIS
