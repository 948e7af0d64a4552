"""A gear as a binding of symbols: most nodes keep what the symbolic walk found, with numbers put into their types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from graphgear.core.graph import Graph, Node, Value
from graphgear.core.types import TensorType, Type, is_static
from graphgear.operators.table import has_constant_sizing, operator_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.walk import Walk, WalkState
from graphgear.sizes.arithmetic import substitute
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.expressions import Atom, Expr, Size, symbols_in
from graphgear.sizes.ordering import is_at_most

Types = Sequence[Type]


class Settled:
    """The nodes of a symbolic graph that work on data, so that no gear can fold them or size them differently."""

    def __init__(self, graph: Graph, knowledge: Knowledge) -> None:
        self._places: dict[Atom, tuple[str, int]] = {
            size.atom: (parameter.name, axis)
            for parameter in graph.parameters
            if isinstance(parameter.type, TensorType)
            for axis, size in enumerate(parameter.type.dims or ())
            if isinstance(size, Expr) and size.atom is not None
        }
        self._nodes: defaultdict[tuple[Any, ...], list[Node]] = defaultdict(list)
        """By the types of their results, of which there are few, as layers repeat."""
        self._requirements: set[Requirement] = set()
        self.foreseen: set[Node] = set()
        """The nodes whose results' sizes the inputs' sizes give, whether they are settled or not."""
        self.with_sizing: set[Node] = set()
        """The settled nodes of which a constant sets the sizes. With numbers they may have a plainer form."""
        is_plain = cache(self._is_plain)
        are_plain = cache(lambda types: all(map(is_plain, types)))
        data: set[Value] = set(graph.parameters)
        for node in graph.nodes:
            operator = operator_of(node.op)
            types = tuple([value.type for value in node.outputs])
            if is_foreseen := are_plain(types):
                self.foreseen.add(node)
            if data.isdisjoint(node.inputs) or operator.reads_only_shape or node.op.bodies:
                continue
            results = [value for value in node.outputs if not _has_elements(value.type)]
            data.update(results)
            given = tuple([value.type for value in node.inputs])
            facts = knowledge.op_facts.get((node.op, *given))
            if facts is None or not facts.holds_for_numbers or results != node.outputs:
                continue
            if is_foreseen and are_plain(given) and has_constant_sizing(node):
                self._nodes[types].append(node)
                self._requirements.update(facts.requirements)
                if operator.sizing:
                    self.with_sizing.add(node)

    def at(self, shapes: Mapping[str, Sequence[int]]) -> dict[Node, Types]:
        """Their types at a gear. Empty if one cannot run there, so that the walk finds out why."""
        values = {atom: shapes[name][axis] for atom, (name, axis) in self._places.items()}

        @cache
        def number(size: Size) -> Size:
            return substitute(size, values)

        if not all(requirement.holds(number) for requirement in self._requirements):
            return {}
        found: dict[Node, Types] = {}
        for types, nodes in self._nodes.items():
            bound = [TensorType(type_.dtype, tuple(map(number, type_.dims or ()))) for type_ in types]
            for node in nodes:
                found[node] = bound
        return found

    def _is_plain(self, type_: Type | None) -> bool:
        """A tensor that is never empty, and whose sizes the inputs' sizes give."""
        if type_ is None:
            return True
        if not isinstance(type_, TensorType) or type_.dims is None or not type_.dtype:
            return False
        sizes = [size for size in type_.dims if isinstance(size, int | Expr)]
        return len(sizes) == len(type_.dims) and all(
            is_at_most(1, size) and symbols_in(size) <= self._places.keys() for size in sizes
        )


class BindingWalk(Walk):
    """The walk over the entry graph for one gear. It infers nothing about the nodes that are settled."""

    def __init__(self, out: Emitter, state: WalkState, settled: Settled, shapes: Mapping[str, Sequence[int]]) -> None:
        super().__init__(out, state)
        self._settled = settled.at(shapes)
        self._foreseen = settled.foreseen
        self._with_sizing = settled.with_sizing

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if (types := self._settled.get(node)) is not None:
            if node not in self._with_sizing:
                return self.target.append(node.op, inputs, node.label, node.outputs, types).outputs
            if types[0] != inputs[0].type:  # Otherwise it may do nothing at this gear.
                return self._in_plainest_form(node, inputs, types)
        results = super().emit(node, inputs)
        # Where onnx and onnxruntime dispute a number, it stays open, and so must all that follows from it.
        if node in self._foreseen and not all(is_static(result.type) for result in results):
            self._settled = {}
        return results

    def _in_plainest_form(self, node: Node, inputs: list[Value], types: Types) -> Sequence[Value]:
        op, rewrite = node.op, operator_of(node.op).rewrite
        rewritten = rewrite and rewrite(op, inputs, types[0])
        if isinstance(rewritten, Value):
            return [rewritten]
        if rewritten:
            op, inputs = rewritten[0], self.out.knowledge.as_values(rewritten[1])
        return self.target.append(op, inputs, node.label, node.outputs, types).outputs


def _has_elements(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.elements is not None
