"""Inlining calls, and lifting captures."""

from graphgear.base.limits import MAX_CALL_DEPTH
from graphgear.core.analyses import is_recursive, resolve_function
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.op import CALL, PARTIAL
from graphgear.core.program import Program
from graphgear.errors import LimitError
from graphgear.ir.clones import inline
from graphgear.ir.edits import Edit
from graphgear.ir.lifting import lift
from graphgear.ir.readers import local_readers
from graphgear.ir.replacing import replace_in_order
from graphgear.passes.specialiser import require_inlinable


def lift_captures(program: Program) -> None:
    """Turn every capture into a parameter, bound by a `Partial` where the graph is used.

    After: no graph has a free variable or a parent. The graphs are new objects.
    """
    with Edit(program) as edit:
        edit.assign(program, "main", lift(program.main))


def inline_calls(program: Program) -> bool:
    """Replace each call of one known graph that is not recursive by its body. Return whether there was any."""
    recursive: dict[Graph, bool] = {}
    changed, rounds = False, 0
    with Edit(program) as edit:
        require_inlinable(program)
        while calls := [
            call for graph in reversed(program.graphs) for call in graph.find(CALL) if _callee(call, recursive)
        ]:
            for call in calls:
                if call.graph.holds(call) and (known := resolve_function(call.inputs[0])):
                    _inline(edit, call, *known)
            require_inlinable(program)  # A function that was an argument may be a known callee now.
            changed, rounds = True, rounds + 1
            if rounds > MAX_CALL_DEPTH:
                raise LimitError(
                    f"calls nest deeper than the limit of {MAX_CALL_DEPTH}", fix="Use a Loop for what repeats."
                )
    return changed


def _callee(call: Node, recursive: dict[Graph, bool]) -> Graph | None:
    known = resolve_function(call.inputs[0])
    if known is None:
        return None
    if known[0] not in recursive:
        recursive[known[0]] = is_recursive(known[0])
    return None if recursive[known[0]] else known[0]


def _inline(edit: Edit, call: Node, callee: Graph, bound: list[Value]) -> None:
    graph, start, closures = call.graph, call.graph.node_count, _closures_of(call)
    for closure in closures:
        if closure.graph is graph:  # The call waited for whatever its closure did.
            edit.copy_control_edges(closure, call, outgoing=False)
    scope = "/".join(filter(None, (call.scope, call.label.source_name)))
    outputs = inline(callee, graph, bound + call.inputs[1:], scope=scope)
    body = graph.added_since(start)
    for effect in [node for node in body if graph.result in node.before]:  # The callee ran these before it returned.
        for reader in [reader for value in call.outputs for reader in local_readers(value)]:
            edit.add_control_edge(effect, reader)
    replace_in_order(edit, [call], body, dict(zip(call.outputs, outputs)))
    for closure in closures:
        if closure.output.is_used or closure.before or (closure.after and closure.graph is not graph):
            break
        edit.remove(closure)


def _closures_of(call: Node) -> list[Node]:
    """The `Partial` nodes that make the function which is called, from the last to the first."""
    closures, node = [], call.inputs[0].producer
    while node is not None and node.kind == PARTIAL:
        closures.append(node)
        node = node.inputs[0].producer
    return closures
