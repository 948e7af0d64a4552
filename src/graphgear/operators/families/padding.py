"""The Pad operator."""

from typing import Any

import numpy as np

from graphgear.core.op import Op
from graphgear.core.types import Array, Dim, TensorType, Type, known_elements
from graphgear.operators.call import AskKernel, OpCall, axis_in
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size


def pads_by_axis(call: OpCall) -> dict[int, tuple[Size | None, Size | None]]:
    """What is added before and after each axis that the node names."""
    rank, pads = len(call.dims()), call.elements(1) if call.has(1) else call.attrs["pads"]
    axes = call.integers("axes", 3) or range(rank)
    if len(pads) != 2 * len(axes):
        raise AskKernel
    return {axis_in(axis, rank): (before, after) for axis, before, after in zip(axes, pads, pads[len(axes) :])}


def _pad(call: OpCall) -> TensorType:
    dims: list[Dim] = list(call.dims())
    mode = call.attrs.get("mode", "constant")
    for axis, (before, after) in pads_by_axis(call).items():
        size = call.dims()[axis]
        if before is None or after is None:
            dims[axis] = None
        elif (before, after) != (0, 0):
            conditions = [at_most(0, size + before + after)]
            if mode == "reflect":
                conditions += [at_most(before + 1, size), at_most(after + 1, size)]
            elif mode != "constant":
                conditions.append(at_most(1, size))
            for condition in conditions:
                if condition.never_holds:
                    raise AskKernel  # Versions of onnxruntime differ in what they take.
                call.require(condition, otherwise=f"axis {axis} of {{0}} is too short for its pads")
            dims[axis] = size + before + after
    return call.result(dims)


def _fold_pad(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    array, (pads, filler, axes) = arrays[0], [*arrays, None, None, None][1:4]
    if op.attrs.get("mode", "constant") != "constant" or pads is None or axes is not None or (pads < 0).any():
        return None
    if not array.ndim or array.dtype.kind not in "biuf":
        return None
    return np.pad(array, pads.reshape(2, -1).T, constant_values=0 if filler is None else filler.reshape(()))


def _adds_nothing(call: OpCall, result: Type) -> bool:
    pads = known_elements(call.types[1]) if call.has(1) else call.attrs.get("pads")
    return pads is not None and not any(pads)


OPERATORS = {
    "Pad": Operator(_pad, sizing=(1, 3), measurable=True, fold=_fold_pad, is_identity=_adds_nothing),
    "com.microsoft.Pad": Operator(_pad, sizing=(1,), measurable=True),
}
