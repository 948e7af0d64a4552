"""What a converter for static shapes asks of a bundle's blocks."""

import json

import onnx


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
