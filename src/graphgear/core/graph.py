"""Values, nodes and graphs.

Read them freely. Build a new graph with `Builder` or `Graph.append`, and change an existing one through `Edit`.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count, islice
from operator import attrgetter
from typing import Any, Final, NamedTuple

import numpy.typing as npt

from graphgear.core.labels import NO_LABEL, NO_NOTES, Label, Notes, Origin, Port
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, TensorType, Type

RETURN: Final = Op("graphgear.Return", results=0)
DEFAULT: Final = Op("graphgear.Default")

POSITION_GAP: Final = 1 << 20
"""The room between appended nodes, in which an edit can place others without moving any."""

now: Final = count().__next__
"""A number above all that it gave before. By it a transaction tells what was made after it began."""

_NOT_RECORDED: Final[dict["Node", None]] = {}
"""In place of the users of a value that all programs share. It stays empty."""


class Use(NamedTuple):
    node: "Node"
    slot: int


class Value:
    """A result of a node, or one of the subclasses: a parameter, a constant or a graph."""

    __slots__ = ("_users", "graph", "layout", "name", "producer", "type")

    def __init__(
        self,
        name: str,
        type_: Type | None = None,
        graph: "Graph | None" = None,
        producer: "Node | None" = None,
        layout: str = "",
    ) -> None:
        self.name = name
        self.type = type_
        self.graph = graph
        self.producer = producer
        self.layout = layout
        """A letter for each axis, as in "NCHW", or "" if none is recorded."""
        # Most values have one user. A dict for each would be a fifth of all that Python's collector has to scan.
        self._users: Node | dict[Node, None] | None = None

    @property
    def users(self) -> list["Node"]:
        """The nodes that read it, in any graph. Being a graph's output counts, as a read by its `result` node.

        Constants are shared between programs and so record no users: ask `users(constant, graph)`.
        """
        return [self._users] if isinstance(self._users, Node) else list(self._users or ())

    @property
    def uses(self) -> list[Use]:
        return [Use(node, slot) for node in self.users for slot, value in enumerate(node.inputs) if value is self]

    @property
    def is_used(self) -> bool:
        return bool(self._users)

    @property
    def records_users(self) -> bool:
        return self._users is not _NOT_RECORDED

    def _has_user(self, node: "Node") -> bool:
        return node in self._users if isinstance(self._users, dict) else node is self._users

    def _add_user(self, node: "Node") -> None:
        if self._users is None:
            self._users = node
        elif isinstance(self._users, Node):
            self._users = {self._users: None, node: None}
        elif self._users is not _NOT_RECORDED:
            self._users[node] = None

    def _remove_user(self, node: "Node") -> None:
        if self._users is node:
            self._users = None
        elif isinstance(self._users, dict):
            self._users.pop(node, None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}{f': {self.type}' if self.type else ''}>"


ABSENT: Final = Value("")
"""Stands in the slot of an optional input that is left out."""
ABSENT._users = _NOT_RECORDED


def without_trailing_gaps(inputs: Sequence[Value]) -> list[Value]:
    """Optional inputs at the end may be absent or left out, which means the same."""
    kept = list(inputs)
    while kept and kept[-1] is ABSENT:
        kept.pop()
    return kept


def are_all_read(nodes: Iterable["Node"]) -> bool:
    """Whether the first result of each node is used, which shows at little cost that none is dead."""
    return all(node.outputs and node.outputs[0]._users for node in nodes)


def element_type(value: Value) -> int:
    """0 unless it is a tensor whose element type is known."""
    return value.type.dtype if isinstance(value.type, TensorType) else 0


class Constant(Value):
    """A tensor that belongs to no graph, and that clones share."""

    __slots__ = ("tensor",)
    type: TensorType

    def __init__(self, tensor: Tensor, name: str = "") -> None:
        self.name = name
        self.type = tensor.type
        self.graph = self.producer = None
        self._users = _NOT_RECORDED
        self.layout = ""
        self.tensor = tensor

    def numpy(self) -> Array:
        return self.tensor.numpy()


def constant(values: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str = "") -> Constant:
    return Constant(Tensor.of(values, dtype), name)


class Parameter(Value):
    __slots__ = ("_default", "notes")
    graph: "Graph"

    def __init__(self, name: str, type_: Type | None, graph: "Graph", notes: Notes = NO_NOTES) -> None:
        super().__init__(name, type_, graph)
        self.notes = notes
        # A node outside the graph's list, so that a default is a use like any other.
        self._default: Node | None = None

    @property
    def default(self) -> Value | None:
        """What it is when no argument is given: a constant, or a value that the graph computes or captures."""
        return self._default.inputs[0] if self._default else None


class Node:
    __slots__ = ("_position", "_serial", "after", "before", "graph", "inputs", "label", "op", "outputs")

    def __init__(self, op: Op, inputs: list[Value], graph: "Graph", label: Label = NO_LABEL) -> None:
        self.op = op
        self.inputs = inputs
        self.outputs: list[Value] = []
        self.graph = graph
        self.label = label
        self.after: tuple[Node, ...] = ()
        """Control edges: nodes of the same graph that must run first."""
        self.before: tuple[Node, ...] = ()
        """The same edges, seen from their other end."""
        # Above the position of all that the node depends on. Equal positions are ordered by the serial number.
        self._position = self._serial = graph._end = graph._end + POSITION_GAP
        for value in inputs:
            if value._users is None:  # The usual cases are spared a call.
                value._users = self
            elif value._users is not _NOT_RECORDED:
                value._add_user(self)

    @property
    def kind(self) -> str:
        return self.op.kind

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.op.attrs

    @property
    def name(self) -> str:
        return self.label.name

    @property
    def scope(self) -> str:
        return self.label.scope

    @property
    def origin(self) -> Origin:
        return self.label.origin

    @property
    def output(self) -> Value:
        """The first result."""
        return self.outputs[0]

    @property
    def arguments(self) -> list[Value]:
        """The inputs as ONNX counts them: without the bodies."""
        return self.inputs[: len(self.inputs) - len(self.op.bodies)]

    @property
    def bodies(self) -> list[Value]:
        return self.inputs[len(self.inputs) - len(self.op.bodies) :]

    def describe(self) -> str:
        """The node as the user's model names it."""
        return self.label.describe(self.op.name, self.outputs[0].name if self.outputs else "")

    def __repr__(self) -> str:
        return f"<Node {self.describe()}>"


_ORDER_KEY = attrgetter("_position", "_serial")


class Graph(Value):
    """A function, and a value that nodes can take as an input. It may capture values of the graphs around it."""

    __slots__ = (
        "_birth", "_end", "_members", "_order", "flags", "may_read_graphs", "notes", "parameters", "ports", "result",
    )  # fmt: skip

    def __init__(self, name: str, parent: "Graph | None" = None) -> None:
        super().__init__(name, None, parent)
        self._users = {}  # So that each user is added by `_add_user`.
        self.may_read_graphs = False
        """False until one of its nodes is given a graph as an input. Most never are, and need not be searched."""
        self._birth = now()
        self._end = 0
        self._members: dict[Node, None] = {}
        self._order: list[Node] | None = []
        self.parameters: list[Parameter] = []
        self.result = Node(RETURN, [], self)
        """Reads the outputs. It is not among `nodes`, and runs after them all."""
        self.ports: tuple[Port, ...] = ()
        self.flags: dict[str, bool | int | float | str] = {}
        self.notes = NO_NOTES

    @property
    def parent(self) -> "Graph | None":
        return self.graph

    @property
    def outputs(self) -> list[Value]:
        return self.result.inputs

    @property
    def nodes(self) -> list[Node]:
        """The nodes, each after all that it depends on. The list is the caller's, so editing in a loop is safe."""
        if self._order is None:
            self._order = sorted(self._members, key=_ORDER_KEY)
        return self._order.copy()

    def added_since(self, node_count: int) -> list[Node]:
        """The nodes that were appended since the graph had this many."""
        return list(islice(reversed(self._members), len(self._members) - node_count))[::-1]

    @property
    def node_count(self) -> int:
        return len(self._members)

    def holds(self, node: Node) -> bool:
        return node in self._members

    def find(self, *kinds: str) -> list[Node]:
        return [node for node in self.nodes if node.op.kind in kinds]

    def readers(self) -> list[Node]:
        """Everything in the graph that reads a value: its nodes, its parameters' defaults and its result."""
        return [*self.nodes, *(parameter._default for parameter in self.parameters if parameter._default), self.result]

    def _add_user(self, node: Node) -> None:
        super()._add_user(node)
        node.graph.may_read_graphs = True

    # The methods below build a graph front to back. They check nothing and cannot be undone.

    def add_parameter(self, name: str, type_: Type | None = None, notes: Notes = NO_NOTES) -> Parameter:
        self.parameters.append(Parameter(name, type_, self, notes))
        return self.parameters[-1]

    def append(
        self,
        op: Op,
        inputs: list[Value],
        label: Label = NO_LABEL,
        like: Sequence[Value] = (),
        types: Sequence[Type | None] = (),
    ) -> Node:
        """Add a node after all others. Its results are named and typed as those in `like`, unless `types` is given."""
        node = Node(op, inputs, self, label)
        like = like or [ABSENT] * op.results
        if len(like) == 1:
            old = like[0]
            node.outputs = [Value(old.name, types[0] if types else old.type, self, node, old.layout)]
        else:
            node.outputs += [Value(old.name, old.type, self, node, old.layout) for old in like]
            for value, type_ in zip(node.outputs, types):
                value.type = type_
        self._members[node] = None
        if self._order is not None:
            self._order.append(node)
        return node

    def move_to_end(self, node: Node) -> None:
        """Every node that depends on it must be moved after it."""
        self._end += 1
        node._position, self._order = self._end, None

    def finish(self, outputs: Sequence[Value], ports: Sequence[Port] = ()) -> None:
        self.result.inputs = list(outputs)
        self.ports = tuple(ports) or tuple(Port(value.name) for value in outputs)
        for value in outputs:
            value._add_user(self.result)
