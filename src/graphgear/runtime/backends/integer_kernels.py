"""Whether onnxruntime's 8-bit kernels are right on this CPU."""

from functools import cache

import numpy as np

from graphgear.engines.imports import onnxruntime_module, quiet_options
from graphgear.files import wire

_UINT8, _INT8, _INT32 = 2, 3, 6
_NODE_INPUT, _OPSET_VERSION = 1, 2
_SIZE = 16


@cache
def integer_kernels_saturate() -> bool:
    """On x86 without VNNI, they add two products in 16 bits. onnxruntime does not tell, so one is tried."""
    session = onnxruntime_module().InferenceSession(_product(), quiet_options(1), ["CPUExecutionProvider"])
    feeds = {"a": np.full((_SIZE, _SIZE), 255, np.uint8), "b": np.full((_SIZE, _SIZE), 127, np.int8)}
    return bool((session.run(None, feeds)[0] != _SIZE * 255 * 127).any())


def _product() -> bytes:
    """The model y = MatMulInteger(a, b). It is framed by hand, as a session never imports onnx."""
    node = [wire.text(_NODE_INPUT, "a"), wire.text(_NODE_INPUT, "b"), wire.text(wire.Node.OUTPUT, "y")]
    graph = [
        wire.text(wire.Graph.NAME, "product"),
        wire.sized(wire.Graph.NODE, b"".join(node) + wire.text(wire.Node.OP_TYPE, "MatMulInteger")),
        wire.sized(wire.Graph.INPUT, _tensor("a", _UINT8)),
        wire.sized(wire.Graph.INPUT, _tensor("b", _INT8)),
        wire.sized(wire.Graph.OUTPUT, _tensor("y", _INT32)),
    ]
    versions = wire.integer(wire.Model.IR_VERSION, 7) + wire.sized(wire.Model.OPSET, wire.integer(_OPSET_VERSION, 13))
    return versions + wire.sized(wire.Model.GRAPH, b"".join(graph))


def _tensor(name: str, dtype: int) -> bytes:
    type_ = wire.sized(wire.Type.TENSOR, wire.integer(wire.Type.DTYPE, dtype))
    return wire.text(wire.ValueInfo.NAME, name) + wire.sized(wire.ValueInfo.TYPE, type_)
