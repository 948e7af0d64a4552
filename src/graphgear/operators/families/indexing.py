"""Reading and writing at indices."""

import math
from typing import Any

import numpy as np

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import Array, TensorType, Type, show_dims
from graphgear.operators.call import Clash, OpCall, axis_in, like_first
from graphgear.operators.record import FIRST, Operator, Rewritten
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size

_KEEP_EVERY_VALUE = ("Expand", "Flatten", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
_MAX_INSPECTED_BYTES = 1 << 20


def _gather(call: OpCall) -> TensorType:
    dims = call.dims()
    axis = axis_in(call.attrs.get("axis", 0), len(dims))
    for index in call.elements(1) if call.types[1].elements else ():
        if index is not None:
            shown = f"the index {index}" if isinstance(index, int) else "an index"
            for condition in (at_most(-dims[axis], index), at_most(index + 1, dims[axis])):
                call.require(condition, otherwise=f"{shown} is outside axis {axis} of {{0}}")
    return call.result(dims[:axis] + call.dims(1) + dims[axis + 1 :])


def _fold_gather(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array:
    table, indices = arrays
    # With one more axis, so that a single element comes back as an array too.
    return np.asarray(np.take(table, indices[None], op.attrs.get("axis", 0)).reshape(shape))


def _check_lookup(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    """Raise `Clash` if many indices are known and one is out of range, as positions past a model's longest are."""
    table, asked = inputs[0].type, inputs[1].type
    if isinstance(table, TensorType) and isinstance(asked, TensorType) and asked.elements is None and asked.nbytes:
        axis = op.attrs.get("axis", 0)
        size = table.dims[axis] if table.dims else None
        for index in _extremes(inputs[1]) if isinstance(size, int) else ():
            if isinstance(size, int) and not -size <= index < size:
                raise Clash(f"the index {index} is outside axis {axis} of {show_dims(table.dims or ())}")
    return None


def _extremes(value: Value) -> list[int]:
    """The least and greatest element, also of a range that was too long to fold. Empty if they are not known."""
    offset = 0
    while (node := value.producer) is not None and node.kind in ("Add", "Range", *_KEEP_EVERY_VALUE):
        if node.kind in _KEEP_EVERY_VALUE:
            value = node.inputs[0]
            continue
        numbers = [int(v.numpy().item()) for v in node.inputs if isinstance(v, Constant) and v.tensor.size == 1]
        others = [operand for operand in node.inputs if not isinstance(operand, Constant)]
        if node.kind == "Range" and len(numbers) == 3:
            return [numbers[0] + offset, range(*numbers)[-1] + offset]
        if node.kind == "Range" or len(numbers) != 1 or len(others) != 1:
            return []
        offset, value = offset + numbers[0], others[0]
    if not isinstance(value, Constant) or value.tensor.nbytes > _MAX_INSPECTED_BYTES:
        return []
    array = value.numpy()
    return [int(array.min()) + offset, int(array.max()) + offset]


def _gather_nd(call: OpCall) -> TensorType | None:
    *places, depth = call.dims(1)
    if not isinstance(depth, int):
        return None
    skipped = call.attrs.get("batch_dims", 0) + depth
    if skipped > len(call.dims()):
        raise call.clash("cannot look up {1} in {0}")
    return call.result([*places, *call.dims()[skipped:]])


def _one_hot(call: OpCall) -> TensorType:
    dims: list[Size | None] = list(call.dims())
    depth = call.elements(1)[0] if call.types[1].elements else math.trunc(call.array(1).item())
    if depth is not None:
        call.require(at_most(1, depth), otherwise="the depth is not above 0")
    dims.insert(axis_in(call.attrs.get("axis", -1), len(dims) + 1), depth)
    return call.result(dims, call.dtype(2))


OPERATORS = {
    "Gather": Operator(_gather, fold=_fold_gather, moves=FIRST, rewrite=_check_lookup),
    "GatherElements": Operator(lambda call: call.result(call.dims(1))),
    **dict.fromkeys(("GatherND", "com.microsoft.GatherND"), Operator(_gather_nd)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND", "TensorScatter"), Operator(like_first)),
    **dict.fromkeys(("ReverseSequence", "Trilu", "com.microsoft.Trilu"), Operator(like_first)),
    "OneHot": Operator(_one_hot, sizing=(1,), measurable=True),
    "com.microsoft.GatherBlockQuantized": Operator(measurable=True),
    "com.microsoft.GatherPacked": Operator(measurable=True),
}
