"""A `ModelProto` as a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from graphgear.base.limits import MAX_CALL_DEPTH, MAX_NODES
from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import ABSENT, Constant, Graph, Value
from graphgear.core.labels import Label, Origin, Port
from graphgear.core.op import CALL, Op, RawAttribute
from graphgear.core.program import DEFAULT_OPSET, Program
from graphgear.core.protos import read_notes, read_type
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, Type, is_static
from graphgear.errors import LimitError, ModelError
from graphgear.ir.edits import Edit
from graphgear.onnx_io.files import WeightFiles
from graphgear.onnx_io.sorting import sort_nodes
from graphgear.onnx_io.sparse import add_sparse, dense_constant, read_sparse
from graphgear.onnx_io.tensors import read_attribute, read_tensor
from graphgear.operators.signatures import Signatures, body_fault
from graphgear.operators.table import is_known

OLDEST_OPSET = 7
_FIRST_IR_WITH_DEFAULTS = 4
_LITERAL_DTYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}

_Attributes = Mapping[str, AttributeProto]


def import_model(model: onnx.ModelProto, files: WeightFiles) -> Program:
    try:
        return _Importer(model, files).run()
    except _UndefinedName:
        ordered = onnx.ModelProto()
        ordered.CopyFrom(model)
    sort_nodes(ordered.graph)
    for function in ordered.functions:
        sort_nodes(function)
    try:
        return _Importer(ordered, files).run()
    except _UndefinedName as error:
        raise ModelError(
            f'the name "{error}" is undefined: it is read, but is no input, initializer or output of a node',
            fix="The model is damaged, perhaps by a tool that edited it. Export it again.",
        ) from None


def model_header(model: onnx.ModelProto) -> onnx.ModelProto:
    """The descriptive fields."""
    kept = {field.name: value for field, value in model.ListFields()}
    return onnx.ModelProto(**{k: v for k, v in kept.items() if k not in ("graph", "functions", "opset_import")})


class _UndefinedName(Exception):
    pass


class _Scope(dict[str, Value]):
    """The names of one graph. An inner name hides an outer one."""

    def __init__(self, outer: "_Scope | None") -> None:
        self.outer = outer

    def __missing__(self, name: str) -> Value:
        if not name:
            return ABSENT
        if self.outer is None:
            raise _UndefinedName(name)
        return self.outer[name]

    def define(self, name: str, value: Value) -> None:
        if name in self:
            raise ModelError(f'the name "{name}" is defined twice', fix="Export the model again.")
        if name:
            self[name] = value


class _Importer:
    def __init__(self, model: onnx.ModelProto, files: WeightFiles) -> None:
        self.model = model
        self.files = files
        self.opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        # Before IR version 4 every initializer had to be listed as an input, and none could be overridden.
        self.has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self.signatures = Signatures(self.opsets)
        self.function_names = {function.name for function in model.functions}
        self.instances: dict[object, Graph] = {}
        self.open_functions: list[onnx.FunctionProto] = []
        self.function_nodes = 0
        self.ops: dict[object, Op] = {}
        self.literals: dict[bytes, Constant] = {}

    @property
    def opset(self) -> int:
        return self.opsets.get("", DEFAULT_OPSET)

    def run(self) -> Program:
        self._check_opsets()
        main = self._graph(self.model.graph, None, None, "", {})
        used = {op.domain for op in self.ops.values()}
        if missing := used - self.opsets.keys():
            raise ModelError(
                f'the model uses the domain "{min(missing) or "ai.onnx"}", but imports no opset for it',
                fix="The file may be truncated. Download or export it again.",
            )
        version = self.opsets.setdefault("", DEFAULT_OPSET)
        if version < OLDEST_OPSET:
            if any(not op.domain and _changes_between(op.name, "", version, OLDEST_OPSET) for op in self.ops.values()):
                raise ModelError(
                    f"the model's opset is {version}, and the oldest supported is {OLDEST_OPSET}",
                    fix="Convert it with onnx.version_converter.",
                )
            self.opsets[""] = OLDEST_OPSET
        header = model_header(self.model)
        header.ir_version = max(header.ir_version, _FIRST_IR_WITH_DEFAULTS)
        sources = tuple(file.path for file in self.files.files.values())
        extra = frozenset(op.kind for op in self.ops.values() if self.signatures.absence(op))
        return Program(main, self.opsets, header.SerializeToString(), sources, extra)

    def _check_opsets(self) -> None:
        for function in self.model.functions:
            for entry in function.opset_import:
                self.opsets.setdefault(_domain(entry.domain), entry.version)
        for domain, (_, newest) in onnx.defs.C.schema_version_map().items():
            if self.opsets.get(domain, 0) > newest:
                raise ModelError(
                    f"the model uses opset {self.opsets[domain]} of {domain or 'ai.onnx'}, which is newer than the "
                    f"{newest} that the installed onnx {onnx.__version__} knows",
                    fix="Upgrade onnx, or export the model with an older opset.",
                )

    @may_nest_deeply
    def _graph(
        self, proto: onnx.GraphProto, parent: Graph | None, outer: _Scope | None, within: str, given: _Attributes
    ) -> Graph:
        graph, names = Graph(proto.name, parent), _Scope(outer)
        graph.notes = read_notes(proto)
        for tensor in proto.initializer:
            names[tensor.name] = Constant(read_tensor(tensor, self.files), tensor.name)
        for sparse in proto.sparse_initializer:
            weight = read_sparse(sparse, sparse.values.name, self.files)
            is_default = self.has_defaults and any(info.name == weight.name for info in proto.input)
            names[weight.name] = dense_constant(weight) if is_default else add_sparse(graph, weight, self.opset, within)
        for info in proto.input:
            default = names.get(info.name)
            if default is None or self.has_defaults:
                parameter = names[info.name] = graph.add_parameter(info.name, read_type(info.type), read_notes(info))
                Edit().set_default(parameter, default)
        self._nodes(proto.node, graph, names, within, given)
        self._type_foreign_results(proto, names)
        ports = [Port(info.name, read_type(info.type), read_notes(info)) for info in proto.output]
        graph.finish([names[port.name] for port in ports], ports)
        return graph

    def _type_foreign_results(self, proto: onnx.GraphProto, names: _Scope) -> None:
        """Recorded shapes go stale. But behind an operator that onnx lacks, nothing else may tell a value's type."""
        foreign = {op for op in self.ops.values() if op.domain or not is_known(op)}
        if not foreign:
            return
        standard: list[Type | None] = []
        for info in proto.value_info:
            if (value := names.get(info.name)) and value.producer and value.producer.op not in foreign:
                standard.append(read_type(info.type))
        # If inputs were opened after the export, the standard operators' results are all still recorded as static.
        has_open_input = not all(is_static(read_type(info.type)) for info in self.model.graph.input)
        is_stale = has_open_input and bool(standard) and all(map(is_static, standard))
        for info in (*proto.value_info, *proto.output):
            value, type_ = names.get(info.name), read_type(info.type)
            if value and value.producer and value.producer.op in foreign and isinstance(type_, TensorType):
                value.type = TensorType(type_.dtype) if is_stale else type_

    def _nodes(
        self, protos: Sequence[onnx.NodeProto], graph: Graph, names: _Scope, within: str, given: _Attributes
    ) -> None:
        for proto in protos:
            op_type, outputs, attributes = proto.op_type, proto.output[:], proto.attribute[:]
            if self.open_functions:
                attributes = _resolved(attributes, given)
            is_literal = op_type == "Constant" and outputs and len(attributes) == 1 and not _domain(proto.domain)
            if is_literal and (literal := self._literal(attributes[0], outputs[0], graph, within)):
                names.define(outputs[0], literal)
                continue
            name = proto.name
            origin = Origin((name or next(filter(None, outputs), ""),), "", within)
            inputs = []
            for read in proto.input[:]:
                inputs.append(names[read])
            if op_type in self.function_names and (function := self._callee(proto)):
                op, inputs = self._call(function, attributes, inputs, len(outputs))
            else:
                op = self._op(proto, attributes, inputs, outputs)
                for role in op.bodies:
                    body = next(attribute.g for attribute in attributes if attribute.name == role)
                    place = f'the {role} of {op_type} "{origin.names[0]}"'
                    inputs.append(self._graph(body, graph, names, place, given))
            node = graph.append(op, inputs, Label(name, origin, "", read_notes(proto)))
            if op.bodies and (fault := body_fault(node, self.opsets.get("", 0))):
                raise _malformed(proto, fault)
            for value, output in zip(node.outputs, outputs):
                value.name = output
                names.define(output, value)

    def _op(
        self, proto: onnx.NodeProto, attributes: list[AttributeProto], inputs: list[Value], outputs: list[str]
    ) -> Op:
        omitted = tuple([slot for slot, name in enumerate(outputs) if not name]) if "" in outputs else ()
        arity = tuple([value is ABSENT for value in inputs]) if ABSENT in inputs else len(inputs)
        key: tuple[object, ...] = (proto.op_type, proto.domain, arity, len(outputs), omitted)
        for attribute in attributes:
            key += (attribute.name if attribute.type == AttributeProto.GRAPH else attribute.SerializeToString(),)
        op = self.ops.get(key)
        if op is None:
            domain = _domain(proto.domain)
            roles = sorted((a.name for a in attributes if a.type == AttributeProto.GRAPH), reverse=True)  # then, else
            attrs = {a.name: read_attribute(a, self.files) for a in attributes if a.name not in roles}
            kind = f"{domain}.{proto.op_type}" if domain else proto.op_type
            op = self.ops[key] = Op(kind, attrs, len(outputs), tuple(roles), omitted, domain)
            if fault := self.signatures.fault(op, inputs):
                raise _malformed(proto, fault)
        return op

    def _literal(self, attribute: AttributeProto, name: str, graph: Graph, within: str) -> Value | None:
        """A Constant node's value, or None if the attribute is not one that gives it."""
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return add_sparse(graph, read_sparse(attribute.sparse_tensor, name, self.files), self.opset, within)
        key = attribute.SerializeToString()
        if key not in self.literals:
            value: Any = read_attribute(attribute, self.files)
            if not isinstance(value, Tensor):
                dtype = _LITERAL_DTYPES.get(attribute.name.removesuffix("s"))
                if dtype is None:
                    return None
                value = Tensor.of(() if isinstance(value, RawAttribute) else value, dtype)
            self.literals[key] = Constant(value, name)
        return self.literals[key]

    def _callee(self, proto: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.functions.get((_domain(proto.domain), proto.op_type, proto.overload))

    def _call(
        self, function: onnx.FunctionProto, attributes: list[AttributeProto], inputs: list[Value], results: int
    ) -> tuple[Op, list[Value]]:
        """A function becomes one graph for each set of attributes that it is called with."""
        if len(inputs) > len(function.input) or results > len(function.output):
            raise ModelError(f'"{function.name}" is called with more inputs or outputs than it has')
        given = {attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)}
        key = (function.domain, function.name, function.overload, *[a.SerializeToString() for a in given.values()])
        if key not in self.instances:
            self.instances[key] = self._function(function, given)
        left_out = [ABSENT] * (len(function.input) - len(inputs))
        return Op(CALL, results=len(function.output)), [self.instances[key], *inputs, *left_out]

    @may_nest_deeply
    def _function(self, function: onnx.FunctionProto, given: _Attributes) -> Graph:
        if any(function is caller for caller in self.open_functions):
            raise ModelError(f'the function "{function.name}" calls itself, which ONNX forbids', fix="Use a Loop.")
        self.function_nodes += len(function.node)
        if self.function_nodes > MAX_NODES or len(self.open_functions) >= MAX_CALL_DEPTH:
            raise LimitError(
                f"the model's functions pass the limit of {MAX_NODES:,} nodes or of {MAX_CALL_DEPTH} nested calls",
                fix="Use a Loop for what repeats.",
            )
        self._check_function_opsets(function)
        graph, names = Graph(function.name), _Scope(None)
        graph.notes = read_notes(function)
        names.update({name: graph.add_parameter(name) for name in function.input})
        self.open_functions.append(function)
        self._nodes(function.node, graph, names, f'the function "{function.name}"', given)
        self.open_functions.pop()
        graph.finish([names[name] for name in function.output], [Port(name) for name in function.output])
        return graph

    def _check_function_opsets(self, function: onnx.FunctionProto) -> None:
        """A program has one version of each domain, so a function's own must mean the same."""
        for entry in function.opset_import:
            domain = _domain(entry.domain)
            for node in function.node if entry.version != self.opsets[domain] else ():
                if _domain(node.domain) == domain and _changes_between(
                    node.op_type, domain, entry.version, self.opsets[domain]
                ):
                    raise ModelError(
                        f'the function "{function.name}" imports opset {entry.version} and the model opset '
                        f"{self.opsets[domain]}, and {node.op_type} differs between them",
                        fix="Export the model again with one opset.",
                    )


def _malformed(node: onnx.NodeProto, fault: str) -> ModelError:
    name = node.name or next(iter(node.output), "")
    return ModelError(f'the node {node.op_type} "{name}" is malformed: {fault}', fix="Export the model again.")


def _changes_between(operator: str, domain: str, *opsets: int) -> bool:
    """Whether an operator's meaning changes between opsets."""
    versions = {
        onnx.defs.get_schema(operator, opset, domain).since_version if onnx.defs.has(operator, opset, domain) else None
        for opset in opsets
    }
    return len(versions) > 1


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _resolved(attributes: list[AttributeProto], given: _Attributes) -> list[AttributeProto]:
    """Attributes with each reference replaced by the caller's value, or dropped if there is none."""
    resolved = []
    for attribute in attributes:
        if not attribute.ref_attr_name:
            resolved.append(attribute)
        elif attribute.ref_attr_name in given:
            resolved.append(AttributeProto())
            resolved[-1].CopyFrom(given[attribute.ref_attr_name])
            resolved[-1].name = attribute.name
    return resolved
