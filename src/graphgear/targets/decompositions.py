"""All the ways in which `build` may write a node otherwise."""

import inspect
from collections.abc import Sequence

import onnx

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.passes.definitions import definition
from graphgear.passes.node_rewrites import Rewrite
from graphgear.targets import rewrites
from graphgear.targets.built_in import TARGETS
from graphgear.targets.target import Rewriter, Target


def decompositions(target: Target) -> list[Rewrite]:
    """The target's own rewrites, then every other that is known, and last ONNX's definition of the operator."""
    listed = [getattr(rewrites, name) for name in rewrites.__all__]
    shared = [each for each in listed if callable(each) and len(inspect.signature(each).parameters) == 2]
    others = [rewrite for other in TARGETS.values() for rewrite in other.rewrites]
    return [*dict.fromkeys([*target.rewrites, *shared, *others, as_onnx_defines_it])]


def as_onnx_defines_it(b: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.domain or not onnx.defs.has(node.kind, b.knowledge.opset):
        return None
    body = definition(node.op, [value.type for value in node.inputs], b.knowledge.opset)
    if body is None or any(each.op.bodies for each in all_nodes(body)):
        return None
    results = iter(_Inliner(b).inline(body, [value for value in node.inputs if value is not ABSENT]))
    return [ABSENT if slot in node.op.omitted else next(results) for slot in range(node.op.results)]


class _Inliner(BodyCopier):
    """Hands each node of a body to the builder, which types and folds it."""

    def __init__(self, b: Rewriter) -> None:
        super().__init__(b.graph, ValueMap(lambda value: value))
        self._b = b

    def inline(self, body: Graph, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(body.parameters, arguments))
        return self.copy_body(body)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if inputs and isinstance(inputs[0], Graph):
            return _Inliner(self._b).inline(inputs[0], inputs[1:])
        return self._b.apply(node.op, inputs, self._b.label)
