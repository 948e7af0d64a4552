"""What a converter for static shapes asks of a bundle's blocks."""

import json

import onnx

from graphgear.operators.table import OPERATORS


def unsized_values(bundle):
    """The values that a block takes, gives or reads without declaring a static shape, and those that it measures."""
    found = []
    blocks = json.loads((bundle / "plan.json").read_text()).get("blocks", [])
    for file in [bundle / block["file"] for block in blocks if not block.get("host")]:
        graph = onnx.load(file, load_external_data=False).graph
        sized = {info.name for info in (*graph.input, *graph.output, *graph.value_info) if _is_sized(info)}
        sized |= {tensor.name for tensor in graph.initializer} | {""}
        used = {info.name for info in graph.output} | {name for node in graph.node for name in node.input}
        measured = {node.input[0] for node in graph.node if node.op_type in ("Shape", "Size")}
        found += [f"{name} in {file.name}" for name in sorted((used - sized) | measured)]
    return found


def _is_sized(info):
    tensor = info.type.tensor_type
    return tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)


def obstacles(bundle):
    """The nodes that an accelerator may refuse: they compute an empty tensor, or are fed what sets a size."""
    found = []
    for file in sorted(bundle.glob("*.onnx")):
        graph = onnx.load(file, load_external_data=False).graph
        constants = {tensor.name for tensor in graph.initializer} | {""}
        empty = {i.name for i in graph.value_info if any(d.dim_value == 0 for d in i.type.tensor_type.shape.dim)}
        for node in graph.node:
            sizing = OPERATORS[node.op_type].sizing if node.op_type in OPERATORS else ()
            if any(name not in constants for slot, name in enumerate(node.input) if slot in sizing):
                found.append(f"{node.op_type} is fed a size in {file.name}")
            if empty.intersection(node.output):
                found.append(f"{node.op_type} gives an empty tensor in {file.name}")
    return found
