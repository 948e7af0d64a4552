"""Operators in the terms by which ONNX defines them."""

from collections.abc import Sequence

import onnx

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.types import is_static
from graphgear.ir.copier import ValueMap
from graphgear.passes.definitions import definition
from graphgear.passes.node_rewrites import Rewrite
from graphgear.passes.specialiser import functions, no_ops
from graphgear.passes.specialiser.virtual import Closure
from graphgear.passes.specialiser.walk import Walk, WalkState
from graphgear.targets.target import Rewriter


def spelled_by_definition(b: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.domain or not onnx.defs.has(node.kind, b.knowledge.opset):
        return None
    body = definition(node.op, [operand.type for operand in node.inputs], b.knowledge.opset)
    if body is None or any(each.op.bodies for each in all_nodes(body)):
        return None
    walk = Walk(b, WalkState({**functions.HANDLERS, **no_ops.HANDLERS}, b.graph))
    function = Closure(body, ValueMap(lambda value: value), None)
    results = walk.call(function, [each for each in node.inputs if each is not ABSENT], scope=node.label.source_name)
    if not all(is_static(result.type) for result in results):
        return None
    return [ABSENT if slot in node.op.omitted else results.pop(0) for slot in range(node.op.results)]


def by_definition(*kinds: str) -> Rewrite:
    """A rewrite that spells out these standard operators, for a toolchain that lacks them or gets them wrong."""

    def defined_operator_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
        return spelled_by_definition(b, node) if node.kind in kinds else None

    return defined_operator_spelled_out
