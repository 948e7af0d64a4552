"""The one routine that copies a body under a mapping. Clones, inlining, specialising and lowering all call it."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from graphgear.core.analyses import needed_nodes
from graphgear.core.graph import Constant, Graph, Node, Parameter, Value
from graphgear.core.types import Type
from graphgear.errors import EditError
from graphgear.ir.edits import Edit
from graphgear.ir.history import unrecorded
from graphgear.ir.readers import local_readers


class ValueMap(dict[Value, Value]):
    """Old values to new. `outside` is asked, once, about a value that the copied body does not define."""

    __slots__ = ("outside",)

    def __init__(self, outside: Callable[[Value], Value]) -> None:
        self.outside = outside

    def __missing__(self, value: Value) -> Value:
        found = self[value] = self.outside(value)
        return found


class BodyCopier:
    """Appends copies of nodes to `target`. A subclass overrides `emit` to put something else in a node's place."""

    def __init__(self, target: Graph, values: ValueMap, scope: str = "") -> None:
        self.target = target
        self.values = values
        self.scope = scope
        self._stand_ins: dict[Node, list[Node]] = {}
        self._inherited: dict[Node, list[Node]] = {}
        """For a reader of a node that vanished, the copies that it has to wait for in that node's place."""

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """Append whatever takes the node's place, and return what takes the place of its results."""
        label = node.label.under(self.scope) if self.scope else node.label
        return self.target.append(node.op, inputs, label, node.outputs).outputs

    def copy(self, nodes: Iterable[Node]) -> None:
        values, emit, inherited = self.values, self.emit, self._inherited
        for node in nodes:
            inputs = []  # For so few, a loop is quicker than a comprehension.
            for value in node.inputs:
                inputs.append(values[value])
            is_plain = node.outputs and not node.after and not node.before and node not in inherited
            outputs = emit(node, inputs) if is_plain else self._emit_in_order(node, inputs)
            if len(outputs) == 1:
                values[node.outputs[0]] = outputs[0]
            else:
                values.update(zip(node.outputs, outputs))

    def copy_body(self, graph: Graph, nodes: Iterable[Node] | None = None) -> list[Value]:
        """Copy a graph's nodes, or the given ones, and return what its outputs have become."""
        self.copy(graph.nodes if nodes is None else nodes)
        outputs = [self.values[value] for value in graph.outputs]
        self._follow(graph.result, [self.target.result])
        return outputs

    def copy_applied(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Copy a body with arguments for its parameters, and defaults for those that are left over."""
        left_over = graph.parameters[len(arguments) :]
        if len(arguments) > len(graph.parameters) or any(parameter.default is None for parameter in left_over):
            raise EditError(
                f'"{graph.name}" takes {len(graph.parameters)} arguments, but was given {len(arguments)}',
                fix="Give an argument for each parameter that has no default.",
            )
        self.values.update(zip(graph.parameters, arguments))
        if not left_over:
            return self.copy_body(graph)
        outside = self.values.outside
        self.values.outside = lambda value: (
            self.values[value.default]
            if isinstance(value, Parameter) and value.graph is graph and value.default
            else outside(value)
        )
        return self.copy_body(graph)

    def copy_signature(self, graph: Graph, parameters: Iterable[Parameter] | None = None) -> None:
        """Give the target a graph's flags and notes, and copies of its parameters or of the given ones."""
        self.target.flags, self.target.notes = dict(graph.flags), graph.notes
        for old in graph.parameters if parameters is None else parameters:
            self.values[old] = self.target.add_parameter(old.name, old.type, old.notes)
            self.values[old].layout = old.layout

    def bind_signature(self, graph: Graph, bindings: Mapping[Parameter, Type | Constant]) -> None:
        """As `copy_signature`, with new types for some parameters. One that is bound to a constant is left out."""
        self.copy_signature(graph, [old for old in graph.parameters if not isinstance(bindings.get(old), Constant)])
        for old, bound in bindings.items():
            if isinstance(bound, Constant):
                self.values[old] = bound
            else:
                self.values[old].type = bound

    def copy_defaults(self, graph: Graph, home: Graph) -> None:
        """Give the copied parameters, which are in `home`, their defaults. What computes them is copied by now."""
        for old in graph.parameters:
            new = self.values.get(old)
            if old.default is not None and isinstance(new, Parameter) and new.graph is home:
                default = self.values[old.default]
                with unrecorded():
                    Edit().set_default(new, default)

    def copy_needed(self, graph: Graph, values: Iterable[Value], after: Iterable[Node] = ()) -> list[Node]:
        """Copy the nodes that some values need and that have no copy yet, and return the originals."""
        needed = needed_nodes(graph, values, after)
        missing = [node for node in needed if not (node in self._stand_ins or self._has_copy(node))]
        self.copy(missing)
        return missing

    def stand_ins(self, node: Node) -> list[Node]:
        """What has become of a node with control edges or without results."""
        return self._stand_ins.get(node, [])

    def order_across(self, first: Node) -> None:
        """Called for a control edge that leads from a copy to one in another graph. Their calls keep the order."""

    def _has_copy(self, node: Node) -> bool:
        return any(self.values.get(value, value) is not value for value in node.outputs)

    def _emit_in_order(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """Emit a node, and note what it becomes. Its control edges pass to that, or through it if it vanishes."""
        target, start = self.target, self.target.node_count
        outputs = self.emit(node, inputs)
        emitted = target.added_since(start)
        earlier = self._follow(node, emitted)
        self._stand_ins[node] = emitted or earlier + [value.producer for value in outputs if value.producer]
        for old, new in zip(node.outputs, outputs):
            if earlier and new.producer not in emitted:
                for reader in local_readers(old):
                    self._inherited.setdefault(reader, []).extend(earlier)
        return outputs

    def _follow(self, node: Node, copies: list[Node]) -> list[Node]:
        own = [new for old in node.after for new in self._stand_ins.get(old, ())]
        earlier = list(dict.fromkeys(own + self._inherited.get(node, [])))
        for first in earlier:
            for then in copies:
                if first.graph is then.graph:
                    order(first, then)
                else:
                    self.order_across(first)
        return earlier


def order(first: Node, then: Node) -> None:
    """Add a control edge between nodes of a graph that is being built, which already stand in that order."""
    if first not in then.after:
        then.after += (first,)
        first.before += (then,)
