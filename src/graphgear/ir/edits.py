"""The edits. Each is made whole or not at all."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import numpy.typing as npt

from graphgear.core.analyses import reachable_graphs
from graphgear.core.graph import DEFAULT, RETURN, Graph, Node, Parameter, Value
from graphgear.core.labels import NO_LABEL, Label, Origin, Port
from graphgear.core.op import Op
from graphgear.core.types import TensorType, dtype_code
from graphgear.errors import EditError
from graphgear.ir.transaction import Transaction
from graphgear.ir.typed import append_typed

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _atomic(
    method: Callable[Concatenate["Edit", _Arguments], _Result],
) -> Callable[Concatenate["Edit", _Arguments], _Result]:
    @wraps(method)
    def in_a_block(self: "Edit", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self:
            return method(self, *args, **kwargs)

    return in_a_block


class Edit(Transaction):
    """Changes to graphs. In `with Edit() as edit:` they commit together, or an exception undoes them all.

    An edit that would make a cycle, read across scopes wrongly or leave a dangling use raises `EditError`.
    """

    # Nodes.

    @_atomic
    def add(
        self, graph: Graph, op: Op | str, inputs: Sequence[Value], label: Label = NO_LABEL, *, at_end: bool = False
    ) -> Node:
        """Add a node, typed as far as its inputs tell. It stands as early as they allow, unless `at_end` is set."""
        node = append_typed(graph, Op(op) if isinstance(op, str) else op, list(inputs), label)
        self._adopt([node], at_end=at_end)
        return node

    @_atomic
    def set_attrs(self, node: Node, /, **attrs: Any) -> None:
        """Set attributes, or remove those given as None."""
        self.assign(node, "op", node.op.with_attrs(**attrs))

    @_atomic
    def remove(self, node: Node) -> None:
        """Remove a node whose results are unused, with its control edges and the bodies that only it used."""
        _require_member(node)
        for value in node.outputs:
            if value.is_used:
                raise EditError(
                    f"cannot remove {node.describe()}: {value.users[0].describe()} still reads it",
                    fix="Replace its uses first, or isolate it.",
                )
        for first in node.after:
            self._set_control(first, node, present=False)
        for then in node.before:
            self._set_control(node, then, present=False)
        self._detach(node)
        for value in node.inputs:
            if isinstance(value, Graph) and value.parent is not None:
                self.discard(value)

    @_atomic
    def discard(self, graph: Graph) -> None:
        """If no other graph uses this one, empty it, so that it no longer counts as a user of what it captured."""
        family = reachable_graphs(graph)
        alive: set[Graph] = set()
        members = set(family)
        for member in family:
            is_root = member.parent is None and member is not graph
            if member not in alive and (is_root or any(user.graph not in members for user in member.users)):
                alive.update(reachable_graphs(member))
        for member in family:
            if member not in alive:
                for node in member.readers():
                    if member.holds(node):
                        self._detach(node)
                    else:
                        self._rewire(node, [])

    @_atomic
    def isolate(self, node: Node, stand_ins: Mapping[int, int] | None = None) -> None:
        """Remove a node and let inputs stand in for its results: `{output: input}`, by default `{0: 0}`.

        Whatever ran before it still runs before whatever ran after it.
        """
        _require_member(node)
        earlier = [*node.after, *(v.producer for v in node.inputs if v.producer and v.graph is node.graph)]
        later = [*node.before, *(user for value in node.outputs for user in value.users)]
        for output, slot in ({0: 0} if stand_ins is None else stand_ins).items():
            self.replace_uses(_at(node.outputs, output, node), _at(node.inputs, slot, node))
        self.remove(node)
        for reader in dict.fromkeys(later):
            for then in self._in_graph(reader, node.graph):
                for first in earlier:
                    if not any(value.producer is first for value in reader.inputs):
                        self._set_control(first, then, present=True)

    @_atomic
    def replace(
        self,
        old: Node,
        new: Node,
        *,
        inputs: Mapping[int, int] | None = None,
        outputs: Mapping[int, int] | None = None,
        control_edges: bool = True,
    ) -> None:
        """Put `new` in the place of `old`, and remove `old`.

        Both maps go from a slot of `old` to a slot of `new`. By default `new` keeps its inputs, and results
        correspond by position.
        """
        for source, slot in (inputs or {}).items():
            if slot == len(new.inputs):
                self.append_input(new, _at(old.inputs, source, old))
            else:
                self.set_input(new, slot, _at(old.inputs, source, old))
        if outputs is None:
            outputs = {slot: slot for slot in range(min(len(old.outputs), len(new.outputs)))}
        for source, slot in outputs.items():
            was, now = _at(old.outputs, source, old), _at(new.outputs, slot, new)
            self.replace_uses(was, now)
            self.assign(now, "name", now.name or was.name)
        if control_edges:
            self.copy_control_edges(old, new)
        self.record_origin(new, [old])
        self.remove(old)

    @_atomic
    def record_origin(self, node: Node, sources: Iterable[Node], made_by: str = "") -> None:
        """Note that a node stands for others, and so for all that they stood for."""
        labels = [node.label, *(source.label for source in sources)]
        names = [name for label in labels for name in label.origin.names or (label.name,) if name]
        within = next((label.origin.within for label in labels if label.origin.within), "")
        origin = Origin(tuple(dict.fromkeys(names)), made_by or node.origin.made_by, within)
        self.assign(node, "label", node.label._replace(origin=origin))

    # Data edges.

    @_atomic
    def set_input(self, node: Node, slot: int, value: Value) -> None:
        _at(node.inputs, slot, node)
        inputs = list(node.inputs)
        inputs[slot] = value
        self.set_inputs(node, inputs)

    @_atomic
    def set_inputs(self, node: Node, inputs: Sequence[Value]) -> None:
        if node.op is RETURN and len(inputs) != len(node.inputs):
            raise EditError("a graph's outputs cannot be added or removed as inputs", fix="Call set_outputs.")
        if node.op is not RETURN and node.op is not DEFAULT:
            _require_member(node)
        self._rewire(node, list(inputs))

    @_atomic
    def append_input(self, node: Node, value: Value) -> None:
        self.set_inputs(node, [*node.arguments, value, *node.bodies])

    @_atomic
    def remove_input(self, node: Node, slot: int) -> None:
        """Remove an input and close the gap. To keep the slot of an optional input, set it to `ABSENT`."""
        arguments = node.arguments
        _at(arguments, slot, node)
        del arguments[slot]
        self.set_inputs(node, arguments + node.bodies)

    @_atomic
    def replace_uses(self, old: Value, new: Value, users: Iterable[Node] | None = None) -> None:
        """Make `users` read `new` for `old`. By default that is every user but the node that makes `new`."""
        if users is None:
            if old._users is None:
                raise EditError("a constant does not know its users", fix="Pass users=ir.users(constant, graph).")
            users = [user for user in old.users if user is not new.producer]
        for user in users:
            if old not in user.inputs:
                raise EditError(f'{user.describe()} does not read "{old.name}"', fix="Choose among its users.")
            self.set_inputs(user, [new if value is old else value for value in user.inputs])

    @_atomic
    def insert_on_edge(self, user: Node, slot: int, op: Op | str, *more_inputs: Value) -> Node:
        """Pass one input of a node through a new node."""
        node = self.add(user.graph, op, [_at(user.inputs, slot, user), *more_inputs], user.label.derived("insert"))
        self.set_input(user, slot, node.output)
        return node

    @_atomic
    def insert_after(
        self, value: Value, op: Op | str, *more_inputs: Value, users: Iterable[Node] | None = None
    ) -> Node:
        """Pass a value through a new node on its way to `users`, by default all of them."""
        chosen = value.users if users is None else list(users)
        homes = {value.graph} if value.graph else {user.graph for user in chosen}
        if len(homes) != 1:
            raise EditError("a constant belongs to no graph", fix="Pass users that are all in one graph.")
        label = value.producer.label.derived("insert") if value.producer else NO_LABEL
        node = self.add(homes.pop(), op, [value, *more_inputs], label)
        self.replace_uses(value, node.output, chosen)
        return node

    @_atomic
    def insert_cast(self, user: Node, slot: int, dtype: npt.DTypeLike) -> Node:
        code = dtype_code(np.dtype(dtype))
        node = self.insert_on_edge(user, slot, Op("Cast", {"to": code}))
        node.output.type = node.output.type or TensorType(code)
        return node

    @_atomic
    def insert_transpose(self, user: Node, slot: int, source: str, target: str) -> Node:
        """Give a node one input in another layout, as from "NCHW" to "NHWC"."""
        known = _at(user.inputs, slot, user).type
        dims = known.dims if isinstance(known, TensorType) else None
        if sorted(source) != sorted(set(target)) or len(source) != len(target if dims is None else dims):
            raise EditError(
                f"cannot transpose {known or 'a value'} from {source} to {target}",
                fix="Both layouts must name each of the value's axes once.",
            )
        perm = [source.index(axis) for axis in target]
        return self.insert_on_edge(user, slot, Op("Transpose", {"perm": perm}))

    # Control edges.

    @_atomic
    def add_control_edge(self, first: Node, then: Node) -> None:
        """Make `then` run after `first`. With a graph's `result` as `then`, this keeps `first` alive."""
        _require_member(first)
        if then is not first.graph.result and not first.graph.holds(then):
            raise EditError("a control edge must join two nodes of one graph", fix="Join the nodes that hold them.")
        self._set_control(first, then, present=True)

    @_atomic
    def remove_control_edge(self, first: Node, then: Node) -> None:
        if first not in then.after:
            raise EditError(f"no control edge leads from {first.describe()} to {then.describe()}")
        self._set_control(first, then, present=False)

    @_atomic
    def redirect_control_edge(self, edge: tuple[Node, Node], to: tuple[Node, Node]) -> None:
        self.remove_control_edge(*edge)
        self.add_control_edge(*to)

    @_atomic
    def copy_control_edges(
        self, source: Node, target: Node, *, incoming: bool = True, outgoing: bool = True, move: bool = False
    ) -> None:
        edges = [(first, source) for first in source.after if incoming]
        edges += [(source, then) for then in source.before if outgoing]
        for edge in edges:
            if move:
                self.remove_control_edge(*edge)
            if target not in edge:
                self.add_control_edge(*(target if end is source else end for end in edge))

    @_atomic
    def move_control_edges(self, source: Node, target: Node, *, incoming: bool = True, outgoing: bool = True) -> None:
        self.copy_control_edges(source, target, incoming=incoming, outgoing=outgoing, move=True)

    # Signatures. The graph's callers are not changed.

    @_atomic
    def set_parameters(self, graph: Graph, parameters: Sequence[Parameter]) -> None:
        """Add, drop or reorder parameters. Make a new one as `Parameter(name, type, graph)`."""
        kept = set(parameters)
        if len(kept) != len(parameters) or any(parameter.graph is not graph for parameter in kept):
            raise EditError(f'the parameters of "{graph.name}" must be its own, each given once')
        dropped = [parameter for parameter in graph.parameters if parameter not in kept]
        for parameter in dropped:
            self._set_default(parameter, None)
        for parameter in dropped:
            if parameter.is_used:
                raise EditError(f'the parameter "{parameter.name}" is still read', fix="Replace its uses first.")
        self.assign(graph, "parameters", list(parameters))

    @_atomic
    def set_default(self, parameter: Parameter, value: Value | None) -> None:
        self._set_default(parameter, value)

    @_atomic
    def set_outputs(self, graph: Graph, outputs: Sequence[Value], names: Sequence[str] | None = None) -> None:
        """Set what a graph returns. A value that it returned before keeps its name, unless `names` is given."""
        declared = dict(zip(graph.outputs, graph.ports))
        ports = [declared.get(value, Port(value.name)) for value in outputs]
        if names is not None:
            if len(names) != len(outputs):
                raise EditError(f"{len(names)} names were given for {len(outputs)} outputs")
            ports = [port._replace(name=name) for port, name in zip(ports, names)]
        self._rewire(graph.result, list(outputs))
        self.assign(graph, "ports", tuple(ports))

    def _in_graph(self, reader: Node, graph: Graph) -> list[Node]:
        """The nodes of `graph` that run `reader`: itself, or those that use the closure that it is in."""
        if reader.graph is graph:
            return [] if reader.op is DEFAULT else [reader]
        return [
            node
            for node in (*graph.nodes, graph.result)
            if any(isinstance(v, Graph) and reader.graph in reachable_graphs(v) for v in node.inputs)
        ]


def _require_member(node: Node) -> None:
    if not node.graph.holds(node):
        raise EditError(f'{node.describe()} is not a node of "{node.graph.name}"', fix="It may have been removed.")


def _at(values: Sequence[Value], slot: int, node: Node) -> Value:
    if not 0 <= slot < len(values):
        raise EditError(f"{node.describe()} has no slot {slot}", fix=f"Give a slot below {len(values)}.")
    return values[slot]
