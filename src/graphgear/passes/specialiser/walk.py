"""The walk over one activation of a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graphgear.base.limits import MAX_CALL_DEPTH, MAX_NODES
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import Label
from graphgear.core.types import TensorType
from graphgear.errors import LimitError, ModelError, ShapeError
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.operators.inference import UNKNOWN
from graphgear.operators.rules import Clash
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.layouts import materialise
from graphgear.passes.specialiser.virtual import VIRTUAL, Closure

Handler = Callable[["Walk", Node, list[Value]], Sequence[Value] | None]
HANDLERS: dict[str, Handler] = {}
"""For operators on virtual values or with bodies. A handler returns None to have the node treated as any other."""

CANNOT_RUN = (
    "Remove or change this gear. If the shape should work, the model fixes it: export it with that axis dynamic."
)


def handles(*kinds: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass
class WalkState:
    """The state of one specialisation, which all its walks share."""

    nodes_walked: int = 0
    calls: list[Graph] = field(default_factory=list)
    rolled_loops: set[Node] = field(default_factory=set)
    """Loops that data turned out to decide. Trying again at each visit would be exponential in their depth."""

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
        self._captures = captures

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        op = node.op
        try:
            if not (op.kind in HANDLERS or op.bodies or op.domain):
                return self.out.apply(op, inputs, self.label(node) if self.scope else node.label, node.outputs)
            results = HANDLERS[op.kind](self, node, inputs) if op.kind in HANDLERS else None
            return self._keep(node, inputs) if results is None else results
        except Clash as clash:
            raise ShapeError(str(clash), node=self.label(node).describe(op.name), fix=CANNOT_RUN) from None

    def label(self, node: Node) -> Label:
        return node.label.under(self.scope) if self.scope else node.label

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
        if node.op.bodies:
            real += [self._opaque_body(body, label) for body in inputs[split:]]
            results: Sequence[Value] = self.out.graph.append(
                node.op, real, label, node.outputs, [UNKNOWN] * node.op.results
            ).outputs
        else:
            results = self.out.apply(node.op, real, label, node.outputs)
        for result, old in zip(results, node.outputs):
            if result.type == UNKNOWN and isinstance(old.type, TensorType):
                result.type = TensorType(old.type.dtype)
        return results

    def _opaque_body(self, function: Value, label: Label) -> Graph:
        """Nothing is known of how an unknown operator calls its body."""
        if not isinstance(function, Closure):
            raise ModelError(f'"{function.name}" is used as a body, but is not one known function')
        inner = self.out.nested(function.name)
        for parameter in function.body.parameters[len(function.bound) :]:
            declared = parameter.type
            inner.graph.add_parameter(
                parameter.name, TensorType(declared.dtype) if isinstance(declared, TensorType) else declared or UNKNOWN
            )
        outputs = self.call(function, inner.graph.parameters, inner)
        inner.graph.finish([materialise(inner, value, label) for value in outputs], function.body.ports)
        return inner.graph

    def _outside(self, value: Value) -> Value:
        if isinstance(value, Constant):
            knowledge = self.out.knowledge
            return knowledge.canonical.get(value) or knowledge.intern(value)
        if isinstance(value, Graph):
            return Closure(value, self.values, self.target if value.parent else None)
        return value if value is ABSENT or self._captures is None else self._captures[value]


def _too_deep(calls: list[Graph]) -> Exception:
    repeated = max(calls, key=calls.count)
    if calls.count(repeated) == 1:
        return LimitError(f"calls nest deeper than the limit of {MAX_CALL_DEPTH}", fix="Use a Loop for what repeats.")
    return ModelError(
        f'the graph "{repeated.name}" is recursive, and can be neither unrolled within {MAX_CALL_DEPTH} nested calls '
        "nor turned into a loop",
        fix="Make each recursive call a tail call, or pin the inputs that decide the depth.",
    )
