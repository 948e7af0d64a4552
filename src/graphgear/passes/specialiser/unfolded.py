"""Values that constants alone decide, but that are not stored. A size or a condition may depend on one.

They are too large, or come of a quantised weight, or are in half precision, which runtimes round in their own ways.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.analyses import ancestors
from graphgear.core.graph import Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, TensorType, Type
from graphgear.operators.folding import as_tensors, compute, may_fold, widened
from graphgear.operators.kernels import Kernels

_MAX_BYTES = 1 << 28
_MAX_NODES = 1024
_TO_SINGLE = Op("Cast", {"to": TensorProto.FLOAT})


class Unfolded:
    def __init__(self, kernels: Kernels) -> None:
        self.values: set[Value] = set()
        self.quantised: set[Value] = set()
        """Those that come of a quantised weight."""
        self._kernels = kernels
        self._constants: dict[Value, Constant | None] = {}

    def add(self, op: Op, inputs: Sequence[Value], results: Sequence[Value]) -> None:
        self.values.update(results)
        if not may_fold(op, [value.type for value in inputs]) or not self.quantised.isdisjoint(inputs):
            self.quantised.update(results)

    def as_constant(self, value: Value) -> Constant | None:
        if value not in self._constants:
            node = value.producer
            assert node is not None
            tensors = self.compute(node.op, node.inputs, _types(node))
            self._constants[value] = Constant(tensors[node.outputs.index(value)], value.name) if tensors else None
        return self._constants[value]

    def compute(self, op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> list[Tensor] | None:
        """Run an op on constants and unfolded values, which are made now and not kept. None if that costs too much."""
        nodes = _makers(inputs)
        if nodes is None:
            return None
        values = {*inputs, *(value for node in nodes for value in (*node.inputs, *node.outputs))}
        known = [value.type for value in values if isinstance(value.type, TensorType)]
        if any(type_.nbytes is None for type_ in known) or sum(type_.nbytes or 0 for type_ in known) > _MAX_BYTES:
            return None
        results = self._run(nodes, op, inputs, types, widen=False)
        if results is not None and any(type_.dtype == TensorProto.FLOAT16 for type_ in known):
            # Between half-precision nodes a runtime may keep single precision. It must make no difference.
            wide = self._run(nodes, op, inputs, types, widen=True)
            if wide is None or not all(map(np.array_equal, results, wide)):
                return None
        return None if results is None else as_tensors(results, types)

    def _run(
        self, nodes: list[Node], op: Op, inputs: Sequence[Value], types: Sequence[Type], *, widen: bool
    ) -> list[Array] | None:
        made: dict[Value, Array] = {}

        def step(op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> list[Array] | None:
            arrays: list[Any] = [v.numpy() if isinstance(v, Constant) else made.get(v) for v in inputs]
            if widen and op.kind == "Cast" and op.attrs["to"] == TensorProto.FLOAT16:
                op = _TO_SINGLE
            return compute(op, list(map(widened, arrays)) if widen else arrays, types, self._kernels)

        for node in nodes:
            results = step(node.op, node.inputs, _types(node))
            if results is None:
                return None
            made.update(zip(node.outputs, results))
        return step(op, inputs, types)


def _makers(values: Sequence[Value]) -> list[Node] | None:
    """The nodes that make some values, each after those that it reads. None if they are too many."""
    nodes = dict.fromkeys(value.producer for value in values if value.producer)
    waiting = list(nodes)
    for node in waiting:
        for value in node.inputs:
            if value.producer is not None and value.producer not in nodes:
                nodes[value.producer] = None
                waiting.append(value.producer)
        if len(nodes) > _MAX_NODES:
            return None
    # A graph reads only the graphs around it, and within one the walk only appends.
    return sorted(nodes, key=lambda node: (len(list(ancestors(node.graph))), node._serial))


def _types(node: Node) -> list[Type]:
    return [value.type for value in node.outputs if value.type is not None]
