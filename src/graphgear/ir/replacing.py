"""Putting new nodes in the place of old ones. Patterns and opset conversion both end here."""

from collections.abc import Mapping, Sequence

from graphgear.core.graph import Node, Value
from graphgear.ir.edits import Edit


def take_over(edit: Edit, old: Sequence[Node], new: Sequence[Node], results: Mapping[Value, Value]) -> None:
    """Remove `old`, which are in order, and let `new` have their names and their control edges.

    `results` gives a stand-in for each of their results that is still read.
    """
    leaving, made = set(old), set(new)
    earlier = [first for node in old for first in node.after if first not in leaving]
    later = [then for node in old for then in node.before if then not in leaving]
    stand_ins = list(new)
    for was, now in results.items():
        if now.producer in made:
            edit.assign(now, "name", was.name)
            edit.assign(now, "type", now.type or was.type)
        elif earlier:  # The readers waited for those through the nodes that vanish.
            later += [user for user in was.users if user not in leaving and user.graph is was.graph]
        if now.producer is not None and now.graph is was.graph and now.producer not in stand_ins:
            stand_ins.append(now.producer)
        edit.replace_uses(was, now, [user for user in was.users if user not in leaving])
    for first in earlier:
        for then in (*new, *later):
            edit.add_control_edge(first, then)
    for first in stand_ins:
        for then in later:
            edit.add_control_edge(first, then)
    for node in reversed(old):
        edit.remove(node)
