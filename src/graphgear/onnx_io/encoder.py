"""Graphs as serialised ONNX. Gears differ mostly in their shapes, so one encoder serialises what they share once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import onnx

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import NO_NOTES, Label, Notes
from graphgear.core.naming import NamePool
from graphgear.core.op import DOMAIN, Op
from graphgear.core.protos import note_fields, write_node, write_tensor, write_type
from graphgear.core.tensor import Tensor, TensorPool
from graphgear.core.types import TensorType, Type
from graphgear.errors import ModelError
from graphgear.files import wire

_IDENTITY = Op("Identity")


@dataclass
class EncodedGraph:
    """A `GraphProto` without its initializers, which the writer places inline or in a file of weights."""

    fields: bytes
    initializers: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]
    domains: set[str]
    node_bytes: int = 0
    names: Mapping[Value, str] = field(default_factory=dict)
    """Of the values of the top graph, and of the constants that it reads."""

    @property
    def nodes(self) -> memoryview:
        """The fields of its nodes, which come first."""
        return memoryview(self.fields)[: self.node_bytes]


class _WrittenNames(dict[Value, str]):
    """The names that one graph reads. Looking up a constant names it and lists it as an initializer.

    Weights are the top graph's. A constant of at most one element is its reader's own, since tools look for it nowhere
    else: ONNX's checker for a Resize's empty scales, and onnxruntime for the zero points of integer kernels.
    """

    def __init__(self, encoder: "Encoder", outer: "_WrittenNames | None" = None) -> None:
        super().__init__({ABSENT: ""})
        self.encoder = encoder
        self.outer = outer
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.domains: set[str] = {""} if outer is None else outer.domains
        self.initializers: dict[str, Tensor] = {}

    def __missing__(self, value: Value) -> str:
        if isinstance(value, Constant) and (self.outer is None or value.tensor.size <= 1):
            name, tensor = self.encoder.name_constant(value, self.depth)
            self.initializers[name] = tensor
        elif self.outer is not None:
            name = self.outer[value]
        else:
            raise _not_onnx(f'"{value.name}" is a function used as a value, or is out of scope')
        self[value] = name
        return name

    def of_dequantised(self, node: Node) -> str:
        """Toolchains give a tensor of integers one scale, so equal integers have a name for each scale."""
        integers = node.inputs[0]
        if not isinstance(integers, Constant) or self.depth or not (scale := self.encoder.number_of_scale(node)):
            return self[integers]
        name, tensor = self.encoder.name_constant(integers, self.depth, scale)
        self.initializers[name] = tensor
        return name


class _Serialised(dict[Any, bytes]):
    """Serialises each thing when it is first looked up. A lookup is quicker than one in `functools.cache`."""

    def __init__(self, serialise: Callable[[Any], bytes]) -> None:
        self.serialise = serialise

    def __missing__(self, key: Any) -> bytes:
        made = self[key] = self.serialise(key)
        return made


class Encoder:
    """A weight has one name in all that an encoder encodes, and no other value has that name."""

    def __init__(self, interface: Iterable[str] = ()) -> None:
        self._in_scope = NamePool()
        self._in_scope.taken.update(interface)
        self._ever_used = NamePool()
        self._ever_used.taken.update(self._in_scope.taken)
        self.tensors = TensorPool()
        self._constants: defaultdict[tuple[int, int], dict[Tensor, tuple[str, Tensor]]] = defaultdict(dict)
        self._scales: defaultdict[object, dict[object, int]] = defaultdict(dict)
        self._last_labels: list[Label] = []
        self._last_label_fields: list[bytes] = []
        # A value's name and a node's input have one field number, so these serve for both.
        self._name_fields = _Serialised(partial(wire.text, wire.ValueInfo.NAME))
        self._output_fields = _Serialised(partial(wire.text, wire.Node.OUTPUT))
        self._op_fields = _Serialised(_op_fields)
        self._type_fields = _Serialised(_type_field)
        self._node_headers = _Serialised(partial(wire.header, wire.Graph.NODE))
        self._info_headers = _Serialised(partial(wire.header, wire.Graph.VALUE_INFO))

    def encode(self, graph: Graph, *, is_interface: bool = True, with_defaults: bool = True) -> EncodedGraph:
        """Encode a top-level graph. If `is_interface`, its inputs and outputs have the names given to the encoder."""
        self._in_scope.restart_numbers()  # Equal blocks must get equal names, or they would not be stored once.
        names = _WrittenNames(self)
        fields, outputs, node_bytes = self._graph(graph, names, is_interface=is_interface)
        for parameter in graph.parameters:
            if not isinstance(parameter.default, Constant | None):
                raise _not_onnx(f'the default of "{parameter.name}" is computed')
            if with_defaults and parameter.default is not None:
                names.initializers[names[parameter]] = parameter.default.tensor
        inputs = [names[parameter] for parameter in graph.parameters]
        return EncodedGraph(fields, names.initializers, inputs, outputs, names.domains, node_bytes, names)

    def name_constant(self, constant: Constant, depth: int, scale: int = 0) -> tuple[str, Tensor]:
        """The name, and the first equal tensor. Each depth of nesting has a name of its own, so that none is hidden."""
        known = self._constants[depth, scale]
        if constant.tensor not in known:
            first = self.tensors.first_equal(constant.tensor)
            if first not in known:
                name = self._ever_used.fresh(constant.name or "constant")
                self._in_scope.taken.add(name)
                known[first] = (name, first)
            known[constant.tensor] = known[first]
        return known[constant.tensor]

    def number_of_scale(self, node: Node) -> int:
        """A DequantizeLinear's place among the different scales under which its integers have been read."""
        first_equal = self.tensors.first_equal
        integers, *scale = (first_equal(value.tensor) if isinstance(value, Constant) else None for value in node.inputs)
        seen = self._scales[integers]
        return seen.setdefault((node.op, *scale), len(seen))

    @may_nest_deeply
    def _graph(self, graph: Graph, names: _WrittenNames, *, is_interface: bool) -> tuple[bytes, list[str], int]:
        """Its fields, its outputs' names, and how many bytes its nodes take."""
        nodes = graph.nodes
        outputs, inner, local = self._name_values(graph, nodes, names, is_interface)
        parts = self._encode_nodes(nodes, names)
        for output, value in dict(zip(outputs, graph.outputs)).items():
            if names[value] != output:
                forward = write_node(_IDENTITY, [names[value]], [output])
                parts.append(wire.sized(wire.Graph.NODE, forward.SerializeToString()))
        node_bytes = sum(map(len, parts))
        parts.append(onnx.GraphProto(name=graph.name or "graph", **note_fields(graph.notes)).SerializeToString())
        for parameter in graph.parameters:
            parts.append(self._info(wire.Graph.INPUT, names[parameter], parameter.type, parameter.notes))
        for output, value, port in zip(outputs, graph.outputs, graph.ports):
            parts.append(self._info(wire.Graph.OUTPUT, output, port.type or value.type, port.notes))
        parts += self._inner_infos(inner)
        self._in_scope.taken.difference_update(local)  # A sibling graph may use them again.
        return b"".join(parts), outputs, node_bytes

    def _name_values(
        self, graph: Graph, nodes: list[Node], names: _WrittenNames, is_interface: bool
    ) -> tuple[list[str], dict[str, Value], list[str]]:
        """Name what a graph defines. Return its outputs' names, its inner values, and all names taken from the pool."""
        fresh = self._in_scope.fresh
        inputs = [p.name if is_interface else fresh(p.name or "input") for p in graph.parameters]
        outputs = [port.name if is_interface else fresh(port.name or "output") for port in graph.ports]
        returned = zip(reversed(graph.outputs), reversed(outputs))  # The first name of a value wins.
        settled = {value: name for value, name in returned if value.producer and value.graph is graph}
        omitted = [node.outputs[slot] for node in nodes if node.op.omitted for slot in node.op.omitted]
        settled |= {value: "" for value in omitted if not value.is_used}
        values = [value for node in nodes for value in node.outputs if value not in settled]
        inner = dict(zip(self._in_scope.fresh_for_all([value.name or "value" for value in values]), values))
        names.update(zip([*graph.parameters, *values], [*inputs, *inner]))
        names.update(settled)
        local = [*inner] if is_interface else [*inputs, *outputs, *inner]
        self._ever_used.taken.update(local)
        return outputs, inner, local

    def _encode_nodes(self, nodes: list[Node], names: _WrittenNames) -> wire.Parts:
        names.domains.update([node.op.domain for node in nodes])
        parts: wire.Parts = []
        for node, label in zip(nodes, self._label_fields(nodes)):
            op = node.op
            fields: wire.Parts = []
            operands = node.arguments if op.bodies else node.inputs
            if op.name == "DequantizeLinear":
                fields.append(self._name_fields[names.of_dequantised(node)])
                operands = operands[1:]
            for value in operands:
                fields.append(self._name_fields[names[value]])
            for value in node.outputs:
                fields.append(self._output_fields[names[value]])
            fields.append(label)
            fields.append(self._op_fields[op])  # Protobuf reads two messages in a row as one.
            if op.bodies:
                fields += self._body_fields(node, names)
            message = b"".join(fields)
            parts.append(self._node_headers[len(message)])
            parts.append(message)
        return parts

    def _label_fields(self, nodes: list[Node]) -> list[bytes]:
        """Each node's name and notes. A gear mostly has the labels of the one before it."""
        labels = [node.label for node in nodes]
        if labels != self._last_labels:
            self._last_labels = labels
            self._last_label_fields = list(map(_name_and_notes, _unique_names(labels), labels))
        return self._last_label_fields

    def _body_fields(self, node: Node, names: _WrittenNames) -> wire.Parts:
        fields: wire.Parts = []
        for role, body in zip(node.op.bodies, node.bodies):
            if not isinstance(body, Graph):
                raise _not_onnx(f"the {role} of {node.describe()} is a computed function")
            fields += wire.graph_attribute(role, [self._body(body, _WrittenNames(self, names))])
        return fields

    def _body(self, body: Graph, names: _WrittenNames) -> bytes:
        fields, _, _ = self._graph(body, names, is_interface=False)
        own = [write_tensor(tensor, name) for name, tensor in names.initializers.items()]
        return fields + onnx.GraphProto(initializer=own).SerializeToString()

    def _inner_infos(self, values: Mapping[str, Value]) -> wire.Parts:
        parts: wire.Parts = []
        for name, value in values.items():
            if type_field := self._type_fields[value.type]:
                info = self._name_fields[name] + type_field
                parts.append(self._info_headers[len(info)])
                parts.append(info)
        return parts

    def _info(self, field: int, name: str, type_: Type | None, notes: Notes = NO_NOTES) -> bytes:
        extra = b"" if notes is NO_NOTES else onnx.ValueInfoProto(**note_fields(notes)).SerializeToString()
        return wire.sized(field, self._name_fields[name] + self._type_fields[type_] + extra)


def _unique_names(labels: list[Label]) -> list[str]:
    wanted = [f"{label.scope}/{label.name}" if label.scope and label.name else label.name for label in labels]
    unique = iter(NamePool().fresh_for_all(list(filter(None, wanted))))
    return [name and next(unique) for name in wanted]


def _op_fields(op: Op) -> bytes:
    if op.domain == DOMAIN:
        raise _not_onnx(f"it holds a {op.name} node")
    return write_node(op).SerializeToString()


def _name_and_notes(name: str, label: Label) -> bytes:
    fields = wire.text(wire.Node.NAME, name) if name else b""
    if label.notes is not NO_NOTES:
        fields += onnx.NodeProto(**note_fields(label.notes)).SerializeToString()
    return fields


def _type_field(type_: Type | None) -> bytes:
    """Static tensor types are most of what differs between gears, and building a proto for each is slow."""
    if not isinstance(type_, TensorType) or not type_.dtype or not (shape := type_.shape):
        proto = write_type(type_).SerializeToString()
    else:
        dims = b"".join(map(_dim_field, shape))
        tensor = wire.integer(wire.Type.DTYPE, type_.dtype) + wire.sized(wire.Type.SHAPE, dims)
        proto = wire.sized(wire.Type.TENSOR, tensor)
    return proto and wire.sized(wire.ValueInfo.TYPE, proto)


@lru_cache(4096)
def _dim_field(size: int) -> bytes:
    return wire.sized(wire.Type.DIM, wire.integer(wire.Type.DIM_VALUE, size))


def _not_onnx(reason: str) -> ModelError:
    return ModelError(
        f"the program cannot be written as standard ONNX: {reason}",
        fix="Compile it with graphgear.compile, or keep it as it is with graphgear.dump.",
    )
