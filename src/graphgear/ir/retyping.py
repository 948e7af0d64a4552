"""Keeping recorded types right when an edit changes what a node does or reads.

A recorded type may say more than one node's inference can, so it stands unless that inference tells the difference.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from graphgear.core.analyses import ancestors, call_sites, resolve_function
from graphgear.core.graph import ABSENT, DEFAULT, RETURN, Constant, Graph, Node, Value
from graphgear.core.op import CALL, Op
from graphgear.core.types import TensorType, Type, contradicts, dims_of, without_symbols
from graphgear.ir.transaction import Transaction
from graphgear.ir.typed import inferred_types
from graphgear.operators.call import Clash
from graphgear.operators.table import operator_of


class Earlier(NamedTuple):
    """A node as it was."""

    op: Op
    inputs: Sequence[Value]


def may_differ(old: Value, new: Value) -> bool:
    """Whether what was inferred from `old` may not hold for `new`. A value without a type is taken to be alike."""
    if old is ABSENT or new is ABSENT or isinstance(new, Graph):
        return old is not new
    was, now = old.type, new.type
    if was is None or now is None or was == now:
        return False
    if contradicts(was, now):
        return True
    if not isinstance(was, TensorType) or not isinstance(now, TensorType):
        return False
    elements = zip_longest(was.elements or (), now.elements or ())
    named_sizes = [(a, b) for a, b in zip(was.dims or (), now.dims or ()) if isinstance(b, str)]
    return any(a is not None and a != b for a, b in (*elements, *named_sizes))


def is_stale(node: Node, old: Sequence[Value]) -> bool:
    """Whether the types of a node that read `old` until now need another look."""
    if len(old) != len(node.inputs):
        return True
    sizing = operator_of(node.op).sizing  # The type of a list of scales does not show what it holds.
    return any(
        was is not now and (may_differ(was, now) or (slot in sizing and isinstance(was, Constant)))
        for slot, (was, now) in enumerate(zip(old, node.inputs))
    )


class Retyping:
    """One change, followed downstream for as long as it changes types."""

    def __init__(self, edit: Transaction, opsets: Mapping[str, int] | None) -> None:
        self._edit = edit
        self._opsets = opsets
        self._old_types: dict[Value, Type | None] = {}
        self._earlier: dict[Node, Earlier] = {}
        self._waiting: list[tuple[int, int, int, int, Node]] = []
        self._queued: set[Node] = set()
        self._seen_graphs: set[Graph] = set()

    def after_change_of(self, nodes: Mapping[Node, Earlier]) -> None:
        self._earlier |= nodes
        self._visit_later(nodes)
        self._run()

    def after_new_types(self, old_types: Mapping[Value, Type | None]) -> None:
        self._old_types |= old_types
        self._visit_later(user for value in old_types for user in value.users)
        self._run()

    def _visit_later(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._queued:
                self._queued.add(node)
                depth = sum(1 for _ in ancestors(node.graph))
                position = node.graph._end + 1 if node.op is RETURN else node._position
                heapq.heappush(self._waiting, (depth, node.graph._birth, position, node._serial, node))

    def _run(self) -> None:
        while self._waiting:
            node = heapq.heappop(self._waiting)[-1]
            self._queued.remove(node)
            op, inputs = self._earlier.get(node) or Earlier(node.op, node.inputs)
            before = [Value("", self._old_types[value]) if value in self._old_types else value for value in inputs]
            if node.op is RETURN:
                self._returned(node.graph, before)
            elif node.op is not DEFAULT:
                self._computed(node, Earlier(op, before))

    def _computed(self, node: Node, earlier: Earlier) -> None:
        types = self._inferred(node.op, node.inputs)
        if types is None:
            return  # The node cannot run as it is, and the next edit may put that right.
        if any(types):
            for value, type_, was in zip(node.outputs, types, self._inferred(*earlier) or [None] * len(types)):
                is_new = may_differ(value, Value("", type_)) if was is None else type_ != was
                if is_new or value in self._old_types or value.type is None:
                    self._set(value, type_)
        elif node.op is not earlier.op or any(map(self._is_lost, earlier.inputs, node.inputs)):
            self._pass_to_body(node, earlier)
            for value in node.outputs:
                self._set(value, None)

    def _is_lost(self, old: Value, new: Value) -> bool:
        was_cleared = new.type is None and self._old_types.get(new) is not None
        return was_cleared or contradicts(old.type, new.type) or (isinstance(new, Graph) and new is not old)

    def _pass_to_body(self, node: Node, earlier: Earlier) -> None:
        """A body declares the types of its arguments again. A function that others call too is left alone."""
        if node.kind not in ("Loop", "Scan", "SequenceMap", CALL):
            return
        is_call = node.kind == CALL
        known = resolve_function(node.inputs[0 if is_call else -1])
        if known is None or len(call_sites(known[0])) > 1:
            return
        parameters = known[0].parameters[len(known[1]) :]
        for parameter, old, new in zip(parameters, earlier.inputs[is_call:], node.arguments[is_call:]):
            if parameter.type is not None and self._is_lost(old, new):
                is_whole = node.kind in ("Loop", CALL)  # The others may pass one slice or item at a time.
                part = TensorType(new.type.dtype) if isinstance(new.type, TensorType) else None
                self._set(parameter, without_symbols(new.type) if is_whole else part)

    def _returned(self, graph: Graph, before: Sequence[Value]) -> None:
        changed = [
            self._is_lost(old, new) or may_differ(old, new) or contradicts(port.type, new.type)
            for port, old, new in zip(graph.ports, before, graph.outputs)
        ]
        if not any(changed):
            return
        # Where nothing is known, what the graph declares is still the best guess.
        ports = [
            port._replace(type=value.type) if is_new and port.type and value.type else port
            for port, value, is_new in zip(graph.ports, graph.outputs, changed)
        ]
        self._edit._assign(graph, "ports", tuple(ports))
        if graph not in self._seen_graphs:
            self._seen_graphs.add(graph)
            for value in [value for site in call_sites(graph) for value in site.outputs]:
                self._set(value, None)

    def _inferred(self, op: Op, inputs: Sequence[Value]) -> list[Type | None] | None:
        try:
            return inferred_types(op, inputs, self._opsets)
        except Clash:
            return None

    def _set(self, value: Value, type_: Type | None) -> None:
        if type_ != value.type:
            self._old_types.setdefault(value, value.type)
            if value.layout and dims_of(type_) != dims_of(value.type):
                self._edit._assign(value, "layout", "")
            self._edit._assign(value, "type", type_)
            self._visit_later(value.users)
