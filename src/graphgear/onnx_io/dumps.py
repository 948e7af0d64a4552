"""Any stage of a program as an ONNX file that loads back whole. docs/formats.md describes the format.

The entry graph is the model's graph and every other graph is a function, so neither depth nor recursion matters. What
ONNX has no field for is JSON in `metadata_props`. A node without that JSON is there only for viewers and the checker.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from graphgear.core.analyses import all_nodes, ancestors
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import Label, Notes, Origin, Port
from graphgear.core.naming import NamePool
from graphgear.core.op import DOMAIN, Op
from graphgear.core.program import Program
from graphgear.core.protos import write_node, write_type
from graphgear.core.tensor import Tensor
from graphgear.core.types import OpaqueType, OptionalType, SequenceType, TensorType, TupleType, Type
from graphgear.errors import EditError, InvariantError, LimitError, ModelError
from graphgear.ir.edits import Edit
from graphgear.ir.printer import Detail
from graphgear.ir.verifier import require_well_formed
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.files import WeightFiles
from graphgear.onnx_io.importer import model_header
from graphgear.onnx_io.tensors import read_attribute, read_tensor
from graphgear.onnx_io.writer import model_fields, model_pieces, size_of, write_model
from graphgear.operators.signatures import Signatures

FORMAT = 1
_KEY = "graphgear.dump"
_GRAPHS_DOMAIN = "graphgear.graphs"
_FIRST_IR_WITH_NODE_METADATA = 10
_KEPT_BYTES = 128


def write_dump(program: Program, path: Path, detail: Detail = "weights", max_bytes: int | None = None) -> None:
    writer = _DumpWriter(program, detail)
    main, *others = writer.graphs
    graph = onnx.GraphProto(name=writer.names[main], node=writer.nodes(main))
    graph.input.extend(_info(writer.names[parameter], parameter.type) for parameter in main.parameters)
    graph.output.extend(
        _info(name, p.type or v.type) for name, p, v in zip(writer.results[main], main.ports, main.outputs)
    )
    if detail != "structure":
        graph.value_info.extend(_info(writer.names[v], v.type) for node in main.nodes for v in node.outputs if v.type)
    graph.metadata_props.append(writer.graph_record(main))
    functions = [writer.function(other) for other in others]
    initializers: dict[str, Tensor] = {}
    for value, name in writer.names.items():
        if isinstance(value, Constant) and (detail == "weights" or value.tensor.nbytes <= _KEPT_BYTES):
            initializers[name] = value.tensor
        elif isinstance(value, Constant):
            graph.input.append(_info(name, value.type))
    stored_ir = onnx.ModelProto.FromString(program.header).ir_version
    record = {
        "format": FORMAT,
        "detail": detail,
        "ir_version": stored_ir,
        "opsets": program.opsets,
        "extra_operators": sorted(program.extra_operators),
        "constants": {name: value.name for value, name in writer.names.items() if isinstance(value, Constant)},
    }
    rest = onnx.ModelProto(ir_version=max(stored_ir, _FIRST_IR_WITH_NODE_METADATA), functions=functions)
    fields = model_fields(program, writer.domains, {_KEY: json.dumps(record)}) + rest.SerializeToString()
    encoded = EncodedGraph(graph.SerializeToString(), initializers, [], [], set())
    require_within(size_of(model_pieces(fields, encoded)), max_bytes)
    write_model(path, fields, encoded, program.sources)


def require_within(size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise LimitError(f"it would take {size:,} bytes, and the cap is {max_bytes:,}", fix="Raise the cap.")


def is_dump(model: onnx.ModelProto) -> bool:
    return any(entry.key == _KEY for entry in model.metadata_props)


def read_dump(model: onnx.ModelProto, files: WeightFiles) -> Program:
    try:
        record = _record(model)
        if record["format"] > FORMAT:
            raise ModelError(f"the dump has format {record['format']}, which is newer than this graphgear's {FORMAT}",
                             fix="Upgrade graphgear.")  # fmt: skip
        if record["detail"] != "weights":
            raise ModelError("the dump was written without its weights", fix='Dump again with the detail "weights".')
        header = model_header(model)
        header.ir_version = record["ir_version"]
        header.metadata_props.remove(next(entry for entry in header.metadata_props if entry.key == _KEY))
        main = _read_graphs(model, record["constants"], files)
        sources = tuple(file.path for file in files.files.values())
        program = Program(main, record["opsets"], header.SerializeToString(), sources)
        program.extra_operators = frozenset(record.get("extra_operators", _lacking_operators(program)))
        require_well_formed(program)
    except (LookupError, TypeError, ValueError, EditError, InvariantError) as error:
        raise ModelError(f"the dump is damaged: {error!r}", fix="Write it again with graphgear.dump.") from error
    return program


class _DumpWriter:
    def __init__(self, program: Program, detail: Detail) -> None:
        self.program = program
        self.detail = detail
        self.graphs = program.graphs
        self.domains = {*program.opsets, DOMAIN, _GRAPHS_DOMAIN}
        self.names: dict[Value, str] = {ABSENT: ""}
        self.results: dict[Graph, list[str]] = {}
        pool = NamePool()
        for graph in self.graphs:
            self.names |= {parameter: pool.fresh(parameter.name or "input") for parameter in graph.parameters}
            self.results[graph] = [pool.fresh(port.name or "output") for port in graph.ports]
            self.names[graph] = pool.fresh(graph.name or "graph")
        for graph in self.graphs:
            for node in graph.readers():
                self.domains.add(node.op.domain)
                for value in (*node.inputs, *node.outputs):
                    if value not in self.names:
                        self.names[value] = pool.fresh(value.name or "value")

    def function(self, graph: Graph) -> onnx.FunctionProto:
        return onnx.FunctionProto(
            name=self.names[graph],
            domain=_GRAPHS_DOMAIN,
            input=[self.names[parameter] for parameter in graph.parameters],
            output=self.results[graph],
            node=self.nodes(graph),
            opset_import=[onnx.helper.make_opsetid(d, self.program.opsets.get(d, 1)) for d in sorted(self.domains)],
            metadata_props=[self.graph_record(graph)],
        )

    def nodes(self, graph: Graph) -> list[onnx.NodeProto]:
        is_main = graph is self.program.main
        read = dict.fromkeys(value for node in graph.readers() for value in node.inputs if value is not ABSENT)
        outer = [v for v in read if type(v) is Graph or (v.graph is not graph and not is_main)]
        indices = {node: index for index, node in enumerate(graph.nodes)}
        return [
            *(
                write_node(Op(f"{DOMAIN}.{'Graph' if type(v) is Graph else 'Outer'}"), [], [self.names[v]])
                for v in outer
            ),
            *(self.node(node, indices) for node in indices),
            *(
                write_node(Op("Identity"), [self.names[v]], [name])
                for v, name in zip(graph.outputs, self.results[graph])
            ),
        ]

    def node(self, node: Node, indices: dict[Node, int]) -> onnx.NodeProto:
        op = node.op
        outputs = ["" if slot in op.omitted and not v.is_used else self.names[v] for slot, v in enumerate(node.outputs)]
        proto = write_node(op, [self.names[value] for value in node.inputs], outputs)
        if op.bodies:  # ONNX's own If and Loop take their bodies as attributes.
            proto.domain = DOMAIN
        if self.detail == "structure":
            del proto.attribute[:]
            return proto
        record = {
            "op": [op.kind, op.domain, op.bodies, op.omitted],
            "label": node.label,
            "outputs": [[value.name, _type_to_json(value.type)] for value in node.outputs],
            "after": [indices[first] for first in node.after],
        }
        proto.metadata_props.add(key=_KEY, value=json.dumps(record))
        return proto

    def graph_record(self, graph: Graph) -> onnx.StringStringEntryProto:
        indices = {node: index for index, node in enumerate(graph.nodes)}
        record = {
            "name": graph.name,
            "parent": next((self.names[g] for g in ancestors(graph) if g is not graph and g in self.results), None),
            "flags": graph.flags,
            "notes": graph.notes,
            "parameters": [
                [self.names[p], p.name, _type_to_json(p.type), p.notes, p.default and self.names[p.default]]
                for p in graph.parameters
            ],
            "outputs": [
                [self.names[value], port.name, _type_to_json(port.type), port.notes]
                for value, port in zip(graph.outputs, graph.ports)
            ],
            "after": [indices[first] for first in graph.result.after],
            "layouts": {self.names[value]: value.layout for value in _values_in(graph) if value.layout},
        }
        return onnx.StringStringEntryProto(key=_KEY, value=json.dumps(record))


def _read_graphs(model: onnx.ModelProto, constant_names: dict[str, str], files: WeightFiles) -> Graph:
    protos: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    records = [_record(proto) for proto in protos]
    graphs = {proto.name: Graph(record["name"]) for proto, record in zip(protos, records)}
    values: dict[str, Value] = {"": ABSENT, **graphs}
    values |= {t.name: Constant(read_tensor(t, files), constant_names[t.name]) for t in model.graph.initializer}
    # A graph comes after the graphs whose values it captures.
    for proto, record, graph in zip(protos, records, graphs.values()):
        graph.graph = record["parent"] and graphs[record["parent"]]
        graph.flags, graph.notes = record["flags"], _notes(record["notes"])
        for key, name, type_, notes, _ in record["parameters"]:
            values[key] = graph.add_parameter(name, _type_from_json(type_), _notes(notes))
        nodes: list[Node] = []
        for node in proto.node:
            if node.metadata_props:
                nodes.append(_read_node(node, graph, values, nodes, files))
        ports = [Port(name, _type_from_json(type_), _notes(notes)) for _, name, type_, notes in record["outputs"]]
        graph.finish([values[output[0]] for output in record["outputs"]], ports)
        for index in record["after"]:
            Edit().add_control_edge(nodes[index], graph.result)
    for record, graph in zip(records, graphs.values()):
        for key, layout in record.get("layouts", {}).items():
            values[key].layout = layout
        for parameter, (*_, default) in zip(graph.parameters, record["parameters"]):
            if default is not None:
                Edit().set_default(parameter, values[default])
    return graphs[model.graph.name]


def _values_in(graph: Graph) -> list[Value]:
    return [*graph.parameters, *(value for node in graph.readers() for value in node.inputs + node.outputs)]


def _lacking_operators(program: Program) -> list[str]:
    """An older dump does not say which of them came with the model, so all are taken to."""
    signatures = Signatures(program.opsets)
    return [op.kind for op in {node.op for node in all_nodes(program.main)} if signatures.absence(op)]


def _read_node(
    proto: onnx.NodeProto, graph: Graph, values: dict[str, Value], earlier: list[Node], files: WeightFiles
) -> Node:
    record = _record(proto)
    kind, domain, bodies, omitted = record["op"]
    attrs = {attribute.name: read_attribute(attribute, files) for attribute in proto.attribute}
    op = Op(kind, attrs, len(proto.output), tuple(bodies), tuple(omitted), domain)
    name, (sources, made_by, within), scope, notes = record["label"]
    label = Label(name, Origin(tuple(sources), made_by, within), scope, _notes(notes))
    like = [Value(output, _type_from_json(type_)) for output, type_ in record["outputs"]]
    node = graph.append(op, [values[key] for key in proto.input], label, like)
    values.update((key, value) for key, value in zip(proto.output, node.outputs) if key)
    for index in record["after"]:
        Edit().add_control_edge(earlier[index], node)
    return node


def _record(proto: onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto | onnx.NodeProto) -> Any:
    return json.loads({entry.key: entry.value for entry in proto.metadata_props}[_KEY])


def _notes(record: Sequence[Any]) -> Notes:
    return Notes(record[0], tuple((key, value) for key, value in record[1]))


def _info(name: str, type_: Type | None) -> onnx.ValueInfoProto:
    proto = write_type(type_)
    if not proto.ByteSize():
        proto.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=DOMAIN, name=str(type_ or "untyped")))
    return onnx.ValueInfoProto(name=name, type=proto)


def _type_to_json(type_: Type | None) -> Any:
    if isinstance(type_, TensorType):
        # A target's rewrite may leave a symbol for an element, which means nothing outside that rewrite.
        are_numbers = all(isinstance(each, int) for each in type_.elements or ())
        return ["tensor", type_.dtype, type_.dims, type_.elements if are_numbers else None]
    if isinstance(type_, TupleType):
        return ["tuple", [_type_to_json(item) for item in type_.items], type_.dtype]
    if isinstance(type_, SequenceType | OptionalType):
        return ["sequence" if isinstance(type_, SequenceType) else "optional", _type_to_json(type_.item)]
    return type_ and ["opaque", type_.proto.hex()]


def _type_from_json(record: Any) -> Type | None:
    match record:
        case None:
            return None
        case ["tensor", dtype, *lists]:
            dims, elements = (None if items is None else tuple(items) for items in lists)
            return TensorType(dtype, dims, elements)
        case ["tuple", items, dtype]:
            return TupleType(tuple(map(_type_from_json, items)), dtype)
        case ["sequence", item]:
            return SequenceType(_type_from_json(item))
        case ["optional", item]:
            return OptionalType(_type_from_json(item))
        case ["opaque", proto]:
            return OpaqueType(bytes.fromhex(proto))
    raise ValueError(f"unknown type {record}")
