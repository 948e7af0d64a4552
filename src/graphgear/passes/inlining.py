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
    graph, start = call.graph, call.graph.node_count
    scope = "/".join(filter(None, (call.scope, call.label.source_name)))
    outputs = inline(callee, graph, bound + call.inputs[1:], scope=scope)
    for node in graph.added_since(start):
        edit.copy_control_edges(call, node)
    for old, new in zip(call.outputs, outputs):
        edit.replace_uses(old, new)
    edit.isolate(call, {})
    closure = call.inputs[0].producer
    while closure is not None and closure.kind == PARTIAL and not closure.output.is_used and not closure.before:
        edit.remove(closure)
        closure = closure.inputs[0].producer
