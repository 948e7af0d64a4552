"""The primitives under every edit. Each keeps the graph well formed and writes an undo log."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import Self

from graphgear.core.analyses import ancestors, definition_of, free_variables
from graphgear.core.graph import DEFAULT, Graph, Node, Parameter, Value
from graphgear.errors import EditError

_Log = list[Callable[[], object]]

# A transaction that opens inside another joins it. Otherwise the outer one could not undo a pass that it called.
_open_log: ContextVar[_Log | None] = ContextVar("open_log", default=None)


class Transaction:
    """A `with` block whose changes are all undone, newest first, if it ends with an exception. Blocks nest."""

    def __init__(self) -> None:
        self._log: _Log = []
        self._blocks: list[tuple[int, _Log | None]] = []

    def __enter__(self) -> Self:
        outer = _open_log.get()
        self._log = [] if outer is None else outer
        self._blocks.append((len(self._log), outer))
        _open_log.set(self._log)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        start, outer = self._blocks.pop()
        _open_log.set(outer)
        while error is not None and len(self._log) > start:
            self._log.pop()()
        if outer is None:
            self._log = []

    def assign(self, owner: object, attribute: str, value: object) -> None:
        """Set an attribute that no edge depends on, such as a name, a type or a program's `main`."""
        self._log.append(partial(setattr, owner, attribute, getattr(owner, attribute)))
        setattr(owner, attribute, value)

    def _adopt(self, nodes: Iterable[Node], *, at_end: bool = False) -> None:
        """Take over nodes that were just appended, and move each up to follow what it depends on."""
        nodes = list(nodes)
        self._log += [partial(_unlink, node) for node in nodes]
        for node in nodes:
            needs = [need for value in node.inputs for need in _needs(value)]
            if not at_end:
                local = [definition_of(need) for need in needs if need.graph is node.graph]
                _move(node, 1 + max((first._position for first in (*local, *node.after) if first), default=0))
            for need in needs:
                self._order_read(need, node)

    def _detach(self, node: Node) -> None:
        _unlink(node)
        self._log.append(partial(_link, node))

    def _rewire(self, node: Node, inputs: list[Value]) -> None:
        old = node.inputs
        _set_inputs(node, inputs)
        self._log.append(partial(_set_inputs, node, old))
        kept = set(old)
        for value in inputs:
            if value not in kept:
                for need in _needs(value):
                    self._order_read(need, node)

    def _set_default(self, parameter: Parameter, value: Value | None) -> None:
        if parameter._default is not None:
            self._rewire(parameter._default, [])
        holder = None if value is None else Node(DEFAULT, [], parameter.graph)
        self.assign(parameter, "_default", holder)
        if holder is not None and value is not None:
            holder.outputs, holder._position = [parameter], 0
            self._rewire(holder, [value])

    def _set_control(self, first: Node, then: Node, *, present: bool) -> None:
        if (first in then.after) != present:
            self.assign(then, "after", (*then.after, first) if present else _without(then.after, first))
            self.assign(first, "before", (*first.before, then) if present else _without(first.before, then))
            if present:
                self._order(first, then)

    def _order_read(self, value: Value, reader: Node) -> None:
        """Check that `reader` can see `value`, and see to it that it runs later."""
        home = value.graph
        if home is None:
            return
        if not (home.holds(value.producer) if value.producer else value in home.parameters):
            raise EditError(
                f'"{value.name}" has been removed from "{home.name}"', fix="Use the value that replaced it."
            )
        if home is not reader.graph and home not in ancestors(reader.graph):
            raise _out_of_scope(value, reader.graph)
        definition = definition_of(value)
        for stand_in in _stand_ins(reader, value):
            if definition is not None:
                self._order(definition, stand_in)

    def _order(self, first: Node, then: Node) -> None:
        """Move `then` and whatever follows from it behind `first`. To meet `first` on the way is to find a cycle."""
        if then._position > first._position or then is then.graph.result:
            return
        floors = {then: first._position + 1}
        # In the old order, so that each node is moved once.
        waiting = [(then._position, then._serial, then)]
        while waiting:
            node = heapq.heappop(waiting)[2]
            if node is first:
                raise EditError(
                    f"the edit would make a cycle through {first.describe()}",
                    fix="A node cannot depend on its own result. Leave it out of the users that you rewire.",
                )
            self._log.append(partial(_move, node, node._position))
            _move(node, floors.pop(node))
            for follower in _followers(node):
                if follower._position <= node._position and follower is not node.graph.result:
                    if follower not in floors:
                        heapq.heappush(waiting, (follower._position, follower._serial, follower))
                    floors[follower] = max(floors.get(follower, 0), node._position + 1)


def _needs(value: Value) -> list[Value]:
    """What must exist before `value` can be read. A closure needs all that it captures."""
    if isinstance(value, Graph):
        return free_variables(value, total=True) if value.parent else []
    return [value]


def _stand_ins(reader: Node, value: Value) -> Iterator[Node]:
    """The nodes of the value's own graph that need it because `reader` does: `reader`, or users of its closure."""
    readers, seen = [reader], set()
    for node in readers:
        if node.graph is value.graph:
            yield node
        elif node.graph not in seen:
            if not any(outer is value.graph for outer in ancestors(node.graph)):
                raise _out_of_scope(value, node.graph)
            seen.add(node.graph)
            readers += node.graph.users


def _followers(node: Node) -> Iterator[Node]:
    yield from node.before
    for value in node.outputs:
        for user in value.users:
            yield from _stand_ins(user, value)


def _out_of_scope(value: Value, graph: Graph) -> EditError:
    home = value.graph.name if value.graph else ""
    return EditError(
        f'"{value.name}" belongs to the graph "{home}", and cannot be seen from "{graph.name}"',
        fix="Return it from its graph, or pass it as an argument.",
    )


def _without(nodes: tuple[Node, ...], gone: Node) -> tuple[Node, ...]:
    return tuple(node for node in nodes if node is not gone)


def _move(node: Node, position: int) -> None:
    node._position = position
    node.graph._end = max(node.graph._end, position)
    node.graph._order = None


def _set_inputs(node: Node, inputs: list[Value]) -> None:
    kept = set(inputs)
    for value in node.inputs:
        if value._users is not None and value not in kept:
            value._users.pop(node, None)
    node.inputs = inputs
    for value in inputs:
        if value._users is not None:
            value._users[node] = None


def _link(node: Node) -> None:
    node.graph._members[node] = None
    node.graph._order = None
    _set_inputs(node, node.inputs)


def _unlink(node: Node) -> None:
    del node.graph._members[node]
    node.graph._order = None
    for value in node.inputs:
        if value._users is not None:
            value._users.pop(node, None)
