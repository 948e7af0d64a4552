"""The edits. Each is made whole or not at all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from graphgear.core.analyses import unused_graphs
from graphgear.core.graph import ABSENT, DEFAULT, RETURN, Graph, Node, Parameter, Value
from graphgear.core.labels import NO_LABEL, Label, Notes, Origin, Port
from graphgear.core.naming import NamePool
from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type, dims_of, dtype_code
from graphgear.errors import EditError
from graphgear.ir.arguments import require_kind
from graphgear.ir.readers import nodes_that_run
from graphgear.ir.retyping import Earlier, Retyping, is_stale
from graphgear.ir.transaction import Transaction, atomic
from graphgear.ir.typed import append_typed

_EDGES = ("inputs", "outputs", "after", "before", "producer", "graph", "result")
_ATTRIBUTE_KINDS: dict[str, Any] = {
    "name": str, "type": Type | None, "layout": str, "label": Label, "notes": Notes, "op": Op, "main": Graph,
    "ports": Sequence[Port], "opsets": Mapping[str, int],
}  # fmt: skip


class Edit(Transaction):
    """Changes to graphs. In `with Edit(program) as edit:` they commit together, or an exception undoes them all.

    A wrong argument raises `EditError`, as does an edit that would make a cycle, read across scopes wrongly or leave a
    dangling use. An edit that changes a value's type changes the types that were inferred from it.
    """

    # Names, types and labels.

    @atomic
    def assign(self, owner: object, attribute: str, value: Any) -> None:
        """Set an attribute that no edge depends on, such as a name, a type or a program's `main`."""
        what = f'the "{attribute}" of a {type(owner).__name__}'
        is_derived = isinstance(getattr(type(owner), attribute, None), property)
        if attribute in _EDGES or is_derived or not hasattr(owner, attribute) or owner is ABSENT:
            fix = "Edges have edits of their own, and a node's name is in its label."
            raise EditError(f"{what} cannot be assigned", fix=fix)
        require_kind(value, _ATTRIBUTE_KINDS.get(attribute, Any), what)
        self._assign(owner, attribute, value)

    @atomic
    def set_type(self, value: Value, type_: Type | None) -> None:
        """Type an input, or a result that inference cannot. The types that were inferred from it follow."""
        if value.graph is None or isinstance(value, Graph):
            raise EditError(f'the type of "{value.name}" cannot be set', fix="Give a parameter or a node's result.")
        old = value.type
        self._assign(value, "type", type_)
        self._retyping().after_new_types({value: old})

    @atomic
    def set_layout(self, value: Value, layout: str) -> None:
        """Record what a value's axes are, as in "NCHW". "" forgets it."""
        if layout and not _is_layout_of(layout, value.type):
            raise EditError(f'"{layout}" is no layout of {value.type or "a value"}', fix="Name each of its axes once.")
        self.assign(value, "layout", layout)

    # Nodes.

    @atomic
    def add(
        self, graph: Graph, op: Op | str, inputs: Sequence[Value], label: Label = NO_LABEL, *, at_end: bool = False
    ) -> Node:
        """Add a node, typed as far as its inputs tell. It stands as early as they allow, unless `at_end` is set."""
        node = append_typed(graph, Op(op) if isinstance(op, str) else op, list(inputs), label)
        self._adopt([node], at_end=at_end)
        return node

    @atomic
    def set_attrs(self, node: Node, /, **attrs: Any) -> None:
        """Set attributes, or remove those given as None."""
        _require_member(node)
        earlier = Earlier(node.op, node.inputs)
        self._assign(node, "op", node.op.with_attrs(**attrs))
        self._retype({node: earlier})

    @atomic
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

    @atomic
    def discard(self, graph: Graph) -> None:
        """If no other graph uses this one, empty it, so that it no longer counts as a user of what it captured."""
        for member in unused_graphs(graph):
            for node in member.readers():
                if member.holds(node):
                    self._detach(node)
                else:
                    self._rewire(node, [])

    @atomic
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
            for then in nodes_that_run(reader, node.graph):
                for first in earlier:
                    if not any(value.producer is first for value in reader.inputs):
                        self._set_control(first, then, present=True)

    @atomic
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
        _require_member(new)
        if new is old:
            raise EditError(f"{old.describe()} cannot replace itself")
        if inputs:
            self.set_inputs(new, _mapped_inputs(old, new, inputs))
        if outputs is None:
            outputs = {slot: slot for slot in range(min(len(old.outputs), len(new.outputs)))}
        for source, slot in outputs.items():
            was, now = _at(old.outputs, source, old), _at(new.outputs, slot, new)
            self.replace_uses(was, now)
            self._assign(now, "name", now.name or was.name)
        if control_edges:
            self.copy_control_edges(old, new)
        self.record_origin(new, [old])
        self.remove(old)

    @atomic
    def record_origin(self, node: Node, sources: Iterable[Node], made_by: str = "") -> None:
        """Note that a node stands for others, and so for all that they stood for."""
        labels = [node.label, *(source.label for source in sources)]
        names = [name for label in labels for name in label.origin.names or (label.name,) if name]
        within = next((label.origin.within for label in labels if label.origin.within), "")
        origin = Origin(tuple(dict.fromkeys(names)), made_by or node.origin.made_by, within)
        self._assign(node, "label", node.label._replace(origin=origin))

    # Data edges.

    @atomic
    def set_input(self, node: Node, slot: int, value: Value) -> None:
        _at(node.inputs, slot, node)
        inputs = list(node.inputs)
        inputs[slot] = value
        self.set_inputs(node, inputs)

    @atomic
    def set_inputs(self, node: Node, inputs: Sequence[Value]) -> None:
        if node.op is RETURN and len(inputs) != len(node.inputs):
            raise EditError("a graph's outputs cannot be added or removed as inputs", fix="Call set_outputs.")
        self._retype(self._read(node, list(inputs)))

    @atomic
    def append_input(self, node: Node, value: Value) -> None:
        self.set_inputs(node, [*node.arguments, value, *node.bodies])

    @atomic
    def remove_input(self, node: Node, slot: int) -> None:
        """Remove an input and close the gap. To keep the slot of an optional input, set it to `ABSENT`."""
        arguments = node.arguments
        _at(arguments, slot, node)
        del arguments[slot]
        self.set_inputs(node, arguments + node.bodies)

    @atomic
    def replace_uses(self, old: Value, new: Value, users: Iterable[Node] | None = None) -> None:
        """Make `users` read `new` for `old`. By default that is every user but the node that makes `new`."""
        if users is None:
            if not old.records_users:
                raise EditError("a constant does not know its users", fix="Pass users=ir.users(constant, graph).")
            users = [user for user in old.users if user is not new.producer]
        earlier: dict[Node, Earlier] = {}
        for user in dict.fromkeys(users):
            if old not in user.inputs:
                raise EditError(f'{user.describe()} does not read "{old.name}"', fix="Choose among its users.")
            earlier |= self._read(user, [new if value is old else value for value in user.inputs])
        self._retype(earlier)

    @atomic
    def insert_on_edge(self, user: Node, slot: int, op: Op | str, *more_inputs: Value) -> Node:
        """Pass one input of a node through a new node."""
        node = self.add(user.graph, op, [_at(user.inputs, slot, user), *more_inputs], user.label.derived("insert"))
        self.set_input(user, slot, node.output)
        return node

    @atomic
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

    @atomic
    def insert_cast(self, user: Node, slot: int, dtype: Any) -> Node:
        """Give a node one input in another element type, named as numpy does."""
        known, code = _type_at(user, slot), _element_type(dtype)
        cast = TensorType(code, dims_of(known))
        return self._insert(user, slot, Op("Cast", {"to": code}), cast, user.inputs[slot].layout)

    @atomic
    def insert_transpose(self, user: Node, slot: int, source: str | None = None, target: str | None = None) -> Node:
        """Give a node one input in another layout, as from "NCHW" to "NHWC". By default `source` is the value's own."""
        known, value = _type_at(user, slot), user.inputs[slot]
        source = source or value.layout
        if not target:
            raise EditError("insert_transpose needs a target layout", fix='Give one, as in target="NHWC".')
        if not source:
            raise EditError(f'no layout is recorded on "{value.name}"', fix="Give a source, or call set_layout.")
        if sorted(source) != sorted(target) or not _is_layout_of(source, known):
            raise EditError(
                f"cannot transpose {known or 'a value'} from {source} to {target}",
                fix="Both layouts must name each of the value's axes once.",
            )
        perm, moved = [source.index(axis) for axis in target], None
        if isinstance(known, TensorType):
            moved = TensorType(known.dtype, known.dims and tuple(known.dims[axis] for axis in perm))
        return self._insert(user, slot, Op("Transpose", {"perm": perm}), moved, target)

    # Control edges.

    @atomic
    def add_control_edge(self, first: Node, then: Node) -> None:
        """Make `then` run after `first`. With a graph's `result` as `then`, this keeps `first` alive."""
        _require_member(first)
        if then is not first.graph.result and not first.graph.holds(then):
            raise EditError("a control edge must join two nodes of one graph", fix="Join the nodes that hold them.")
        self._set_control(first, then, present=True)

    @atomic
    def remove_control_edge(self, first: Node, then: Node) -> None:
        if first not in then.after:
            raise EditError(f"no control edge leads from {first.describe()} to {then.describe()}")
        self._set_control(first, then, present=False)

    @atomic
    def redirect_control_edge(self, edge: tuple[Node, Node], to: tuple[Node, Node]) -> None:
        self.remove_control_edge(*edge)
        self.add_control_edge(*to)

    @atomic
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

    @atomic
    def move_control_edges(self, source: Node, target: Node, *, incoming: bool = True, outgoing: bool = True) -> None:
        self.copy_control_edges(source, target, incoming=incoming, outgoing=outgoing, move=True)

    # Signatures. The graph's callers are not changed.

    @atomic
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
        self._assign(graph, "parameters", list(parameters))

    @atomic
    def set_default(self, parameter: Parameter, value: Value | None) -> None:
        self._set_default(parameter, value)

    @atomic
    def set_outputs(self, graph: Graph, outputs: Sequence[Value], names: Sequence[str] | None = None) -> None:
        """Set what a graph returns. A value that it returned before keeps its name, unless `names` is given."""
        declared = dict(zip(graph.outputs, graph.ports))
        ports = [declared.get(value, Port(value.name)) for value in outputs]
        if names is None:
            ports = _named_apart(graph, outputs, ports)
        else:
            if len(names) != len(outputs):
                raise EditError(f"{len(names)} names were given for {len(outputs)} outputs")
            ports = [port._replace(name=name) for port, name in zip(ports, names)]
        earlier = self._read(graph.result, list(outputs))
        self._assign(graph, "ports", tuple(ports))
        if graph.is_used and len(earlier.get(graph.result, graph.result).inputs) == len(outputs):
            self._retype(earlier)

    def _read(self, node: Node, inputs: list[Value]) -> dict[Node, Earlier]:
        """Rewire a node. Return it with what it was, if its types may have gone stale."""
        if node.op is not RETURN and node.op is not DEFAULT:
            _require_member(node)
        old = node.inputs
        self._rewire(node, inputs)
        return {node: Earlier(node.op, old)} if node.op is RETURN or is_stale(node, old) else {}

    def _retype(self, earlier: Mapping[Node, Earlier]) -> None:
        if earlier:
            self._retyping().after_change_of(earlier)

    def _retyping(self) -> Retyping:
        return Retyping(self, self._program.opsets if self._program else None)

    def _insert(self, user: Node, slot: int, op: Op, type_: Type | None, layout: str) -> Node:
        """`type_` serves where the input has none to infer it from."""
        node = self.add(user.graph, op, [user.inputs[slot]], user.label.derived("insert"))
        node.output.type, node.output.layout = node.output.type or type_, layout
        self.set_input(user, slot, node.output)
        return node


def _mapped_inputs(old: Node, new: Node, slots: Mapping[int, int]) -> list[Value]:
    """The inputs of `new`, with those of `old` put in. Slots past its last are added before its bodies."""
    if len(set(slots.values())) < len(slots):
        raise EditError(f"two inputs of {old.describe()} are mapped to one slot")
    inputs = list(new.inputs)
    for slot, source in sorted((slot, source) for source, slot in slots.items()):
        if slot == len(inputs):
            inputs.insert(slot - len(new.op.bodies), _at(old.inputs, source, old))
        else:
            _at(inputs, slot, new)
            inputs[slot] = _at(old.inputs, source, old)
    return inputs


def _named_apart(graph: Graph, outputs: Sequence[Value], ports: Sequence[Port]) -> list[Port]:
    """A new output goes by its value's name, unless that is empty or is another input's or output's."""
    old, pool = set(graph.outputs), NamePool()
    pool.taken |= {parameter.name for parameter in graph.parameters}
    pool.taken |= {port.name for value, port in zip(outputs, ports) if value in old}
    named = {}
    for index, (value, port) in enumerate(zip(outputs, ports)):
        if value not in named:
            keeps_name = value in old or value in graph.parameters
            named[value] = port if keeps_name else port._replace(name=pool.fresh(port.name or f"output_{index}"))
    return [named[value] for value in outputs]


def _type_at(node: Node, slot: int) -> Type | None:
    """The type of an input. Until types are inferred, an output has only the one that its graph declares."""
    value = _at(node.inputs, slot, node)
    return value.type or (node.graph.ports[slot].type if node.op is RETURN else None)


def _element_type(dtype: npt.DTypeLike) -> int:
    try:
        if dtype is not None:  # numpy takes None for float64.
            return dtype_code(np.dtype(dtype))
    except (TypeError, KeyError):
        pass
    raise EditError(f"{dtype!r} is no element type of ONNX", fix='Give a numpy dtype, such as "float16".')


def _is_layout_of(layout: str, type_: Type | None) -> bool:
    dims = dims_of(type_)
    return len(set(layout)) == len(layout) == len(layout if dims is None else dims)


def _require_member(node: Node) -> None:
    if not node.graph.holds(node):
        raise EditError(f'{node.describe()} is not a node of "{node.graph.name}"', fix="It may have been removed.")


def _at(values: Sequence[Value], slot: int, node: Node) -> Value:
    if not 0 <= slot < len(values):
        raise EditError(f"{node.describe()} has no slot {slot}", fix=f"Give a slot below {len(values)}.")
    return values[slot]
