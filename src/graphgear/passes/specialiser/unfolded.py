"""Values that constants alone decide, but that are too large to store. A size or a condition may depend on one."""

from collections.abc import Sequence

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, Type
from graphgear.operators.folding import fold
from graphgear.operators.kernels import Kernels

_MAX_BYTES = 16 << 20
_MAX_NODES = 64


def compute(op: Op, inputs: Sequence[Value], types: Sequence[Type], kernels: Kernels) -> list[Tensor] | None:
    """Run an op on constants and unfolded values, which are made now and not kept. None if that costs too much."""
    values = list(inputs)
    for value in values:
        values += value.producer.inputs if value.producer else ()
        if len(values) > _MAX_NODES:
            return None
    sizes = [v.type.nbytes if isinstance(v.type, TensorType) else None for v in set(values) - {ABSENT}]
    if None in sizes or sum(size or 0 for size in sizes) > _MAX_BYTES:
        return None
    made: dict[Value, Value] = {}
    nodes: list[Node] = [value.producer for value in reversed(values) if value.producer]
    for node in dict.fromkeys(nodes):  # The search listed each node's inputs after it.
        given = [made.get(value, value) for value in node.inputs]
        tensors = fold(node.op, given, [value.type for value in node.outputs if value.type], kernels)
        if tensors is None:
            return None
        made.update(zip(node.outputs, map(Constant, tensors)))
    return fold(op, [made.get(value, value) for value in inputs], types, kernels)
