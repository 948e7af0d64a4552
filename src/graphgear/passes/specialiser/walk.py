"""The walk over one activation of a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from graphgear.base.limits import MAX_CALL_DEPTH, MAX_NODES
from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import Label
from graphgear.core.types import UNKNOWN, TensorType
from graphgear.errors import LimitError, ModelError, ShapeError
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.operators.call import Clash
from graphgear.operators.table import is_known
from graphgear.passes.specialiser.crossings import materialise
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.virtual import VIRTUAL, Closure

Handler = Callable[["Walk", Node, list[Value]], Sequence[Value] | None]
"""For an operator on virtual values or with bodies. It returns None to have the node treated as any other."""

CANNOT_RUN = (
    "Remove or change this gear. If the shape should work, the model fixes it: export it with that axis dynamic."
)


@dataclass
class WalkState:
    """The state of one specialisation, which all its walks share."""

    handlers: Mapping[str, Handler] = field(default_factory=dict)
    main: Graph | None = None
    """The entry graph that is being written."""
    nodes_walked: int = 0
    calls: list[Graph] = field(default_factory=list)
    rolled_loops: set[Node] = field(default_factory=set)
    """Loops that could not be unrolled. Trying again at each visit would be exponential in their depth."""
    uncounted_loops: set[Node] = field(default_factory=set)
    """Likewise, those whose trips could not be counted."""

    def require_room(self, nodes: int, culprit: str) -> None:
        if self.nodes_walked + nodes > MAX_NODES:
            raise LimitError(
                f"inlining and unrolling {culprit} would make more than {MAX_NODES:,} nodes, the limit for one gear",
                fix="Lower --unroll-limit, or use a Loop for what repeats.",
            )


class Walk(BodyCopier):
    def __init__(self, out: Emitter, state: WalkState, captures: ValueMap | None = None, scope: str = "") -> None:
        super().__init__(out.graph, ValueMap(self._outside), scope)
        self.out = out
        self.state = state
        self._handlers = state.handlers
        self._captures = captures

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        op = node.op
        try:
            if op.kind in self._handlers or op.bodies or op.domain:
                results = self._handlers[op.kind](self, node, inputs) if op.kind in self._handlers else None
                if results is not None:
                    return results
                results = self._keep(node, inputs)
            else:
                results = self.out.apply(op, inputs, self.label(node) if self.scope else node.label, node.outputs)
        except Clash as clash:
            raise ShapeError(str(clash), node=self.label(node).describe(op.name), fix=CANNOT_RUN) from None
        if results and results[0].type is UNKNOWN:
            self._use_declared_types(node, results)
        return results

    def label(self, node: Node) -> Label:
        return node.label.under(self.scope) if self.scope else node.label

    def at(self, node: Node, made_by: str = "") -> Emitter:
        """The builder for what takes a node's place."""
        return self.out.labelled(self.label(node).derived(made_by) if made_by else self.label(node))

    @may_nest_deeply
    def call(
        self, function: Value, arguments: Sequence[Value], out: Emitter | None = None, scope: str = ""
    ) -> list[Value]:
        """Inline a function here, or in the graph of `out`."""
        if not isinstance(function, Closure):
            raise ModelError(f'"{function.name}" is called or used as a body, but is not one known function')
        body, state = function.body, self.state
        if len(state.calls) >= MAX_CALL_DEPTH:
            raise _too_deep(state.calls)
        state.require_room(body.node_count, f'"{body.name}"')
        state.nodes_walked += body.node_count + 1
        inner = Walk(out or self.out, state, function.captures, "/".join(filter(None, (self.scope, scope))))
        state.calls.append(body)
        try:
            return inner.copy_applied(body, [*function.bound, *arguments])
        finally:
            state.calls.pop()

    def _keep(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """An operator that may take sequences or bodies, or may be unknown."""
        label, split = self.label(node), len(inputs) - len(node.op.bodies)
        real = [materialise(self.out, value, label) if value.type is VIRTUAL else value for value in inputs[:split]]
        if not node.op.bodies:
            return self.out.apply(node.op, real, label, node.outputs)
        real += [self._opaque_body(body, label) for body in inputs[split:]]
        return self.out.append(node.op, real, label, node.outputs, [UNKNOWN] * node.op.results)

    def _use_declared_types(self, node: Node, results: Sequence[Value]) -> None:
        """Recorded shapes go stale, so they serve only behind an operator of which nothing else can tell."""
        for result, old in zip(results, node.outputs):
            if result.type is UNKNOWN and result.producer is not None and isinstance(old.type, TensorType):
                self.out.symbols.as_declared(result, TensorType(old.type.dtype) if is_known(node.op) else old.type)

    def _opaque_body(self, function: Value, label: Label) -> Graph:
        """Nothing is known of how an unknown operator calls its body. It may read the shapes that the body declares."""
        if not isinstance(function, Closure):
            raise ModelError(f'"{function.name}" is used as a body, but is not one known function')
        inner, declared = self.out.nested(function.name), function.body.parameters[len(function.bound) :]
        for old in declared:
            trusted = TensorType(old.type.dtype) if isinstance(old.type, TensorType) else old.type
            inner.graph.add_parameter(old.name, trusted or UNKNOWN)
        outputs = self.call(function, inner.graph.parameters, inner)
        inner.graph.finish([materialise(inner, value, label) for value in outputs], function.body.ports)
        for new, old in zip(inner.graph.parameters, declared):
            new.type = old.type or new.type
        return inner.graph

    def _outside(self, value: Value) -> Value:
        if isinstance(value, Constant):
            knowledge = self.out.knowledge
            return knowledge.canonical.get(value) or knowledge.intern(value)
        if isinstance(value, Graph):
            return Closure(value, self.values, self.target if value.parent else None)
        return value if value is ABSENT or self._captures is None else _captured(self._captures, value)


@may_nest_deeply
def _captured(captures: ValueMap, value: Value) -> Value:
    return captures[value]


def _too_deep(calls: list[Graph]) -> Exception:
    repeated = max(calls, key=calls.count)
    if calls.count(repeated) == 1:
        return LimitError(f"calls nest deeper than the limit of {MAX_CALL_DEPTH}", fix="Use a Loop for what repeats.")
    return ModelError(
        f'the graph "{repeated.name}" is recursive, and can be neither unrolled within {MAX_CALL_DEPTH} nested calls '
        "nor turned into a loop",
        fix="Make each recursive call a tail call, or pin the inputs that decide the depth.",
    )
