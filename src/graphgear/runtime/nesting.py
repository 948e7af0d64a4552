"""All blocks of a bundle as one model in memory, each in a branch of its own.

onnxruntime packs matrix weights anew for each session, but once for the branches of one. So this is how gears share
their packed weights. It works on serialised messages, as the runtime does not import onnx.
"""

from collections.abc import Sequence

from graphgear.files import wire

_BOOL = 9


def switch_name(index: int) -> str:
    """The boolean input that makes a block run."""
    return f"graphgear/run{index}"


def output_name(index: int, slot: int) -> str:
    return f"graphgear/block{index}/output{slot}"


def nest_blocks(blocks: Sequence[bytes]) -> bytes:
    """Join blocks that have the same inputs, and in which one name always means the same weight."""
    models = [wire.payloads(block) for block in blocks]
    graphs = [wire.payloads(b"".join(model[wire.Model.GRAPH])) for model in models]
    weights: dict[bytes, None] = {}
    parts = [wire.text(wire.Graph.NAME, "gears")]
    parts += [wire.sized(wire.Graph.INPUT, _without_sizes(info)) for info in graphs[0].get(wire.Graph.INPUT, [])]
    for index, graph in enumerate(graphs):
        tensors = graph.get(wire.Graph.INITIALIZER, [])
        external = dict.fromkeys(tensor for tensor in tensors if wire.Tensor.EXTERNAL_DATA in wire.payloads(tensor))
        weights |= external
        graph[wire.Graph.INITIALIZER] = [tensor for tensor in tensors if tensor not in external]
        parts += _branch(index, graph)
    parts += [wire.sized(wire.Graph.INITIALIZER, tensor) for tensor in weights]
    opsets = dict.fromkeys(opset for model in models for opset in model[wire.Model.OPSET])
    version = wire.integer(wire.Model.IR_VERSION, 0)[:1] + models[0][wire.Model.IR_VERSION][-1]
    return version + _repeated(wire.Model.OPSET, list(opsets)) + wire.sized(wire.Model.GRAPH, b"".join(parts))


def _branch(index: int, graph: dict[int, list[bytes]]) -> list[bytes]:
    kept = (wire.Graph.NODE, wire.Graph.NAME, wire.Graph.INITIALIZER, wire.Graph.OUTPUT, wire.Graph.VALUE_INFO)
    busy = b"".join(_repeated(field, graph.get(field, [])) for field in kept)
    idle, results, outputs = wire.text(wire.Graph.NAME, "idle"), b"", []
    for slot, info in enumerate(graph[wire.Graph.OUTPUT]):
        dtype, name = _tensor_type(info)[0], output_name(index, slot)
        empty = wire.integer(wire.Tensor.DIMS, 0) + wire.integer(wire.Tensor.DATA_TYPE, dtype)
        idle += wire.sized(wire.Graph.INITIALIZER, empty + wire.text(wire.Tensor.NAME, f"{name}/none"))
        idle += wire.sized(wire.Graph.OUTPUT, _info(f"{name}/none".encode(), dtype, None))
        results += wire.text(wire.Node.OUTPUT, name)
        outputs.append(wire.sized(wire.Graph.OUTPUT, _info(name.encode(), dtype, None)))
    node = wire.text(wire.Node.INPUT, switch_name(index)) + results + wire.text(wire.Node.OP_TYPE, "If")
    node += wire.graph_attribute("then_branch", busy) + wire.graph_attribute("else_branch", idle)
    switch = wire.sized(wire.Graph.INPUT, _info(switch_name(index).encode(), _BOOL, 0))
    return [switch, wire.sized(wire.Graph.NODE, node), *outputs]


def _without_sizes(info: bytes) -> bytes:
    return _info(wire.payloads(info)[wire.ValueInfo.NAME][0], *_tensor_type(info))


def _tensor_type(info: bytes) -> tuple[int, int | None]:
    """The element type and the rank in a ValueInfoProto."""
    tensor = wire.payloads(wire.payloads(wire.payloads(info)[wire.ValueInfo.TYPE][0])[wire.Type.TENSOR][0])
    shape = tensor.get(wire.Type.SHAPE)
    return tensor[wire.Type.DTYPE][0][0], len(wire.payloads(shape[0]).get(wire.Type.DIM, [])) if shape else None


def _info(name: bytes, dtype: int, rank: int | None) -> bytes:
    shape = b"" if rank is None else wire.sized(wire.Type.SHAPE, wire.sized(wire.Type.DIM, b"") * rank)
    tensor = wire.sized(wire.Type.TENSOR, wire.integer(wire.Type.DTYPE, dtype) + shape)
    return wire.sized(wire.ValueInfo.NAME, name) + wire.sized(wire.ValueInfo.TYPE, tensor)


def _repeated(field: int, payloads: list[bytes]) -> bytes:
    return b"".join(wire.sized(field, payload) for payload in payloads)
