"""Reading the ports of a .rknn file, which the toolkit has no call for."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .server import Block, Port

# The compiled network has a table of JSON for its inputs and one for its outputs. The file ends in a graph of JSON.
# Stale memory may follow a table, so it ends at its first pair of braces.
_TABLE = re.compile(rb'\{"\w+": \{"dtype": "\w+", "layout": [^\0]*?\}\}')
_GRAPH = b'{"connection":'
_QUANTISED = ("int8", "uint8")


def read_ports(file: Path) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs, in the order in which the board's runtime numbers them."""
    data = file.read_bytes()
    formats = {name: entry for table in _TABLE.findall(data) for name, entry in json.loads(table).items()}
    if _GRAPH not in data or not formats:
        raise RuntimeError(f"{file.name} does not list its ports in a form that graphgear knows")
    graph, _ = json.JSONDecoder().raw_decode(data[data.rindex(_GRAPH) :].decode(errors="replace"))
    tensors = {tensor["tensor_id"]: tensor for tensor in graph["norm_tensor"]}
    links = sorted(graph["graph"], key=lambda link: link["left_tensor_id"])
    inputs, outputs = (
        [_port(tensors[link["right_tensor_id"]], formats) for link in links if link["left"] == side]
        for side in ("input", "output")
    )
    return inputs, outputs


def _port(tensor: dict[str, Any], formats: dict[str, Any]) -> Port:
    name, shape = tensor["url"], tensor["size"]
    if formats[name]["layout"] == "NHWC" and len(shape) == 4:
        return Port(name, formats[name]["dtype"], [shape[axis] for axis in (0, 2, 3, 1)], "NHWC")
    return Port(name, formats[name]["dtype"], shape)


def in_real_numbers(ports: list[Port], block: Block) -> list[Port]:
    """A file's integers have scales of the toolkit's own choosing. The board's runtime applies them to float32."""
    own_types = {port.name: port.dtype for port in (*block.inputs, *block.outputs)}

    def real(port: Port) -> Port:
        scale, zero_point = _rounding(port.name, block.model) if own_types[port.name] in _QUANTISED else (None, 0)
        return port._replace(dtype="float32", scale=scale, zero_point=zero_point)

    return [real(port) if port.dtype in _QUANTISED else port for port in ports]


def _rounding(port: str, model: Path) -> tuple[float | None, int]:
    """The scale and zero point of a port of integers, from the nearest Q or DQ node. Plain integers have no scale."""
    import onnx

    graph = onnx.load(model).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    if any(port == given.name for given in graph.input):
        steps = {node.input[0]: (node, node.output[0]) for node in graph.node if node.input}
    else:
        steps = {name: (node, node.input[0]) for node in graph.node if node.input for name in node.output}
    name = port
    while name in steps:
        node, name = steps[name]
        if node.op_type == "Cast":
            break
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            numbers = [onnx.numpy_helper.to_array(constants[operand]).item() for operand in node.input[1:] if operand]
            return numbers[0], numbers[1] if len(numbers) > 1 else 0
    return None, 0
