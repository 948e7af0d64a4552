"""Rewrites that look at one node of a static graph. Targets are made of them, and so is the lowering of masks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.types import loosen
from graphgear.errors import InvariantError
from graphgear.ir.edits import Edit
from graphgear.ir.replacing import take_over
from graphgear.operators.call import Clash
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.symbols import Symbols

Rewrite: TypeAlias = Callable[[Emitter, Node], Value | Sequence[Value] | None]
"""It gives values of the same types for a node's results, or None to leave the node as it is."""


class _Replacement(NamedTuple):
    old: Node
    new: list[Node]
    results: dict[Value, Value]
    rewrite: Rewrite


def rewrite_nodes(
    graph: Graph, rewrites: Sequence[Rewrite], knowledge: Knowledge, is_shown: Callable[[Node], bool]
) -> list[Rewrite]:
    """Show each node to the rewrites, until one takes it. Return those that took one."""
    b, replacements = Emitter(graph, knowledge, Symbols()), []
    for node in graph.nodes:
        graph.move_to_end(node)  # So the new nodes stand before its readers, and no edit has to sort them again.
        if is_shown(node) and (replacement := _replacement(b, node, rewrites)):
            replacements.append(replacement)
    with Edit() as edit:
        for old, new, results, _ in reversed(replacements):  # A stand-in may itself be replaced, but only earlier.
            take_over(edit, [old], new, results)
    return [replacement.rewrite for replacement in replacements]


def name_of(rewrite: Rewrite) -> str:
    return getattr(rewrite, "__name__", repr(rewrite))


def _replacement(b: Emitter, node: Node, rewrites: Sequence[Rewrite]) -> _Replacement | None:
    for rewrite in rewrites:
        b.label, node_count = node.label.derived(name_of(rewrite)), b.graph.node_count
        try:
            given = rewrite(b, node)
        except Clash as clash:
            raise _wrong(rewrite, node, f"wrote a node that cannot run: {clash}") from None
        if given is not None:
            results = _stand_ins(node, [given] if isinstance(given, Value) else given, rewrite)
            return _Replacement(node, b.graph.added_since(node_count), results, rewrite)
    return None


def _stand_ins(node: Node, given: Sequence[Value], rewrite: Rewrite) -> dict[Value, Value]:
    results = {}
    for slot, old in enumerate(node.outputs):
        if old.is_used:
            results[old] = new = given[slot] if slot < len(given) else ABSENT
            if loosen(new.type) != loosen(old.type):
                raise _wrong(rewrite, node, f"gave {new.type or 'no typed value'} in the place of {old.type}")
    return results


def _wrong(rewrite: Rewrite, node: Node, what: str) -> InvariantError:
    return InvariantError(f"the rewrite {name_of(rewrite)} {what}", node=node.describe())
