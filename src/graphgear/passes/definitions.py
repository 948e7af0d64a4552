"""The bodies by which ONNX defines some operators in terms of others."""

from collections.abc import Sequence
from typing import Any

import onnx

from graphgear.core.graph import Graph
from graphgear.core.op import Op
from graphgear.core.protos import write_node, write_type
from graphgear.core.types import Type
from graphgear.errors import GraphgearError
from graphgear.onnx_io.files import WeightFiles
from graphgear.onnx_io.importer import import_model

_DOMAIN = "graphgear.spelled"


def definition(op: Op, types: Sequence[Type | None], opset: int) -> Graph | None:
    """The body as a graph that takes the operands which are not absent. None if there is none."""
    schema: Any = onnx.defs.get_schema(op.name, opset)
    inputs = [f"input{slot}" if type_ else "" for slot, type_ in enumerate(types)]
    outputs = ["" if slot in op.omitted else f"output{slot}" for slot in range(op.results)]
    call = write_node(op, inputs, outputs)
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((number for number in versions if number <= opset), default=None)
    if version is None:
        return None
    if schema.has_function:
        text = schema.get_function_with_opset_version(version)
    else:
        protos = [write_type(type_).SerializeToString() for type_ in types]
        text = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), protos)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        return None
    function.domain = call.domain = _DOMAIN
    del function.opset_import[:]
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    # A body defines only the results that this node asks for.
    asked = [name for name, output in zip(function.output, outputs) if output]
    del function.output[:], call.output[:]
    function.output.extend(asked)
    call.output.extend(filter(None, outputs))
    ends = [[onnx.ValueInfoProto(name=name) for name in names if name] for names in (inputs, outputs)]
    graph = onnx.GraphProto(name=op.name, node=[call], input=ends[0], output=ends[1])
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid(_DOMAIN, 1)]
    try:
        return import_model(
            onnx.ModelProto(graph=graph, functions=[function], opset_import=opsets), WeightFiles(None)
        ).main
    except GraphgearError:
        return None
