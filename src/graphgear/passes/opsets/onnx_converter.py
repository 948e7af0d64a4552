"""Asking onnx's converter about one node. It is shown types and short lists of integers, and so never a weight."""

import re
from functools import lru_cache

import onnx
import onnx.version_converter

from graphgear.core.graph import ABSENT, Constant, Graph, Value
from graphgear.core.op import Op
from graphgear.core.protos import write_node, write_tensor, write_type
from graphgear.core.tensor import Tensor
from graphgear.core.types import UNKNOWN, TensorType, Type, known_elements, loosen
from graphgear.errors import ModelError
from graphgear.onnx_io.files import WeightFiles
from graphgear.onnx_io.importer import import_model
from graphgear.passes.opsets.schemas import Inexpressible

_IR_VERSION = 8


def converted_by_onnx(op: Op, inputs: list[Value], source: int, target: int) -> Graph:
    """The node in opset `target`, as a graph that takes the inputs which are not absent."""
    types = [None if v is ABSENT else v.type if isinstance(v, Constant) else loosen(v.type) or UNKNOWN for v in inputs]
    return _converted(op, tuple(types), source, target)


@lru_cache(1024)
def _converted(op: Op, types: tuple[Type | None, ...], source: int, target: int) -> Graph:
    inputs = [f"input{slot}" if type_ else "" for slot, type_ in enumerate(types)]
    outputs = ["" if slot in op.omitted else f"output{slot}" for slot in range(op.results)]
    graph = onnx.GraphProto(name=op.name, output=[onnx.ValueInfoProto(name=name) for name in outputs if name])
    operands = list(inputs)
    for slot, type_ in enumerate(types):
        if type_ is not None:
            graph.input.add(name=inputs[slot], type=write_type(type_))
        if isinstance(type_, TensorType) and known_elements(type_) is not None:
            operands[slot] = f"constant{slot}"
            value = write_tensor(Tensor.of_elements(type_))
            graph.node.append(onnx.helper.make_node("Constant", [], [operands[slot]], value=value))
    graph.node.append(write_node(op, operands, outputs))
    model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=[onnx.helper.make_opsetid("", source)], graph=graph)
    try:
        return import_model(onnx.version_converter.convert_version(model, target), WeightFiles(None)).main
    except (
        RuntimeError,
        ModelError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = re.sub(r"^.*failed: ", "", str(error).strip(), flags=re.DOTALL)  # Without the place in onnx's source.
        raise Inexpressible(f"onnx's converter says: {reason}") from None
