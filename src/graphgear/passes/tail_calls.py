"""Turning tail recursion into loops."""

from collections.abc import Sequence

import numpy as np

from graphgear.core.analyses import is_recursive, reachable_graphs, resolve_function, used_graphs
from graphgear.core.graph import ABSENT, Graph, Node, Value, constant
from graphgear.core.labels import Label, Origin
from graphgear.core.op import CALL, GET_ITEM, MAKE_TUPLE, PARTIAL, SWITCH, UNDEFINED, Op
from graphgear.core.program import Program
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.inlining import lift_captures

_STEP_RESULTS = 3


def loop_tail_calls(program: Program) -> bool:
    """Make a Loop of each graph that reaches itself only through tail calls. Return whether there was any.

    The Loop's body is a *step*: the graph, changed to return (again, next arguments, results) where it would have
    called itself. Half of that is `Undefined` each time, which only the specialiser can give a type.
    """
    if not any(map(is_recursive, _called_graphs(program))):
        return False
    changed = False
    lift_captures(program)
    remove_dead_code(program)
    tried: set[Graph] = set()
    while graph := next((g for g in _called_graphs(program) if g not in tried and is_recursive(g)), None):
        tried.add(graph)
        try:
            with Edit() as edit:
                _Stepper(graph, edit).make_loop(program)
            changed = True
        except _NotTail:
            pass
    return changed


def _called_graphs(program: Program) -> list[Graph]:
    """The graphs that could be part of a recursion, outermost first."""
    return [graph for graph in program.graphs if graph.is_used and used_graphs(graph)]


class _NotTail(Exception):
    pass


class _Stepper:
    def __init__(self, head: Graph, edit: Edit) -> None:
        self.head = head
        self.edit = edit
        self.label = Label(origin=Origin((head.name,), "loop_tail_calls"))
        self.steps: dict[Graph, Graph] = {}

    def make_loop(self, program: Program) -> None:
        head, step = self.head, self._step_of(self.head)
        body = Graph(f"{head.name}.body")
        _, _, arguments, _ = (body.add_parameter(name) for name in ("trip", "going", "arguments", "results"))
        items = self._items(body, arguments, len(head.parameters))
        body.finish(self._add(body, Op(CALL, results=_STEP_RESULTS), [step, *items]))
        first = [*self._add(head, MAKE_TUPLE, head.parameters), *self._add(head, UNDEFINED, [])]
        loop = Op("Loop", results=2, bodies=("body",))
        results = self._add(head, loop, [ABSENT, constant(np.True_), *first, body])[1]
        self._return(head, self._items(head, results, len(head.outputs)), [port.name for port in head.ports])
        remove_dead_code(program)
        if head in reachable_graphs(body):
            raise _NotTail

    def _step_of(self, graph: Graph) -> Graph:
        if graph not in self.steps:
            step = self.steps[graph] = _copy_alone(graph, self.edit)
            tail = _tail_node(step)
            if tail is not None and tail.kind == CALL:
                callee = self._stepping(step, tail.inputs[0])
                outputs = self._add(step, Op(CALL, results=_STEP_RESULTS), [callee, *tail.inputs[1:]])
            elif tail is not None:
                arms = [self._stepping(step, arm) for arm in tail.bodies]
                outputs = self._add(step, Op("If", None, _STEP_RESULTS, tail.op.bodies), [tail.inputs[0], *arms])
            else:
                outputs = [
                    constant(np.False_),
                    *self._add(step, UNDEFINED, []),
                    *self._add(step, MAKE_TUPLE, step.outputs),
                ]
            self._return(step, outputs, None)
        return self.steps[graph]

    def _stepping(self, graph: Graph, function: Value) -> Value:
        """The step form of a function that is called in tail position."""
        if isinstance(function, Graph):
            return self._again() if function is self.head else self._step_of(function)
        node = function.producer
        if node is not None and node.kind == PARTIAL:
            return self._add(graph, PARTIAL, [self._stepping(graph, node.inputs[0]), *node.inputs[1:]])[0]
        if node is not None and node.kind == SWITCH:
            return self._add(graph, SWITCH, [node.inputs[0], *(self._stepping(graph, arm) for arm in node.inputs[1:])])[
                0
            ]
        raise _NotTail

    def _again(self) -> Graph:
        """Stands in for the head, defaults included, and asks for another trip."""
        again = _copy_alone(self.head, self.edit)
        arguments = self._add(again, MAKE_TUPLE, again.parameters)
        self._return(again, [constant(np.True_), *arguments, *self._add(again, UNDEFINED, [])], None)
        return again

    def _items(self, graph: Graph, items: Value, count: int) -> list[Value]:
        return [self._add(graph, Op(GET_ITEM, {"index": index}), [items])[0] for index in range(count)]

    def _add(self, graph: Graph, op: Op | str, inputs: Sequence[Value]) -> list[Value]:
        return self.edit.add(graph, op, inputs, self.label, at_end=True).outputs

    def _return(self, graph: Graph, outputs: Sequence[Value], names: Sequence[str] | None) -> None:
        for first in graph.result.after:
            self.edit.remove_control_edge(first, graph.result)
        self.edit.set_outputs(graph, outputs, names)


def _copy_alone(graph: Graph, edit: Edit) -> Graph:
    """A copy whose references to itself still go to the original."""
    copy = clone(graph, graphs="alone")
    edit.replace_uses(copy, graph)
    return copy


def _tail_node(graph: Graph) -> Node | None:
    """The Call or If whose results the graph returns as they are, if it goes to known functions."""
    node = graph.outputs[0].producer if graph.outputs else None
    if node is None or node.outputs != graph.outputs or node.kind not in (CALL, "If"):
        return None
    callee = node.inputs[0]
    is_known = (
        node.kind == "If" or resolve_function(callee) or (callee.producer and callee.producer.kind in (SWITCH, PARTIAL))
    )
    return node if is_known else None
