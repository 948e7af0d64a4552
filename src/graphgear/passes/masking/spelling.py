"""Operators that have no mask rule of their own: those that ONNX defines by others, and those of the user's."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.protos import write_node, write_type
from graphgear.core.types import TensorType, is_static, without_symbols
from graphgear.errors import GraphgearError
from graphgear.ir.copier import ValueMap
from graphgear.onnx_io.files import WeightFiles
from graphgear.onnx_io.importer import import_model
from graphgear.operators.call import OpCall
from graphgear.operators.table import operator_of
from graphgear.passes.specialiser.virtual import Closure
from graphgear.passes.specialiser.walk import Handler, Walk

ElementwiseAxes = Mapping[str, Collection[int] | None]
"""By operator, the axes of its operands and results on which it treats each position alone. None means all."""

_DOMAIN = "graphgear.spelled"
_DEFINED_BY_DEFINED = {"SoftmaxCrossEntropyLoss": ["NegativeLogLikelihoodLoss"]}


def elementwise_axes(given: ElementwiseAxes | Collection[str]) -> ElementwiseAxes:
    """An operator that is only named treats each position alone on all axes."""
    if isinstance(given, Mapping):
        return given
    return dict.fromkeys([given] if isinstance(given, str) else given)


def by_definition(kinds: Collection[str], opset: int) -> dict[str, Handler]:
    """Handlers that put ONNX's own definition in the place of such a node, where a size of its operands moves."""
    # A definition may use an operator that is itself only defined.
    kinds = {*kinds, *(inner for kind in kinds for inner in _DEFINED_BY_DEFINED.get(kind, ()))}
    schemas = [onnx.defs.get_schema(kind, opset) for kind in kinds if "." not in kind and onnx.defs.has(kind, opset)]
    return {
        schema.name: _spelled_out
        for schema in schemas
        if (schema.has_function or schema.has_context_dependent_function) and schema.name != "SequenceMap"  # type: ignore[attr-defined]
    }


def _spelled_out(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    operator = operator_of(node.op)
    has_rule = operator.mask and not operator.prefers_definition(
        OpCall(node.op, inputs, opset=walk.out.knowledge.opset)
    )
    if has_rule or operator.rewrite or all(value is ABSENT or is_static(value.type) for value in inputs):
        return None
    body = _definition(node.op, tuple(without_symbols(value.type) for value in inputs), walk.out.knowledge.opset)
    if body is None:
        return None
    walk.out.apply(node.op, inputs, walk.label(node))  # For its requirements. Nothing reads it.
    function = Closure(body, ValueMap(lambda value: value), None)
    given = [value for value in inputs if value is not ABSENT]
    results = iter(walk.call(function, given, scope=node.label.source_name))
    return [ABSENT if slot in node.op.omitted else next(results) for slot in range(node.op.results)]


def _definition(op: Any, types: tuple[Any, ...], opset: int) -> Any:
    """The body as a graph that takes the operands which are not absent."""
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


def declared_elementwise(declared: ElementwiseAxes) -> dict[str, Handler]:
    """Handlers that give the results of such a node the sizes of its first operand on those axes."""

    def handler(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        first, axes = inputs[0].type, declared[node.kind]
        if not isinstance(first, TensorType) or first.dims is None:
            return None
        given = node.inputs[0].type
        names = given.dims or () if isinstance(given, TensorType) else ()
        named = {name: size for name, size in zip(names, first.dims) if isinstance(name, str)}
        types = []
        for old in node.outputs:
            dtype, dims = old.type[:2] if isinstance(old.type, TensorType) else (0, None)
            as_declared = [
                named.get(n) if isinstance(n, str) else n if isinstance(n, int) else None for n in dims or ()
            ]
            sizes = list(first.dims) if axes is None else as_declared
            if axes is not None and dims is None:
                sizes = [None] * len(first.dims)
            for axis in axes or ():
                if -min(len(sizes), len(first.dims)) <= axis < min(len(sizes), len(first.dims)):
                    sizes[axis] = first.dims[axis]
            types.append(TensorType(dtype or first.dtype, tuple(sizes)))
        return walk.out.append(node.op, inputs, walk.label(node), node.outputs, types)

    return dict.fromkeys(declared, handler)
