"""A backend that rounds as an NPU does, so that float16's faults show without a vendor's toolchain."""

import json
from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

import graphgear
from graphgear.runtime.backends.contract import Loaded
from support.models import session


class Float16:
    """Outside host blocks, each node's float operands and results are rounded to float16.

    Constants are first clamped to its range, as Qualcomm's and Rockchip's toolchains do.
    """

    runs_joined_models = False

    def __init__(self, bundle):
        blocks = json.loads((bundle / "plan.json").read_text())["blocks"]
        self._on_host = {block["file"] for block in blocks if block.get("host")}

    def load(self, model):
        loaded = onnx.load(model.source)
        return Loaded(session(loaded if Path(model.source).name in self._on_host else _rounding(loaded)).run, {})


def in_float16(bundle):
    return graphgear.Session(bundle, backend=Float16(bundle))


def _rounding(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).clip(-65504, 65504), tensor.name))
    graph = onnx.shape_inference.infer_shapes(model).graph
    typed = (*graph.input, *graph.value_info, *graph.output)
    floats = {each.name for each in typed if each.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    nodes = []

    def round_to(source, name):
        nodes.append(helper.make_node("Cast", [source], [f"{name} in half"], to=TensorProto.FLOAT16))
        nodes.append(helper.make_node("Cast", [f"{name} in half"], [name], to=TensorProto.FLOAT))
        return name

    for number, node in enumerate(model.graph.node):
        node.input[:] = [
            round_to(name, f"{number}.{slot}") if name in floats else name for slot, name in enumerate(node.input)
        ]
        results = list(node.output)
        node.output[:] = [f"{name} unrounded" if name in floats else name for name in results]
        nodes.append(node)
        for name in floats.intersection(results):
            round_to(f"{name} unrounded", name)
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model
