"""A node test as requests to a larger gear: one trial for each size above 1 among its inputs."""

from typing import NamedTuple

import numpy as np
import onnx

from graphgear.operators.table import OPERATORS
from support.models import all_nodes, run

MARGIN = 3


class NodeTrial(NamedTuple):
    name: str
    model: onnx.ModelProto
    """Every axis of the trial's size is called n."""
    size: int
    feeds: dict
    at_the_gear: dict


def trials(case, feeds):
    """Those that the original runs at both sizes."""
    fixed = _inputs_that_set_sizes(case.model.graph) & feeds.keys()
    fed = {name: value for name, value in feeds.items() if name not in fixed}
    for size in sorted({n for value in fed.values() if isinstance(value, np.ndarray) for n in value.shape if n > 1}):
        model = _freed(case.model, size, feeds, fixed)
        larger = {name: _grown(value, size) for name, value in fed.items()}
        try:
            run(model, fed)
            run(model, larger)
        except Exception:
            continue
        yield NodeTrial(f"{case.name} at {size}", model, size, fed, larger)


def _inputs_that_set_sizes(graph):
    """The names whose values, and not just their shapes, reach an operand such as a shape, axes or pads."""
    found = set()
    for node in reversed(list(all_nodes(graph))):
        record = OPERATORS.get(node.op_type)
        if record is not None and not record.sized_by_data:
            found.update(name for slot, name in enumerate(node.input) if slot in record.sizing)
        if found.intersection(filter(None, node.output)) and node.op_type not in ("Shape", "Size"):
            found.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    return found


def _freed(original, size, feeds, fixed):
    model = onnx.ModelProto.FromString(original.SerializeToString())
    model.ir_version, graph = max(model.ir_version, 4), model.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(feeds[name], name) for name in sorted(fixed))
    kept = [info for info in graph.input if info.name not in fixed]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(kept)
    for info in graph.input:
        if info.type.HasField("tensor_type"):
            shape = ["n" if each == size else each for each in feeds[info.name].shape]
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shape))
    for info in graph.output:
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def _grown(value, size):
    """Its own elements again, so that indices stay in range."""
    for axis, length in enumerate(value.shape if isinstance(value, np.ndarray) else ()):
        if length == size:
            value = value.take(np.arange(size + MARGIN), axis, mode="wrap")
    return value
