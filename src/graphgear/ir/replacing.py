"""Putting new nodes in the place of old ones. Patterns, opset conversion and inlining all end here."""

from collections.abc import Mapping, Sequence

from graphgear.core.graph import Node, Value
from graphgear.ir.edits import Edit
from graphgear.ir.readers import local_readers


def take_over(edit: Edit, old: Sequence[Node], new: Sequence[Node], results: Mapping[Value, Value]) -> None:
    """As `replace_in_order`, and the new results have the names of the old."""
    made = set(new)
    for was, now in results.items():
        if now.producer in made:
            edit.assign(now, "name", was.name)
            edit.assign(now, "type", now.type or was.type)
    replace_in_order(edit, old, new, results)


def replace_in_order(edit: Edit, old: Sequence[Node], new: Sequence[Node], results: Mapping[Value, Value]) -> None:
    """Remove `old`, which are in order, and keep each order that led through them by a control edge.

    `results` gives a stand-in for each of their results that is still read.
    """
    graph, leaving, made = old[0].graph, set(old), set(new)
    earlier = [first for node in old for first in node.after if first not in leaving]
    later = [then for node in old for then in node.before if then not in leaving]
    # No new node stands between `earlier` and these readers, nor between these producers and `later`.
    readers = [
        reader
        for was, now in results.items()
        if earlier and now.producer not in made
        for reader in local_readers(was)
        if reader not in leaving
    ]
    still_read = {value.producer for node in new for value in node.inputs}
    producers = [
        value.producer
        for value in (*(value for node in old for value in node.inputs), *results.values())
        if value.producer and value.graph is graph and value.producer not in leaving | still_read
    ]
    for was, now in results.items():
        edit.replace_uses(was, now, [user for user in was.users if user not in leaving])
    for first in earlier:
        for then in (*new, *readers, *later):
            edit.add_control_edge(first, then)
    for then in later:
        for first in (*new, *producers):
            edit.add_control_edge(first, then)
    for node in reversed(old):
        edit.remove(node)
