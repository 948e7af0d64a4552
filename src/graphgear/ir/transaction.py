"""The primitives under every edit. Each keeps the graph well formed and writes an undo log."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, wraps
from types import TracebackType
from typing import Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from graphgear.core.analyses import ancestors, definition_of, free_variables
from graphgear.core.graph import DEFAULT, Graph, Node, Parameter, Value, now
from graphgear.core.program import Program
from graphgear.errors import EditError
from graphgear.ir.arguments import Arguments, require_kind
from graphgear.ir.history import Change, Owner, forget_orphans, open_log, owned_by

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Self = TypeVar("_Self", bound="Transaction")


class _OpenEdit(NamedTuple):
    start: int
    """The length of the log when it began."""
    began: int
    outer: list[Change] | None
    roots: list[Owner]


class Transaction:
    """A `with` block whose changes are undone, newest first, if it ends with an exception. Blocks nest.

    It undoes the edits and passes in its program, or without one in all that existed when it began, and whatever was
    edited through its own methods. Changes to anything else stay.
    """

    def __init__(self, program: Program | None = None) -> None:
        if program is not None:
            require_kind(program, Program, "Edit")
        self._program = program
        self._log: list[Change] = []
        self._blocks: list[_OpenEdit] = []
        self._is_in_step = False

    def __enter__(self) -> Self:
        outer, program = open_log.get(), self._program
        self._log = [] if outer is None else outer
        self._blocks.append(_OpenEdit(len(self._log), now(), outer, [] if program is None else [program, program.main]))
        open_log.set(self._log)
        if program is not None:  # Its own fields are plain attributes, which a pass may set directly.
            self._record(partial(_restore, program, dict(vars(program)), dict(program.opsets)), program)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        block = self._blocks.pop()
        open_log.set(block.outer)
        if error is not None and (log := self._log):
            self._roll_back(block, log)
        if not self._blocks:
            self._log = []

    def _roll_back(self, block: _OpenEdit, log: list[Change]) -> None:
        changes = log[block.start :]
        roots = block.roots + [change.owner for change in changes if change.maker is self]
        if self._program is None:
            roots += [change.owner for change in changes if change.owner and change.owner._birth < block.began]
        is_own = owned_by(roots, changes)
        undone = [change for change in changes if is_own(change.owner)]
        for change in reversed(undone):
            change.undo()
        log[block.start :] = [change for change in changes if not is_own(change.owner)]
        forget_orphans(undone, block.began)

    def _record(self, undo: Callable[[], object], owner: Owner, operands: Sequence[Value] = ()) -> None:
        self._log.append(Change(undo, owner, self, operands))

    def _assign(self, owner: object, attribute: str, value: object) -> None:
        home = owner if isinstance(owner, Graph | Program) else getattr(owner, "graph", None)
        self._record(partial(setattr, owner, attribute, getattr(owner, attribute)), home)
        setattr(owner, attribute, value)

    def _adopt(self, nodes: Iterable[Node], *, at_end: bool = False) -> None:
        """Take over nodes that were just appended, and move each up to follow what it depends on."""
        nodes = list(nodes)
        for node in nodes:
            self._record(partial(_unlink, node), node.graph, node.inputs)
        for node in nodes:
            needs = [need for value in node.inputs for need in _needs(value)]
            if not at_end:
                local = [definition_of(need) for need in needs if need.graph is node.graph]
                _move(node, 1 + max((first._position for first in (*local, *node.after) if first), default=0))
            for need in needs:
                self._order_read(need, node)

    def _detach(self, node: Node) -> None:
        _unlink(node)
        self._record(partial(_link, node), node.graph, node.inputs)

    def _rewire(self, node: Node, inputs: list[Value]) -> None:
        old = node.inputs
        self._record(partial(_set_inputs, node, old), node.graph, old + inputs)
        _set_inputs(node, inputs)
        kept = set(old)
        for value in inputs:
            if value not in kept:
                for need in _needs(value):
                    self._order_read(need, node)

    def _set_default(self, parameter: Parameter, value: Value | None) -> None:
        if parameter._default is not None:
            self._rewire(parameter._default, [])
        holder = None if value is None else Node(DEFAULT, [], parameter.graph)
        self._assign(parameter, "_default", holder)
        if holder is not None and value is not None:
            holder.outputs, holder._position = [parameter], 0
            self._rewire(holder, [value])

    def _set_control(self, first: Node, then: Node, *, present: bool) -> None:
        if (first in then.after) != present:
            self._assign(then, "after", (*then.after, first) if present else _without(then.after, first))
            self._assign(first, "before", (*first.before, then) if present else _without(first.before, then))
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
            self._record(partial(_move, node, node._position), node.graph)
            _move(node, floors.pop(node))
            for follower in _followers(node):
                if follower._position <= node._position and follower is not node.graph.result:
                    if follower not in floors:
                        heapq.heappush(waiting, (follower._position, follower._serial, follower))
                    floors[follower] = max(floors.get(follower, 0), node._position + 1)


def atomic(
    method: Callable[Concatenate[_Self, _Arguments], _Result],
) -> Callable[Concatenate[_Self, _Arguments], _Result]:
    """Make a method one step: its arguments are checked, and if it fails it has changed nothing."""
    arguments = Arguments(method)

    @wraps(method)
    def step(self: _Self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if self._is_in_step:
            return method(self, *args, **kwargs)
        given, by_name = arguments.checked((self, *args), kwargs)
        between_steps, log = self._log, open_log.get()
        self._log = log = [] if log is None else log
        start, self._is_in_step = len(log), True
        try:
            return method(*given, **by_name)
        except BaseException:
            while len(log) > start:
                log.pop().undo()
            raise
        finally:
            self._log, self._is_in_step = between_steps, False

    return step


def _restore(program: Program, fields: dict[str, object], opsets: dict[str, int]) -> None:
    vars(program).update(fields)
    program.opsets.clear()
    program.opsets.update(opsets)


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
        if value not in kept:
            value._remove_user(node)
    node.inputs = inputs
    for value in inputs:
        value._add_user(node)


def _link(node: Node) -> None:
    node.graph._members[node] = None
    node.graph._order = None
    _set_inputs(node, node.inputs)


def _unlink(node: Node) -> None:
    del node.graph._members[node]
    node.graph._order = None
    for value in node.inputs:
        value._remove_user(node)
