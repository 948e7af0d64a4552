"""Asking onnx's own strict inference about a model that is about to be written. It is shown no weights."""

import re

import onnx

from graphgear.core.protos import read_type, write_tensor, write_type
from graphgear.core.types import Type, map_dims
from graphgear.errors import ModelError
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.writer import is_kept_inline

_NODE = re.compile(r"\(op_type:(\w+), node name: (.*?)\): ")
_ERROR_KIND = re.compile(r"\[\w+Error\] ")
UNCHECKED = "Pass check=False to write it all the same."


def output_types_by_onnx(fields: bytes, graph: EncodedGraph) -> list[Type | None]:
    """What onnx infers for each output when it is not told. Raise `ModelError` if its checker would object."""
    model = _skeleton(fields, graph)
    try:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise _objection(str(error)) from None
    types = {info.name: read_type(info.type) for info in (*inferred.value_info, *inferred.input)}
    # It makes up a name for each size that it does not know.
    return [
        map_dims(types.get(name), lambda size: None if str(size).startswith("unk__") else size)
        for name in graph.outputs
    ]


def _skeleton(fields: bytes, encoded: EncodedGraph) -> onnx.ModelProto:
    model = onnx.ModelProto.FromString(fields)
    graph = model.graph
    graph.MergeFromString(encoded.fields)
    del graph.output[:]
    inputs = set(encoded.inputs)
    for name, tensor in encoded.initializers.items():
        if is_kept_inline(tensor):
            graph.initializer.append(write_tensor(tensor, name))
        elif name not in inputs:
            graph.input.add(name=name, type=write_type(tensor.type))
    graphs = [graph]
    for each in graphs:
        for node in each.node:  # An objection gives only the node's name.
            node.name = node.name or next(iter(node.output), "")
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return model


def _objection(message: str) -> ModelError:
    first = message.splitlines()[0]
    *_, reason = parts = _NODE.split(first)
    return ModelError(
        f"ONNX's checker would refuse the model: {_ERROR_KIND.sub('', reason).strip()}",
        node=f'{parts[-3]} "{parts[-2]}"' if len(parts) > 1 else "",
        fix=f"Correct the node or what it reads. {UNCHECKED}",
    )
