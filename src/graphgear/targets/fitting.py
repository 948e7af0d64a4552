"""Running a target's rewrites."""

from collections.abc import Iterable, Sequence

from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import is_static, loosen
from graphgear.errors import InvariantError
from graphgear.ir.edits import Edit
from graphgear.operators.call import Clash
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.targets.rewrites.padding import MASKS_FOR_AN_NPU
from graphgear.targets.target import Rewrite, Rewriter, Target

_MAX_ROUNDS = 16


def fit_programs(programs: Iterable[Program], target: Target, knowledge: Knowledge) -> None:
    """Rewrite typed programs in place. They share the constants that are made."""
    for program in programs:
        _fit(program, target, knowledge)


def _fit(program: Program, target: Target, knowledge: Knowledge) -> None:
    rewrites = (*target.rewrites, *MASKS_FOR_AN_NPU)
    for _ in range(_MAX_ROUNDS):
        used = [rewrite for graph in program.graphs for rewrite in _round(graph, rewrites, knowledge)]
        remove_dead_code(program)
        if not used:
            return
    raise InvariantError(
        f'the rewrites of the target "{target.name}" do not come to an end',
        rewrite=_name(used[0]),
        fix="Have each return None for the nodes that it and the others write.",
    )


def _round(graph: Graph, rewrites: Sequence[Rewrite], knowledge: Knowledge) -> list[Rewrite]:
    """Show each node to the rewrites once. Return those that took one."""
    b, used = Rewriter(graph, knowledge, Symbols()), []
    for node in filter(_may_be_rewritten, graph.nodes):
        for rewrite in rewrites:
            b.label = node.label.derived(_name(rewrite))
            try:
                results = rewrite(b, node)
            except Clash as clash:
                raise _wrong(rewrite, node, f"wrote a node that cannot run: {clash}") from None
            if results is not None:
                _put_in_place(node, [results] if isinstance(results, Value) else results, rewrite)
                used.append(rewrite)
                break
    return used


def _may_be_rewritten(node: Node) -> bool:
    values = [*(value for value in node.inputs if value is not ABSENT), *(v for v in node.outputs if v.is_used)]
    return not (node.before or node.after) and all(is_static(value.type) for value in values)


def _put_in_place(node: Node, results: Sequence[Value], rewrite: Rewrite) -> None:
    with Edit() as edit:
        for slot, old in enumerate(node.outputs):
            if not old.is_used:
                continue
            new = results[slot] if slot < len(results) else ABSENT
            if loosen(new.type) != loosen(old.type):
                raise _wrong(rewrite, node, f"gave {new.type or 'no typed value'} in the place of {old.type}")
            edit.replace_uses(old, new)
            if new.producer is not None:
                new.name = new.name or old.name


def _wrong(rewrite: Rewrite, node: Node, what: str) -> InvariantError:
    return InvariantError(f"the rewrite {_name(rewrite)} {what}", node=node.describe())


def _name(rewrite: Rewrite) -> str:
    return getattr(rewrite, "__name__", repr(rewrite))
