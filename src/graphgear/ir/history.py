"""The log of changes, and which of them a failed block must undo.

A graph does not know its program, and may be in several. So each change names its graph, and the question of whose it
is waits for a rollback: a block that succeeds never searches the program.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

from graphgear.core.analyses import ancestors, reachable_graphs, unused_graphs, used_graphs
from graphgear.core.graph import Graph, Value
from graphgear.core.program import Program

Owner: TypeAlias = Graph | Program | None
"""None for what is shared between programs, such as a constant."""


class Change(NamedTuple):
    undo: Callable[[], object]
    owner: Owner
    maker: object
    """The transaction through which it was made."""
    operands: Sequence[Value] = ()
    """What the changed node read, before or after."""


# A transaction that opens inside another joins it. Otherwise the outer one could not undo a pass that it called.
open_log: ContextVar[list[Change] | None] = ContextVar("open_log", default=None)


@contextmanager
def unrecorded() -> Iterator[None]:
    """For the edits that are part of making a new graph, which no rollback may take apart."""
    token = open_log.set(None)
    try:
        yield
    finally:
        open_log.reset(token)


def owned_by(roots: Sequence[Owner], changes: Sequence[Change]) -> Callable[[Owner], bool]:
    """A test for the roots, every graph that they used during the changes, and the graphs nested in those."""
    found: set[Owner] = {None, *roots}
    if all(change.owner in found for change in changes):
        return found.__contains__
    once_used: defaultdict[Owner, list[Graph]] = defaultdict(list)
    for change in changes:
        once_used[change.owner] += [value for value in change.operands if isinstance(value, Graph)]
    waiting = [root for root in dict.fromkeys(roots) if isinstance(root, Graph)]
    for graph in waiting:
        new = [used for used in dict.fromkeys([*used_graphs(graph), *once_used[graph]]) if used not in found]
        found.update(new)
        waiting += new
    found.update([owner for owner in once_used if isinstance(owner, Graph) and not found.isdisjoint(ancestors(owner))])
    return found.__contains__


def forget_orphans(undone: Sequence[Change], began: int) -> None:
    """New graphs that only the undone changes used must not go on counting as users of the values around them."""
    operands = dict.fromkeys(value for change in undone for value in change.operands if isinstance(value, Graph))
    for start in operands:
        if start._birth > began and not start.is_used:
            family = {graph for graph in reachable_graphs(start) if graph._birth > began}
            for node in [node for graph in unused_graphs(start) if graph in family for node in graph.readers()]:
                for value in node.inputs:
                    if (value if isinstance(value, Graph) else value.graph) not in family:
                        value._remove_user(node)
