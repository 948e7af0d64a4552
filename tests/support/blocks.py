"""What a converter for static shapes asks of a bundle's blocks."""

import onnx


def assert_blocks_are_static(bundle):
    for file in bundle.glob("*.onnx"):
        graph = onnx.load(file, load_external_data=False).graph
        sized = {info.name for info in (*graph.input, *graph.output, *graph.value_info) if _is_sized(info)}
        made = {info.name for info in graph.input} | {name for node in graph.node for name in node.output if name}
        assert made <= sized, f"{file.name} declares no static shape for {sorted(made - sized)}"


def _is_sized(info):
    tensor = info.type.tensor_type
    return tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
