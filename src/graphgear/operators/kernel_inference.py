"""Learning the output types of a node by running its kernel on zeros."""

import numpy as np
from onnx import TensorProto

from graphgear.core.types import UNKNOWN, Array, TensorType, Type, dtype_code, numpy_dtype
from graphgear.operators.call import Clash, OpCall
from graphgear.operators.kernels import KernelFailed, Kernels, NoKernel
from graphgear.operators.onnx_inference import known_operand
from graphgear.operators.table import operator_of

_MAX_MEASURED_BYTES = 1 << 30


def measure(call: OpCall, kernels: Kernels, *, onnx_objects: bool) -> list[Type] | None:
    """None if a run cannot tell the types. Raise `Clash` if it shows that the node cannot run."""
    op, operator = call.op, operator_of(call.op)
    if any(call.has(slot) and known_operand(call, slot) is None for slot in operator.sizing):
        return None
    arrays = [_stand_in(call, slot) if call.has(slot) else None for slot in range(len(call.inputs))]
    if any(array is None and call.has(slot) for slot, array in enumerate(arrays)):
        return None
    try:
        results = kernels.run(op, arrays)
    except NoKernel:
        return None
    except KernelFailed as error:
        # Zeros may not suit an operator of another domain, whose integer inputs can be lengths.
        if op.domain and not onnx_objects:
            return None
        shown = ", ".join(str(type_) for type_ in call.types if type_ is not None)
        raise Clash(f"{op.name} cannot run on {shown}: {error}") from error
    return [
        TensorType(dtype_code(result.dtype), result.shape if operator.measurable else None)
        if isinstance(result, np.ndarray)
        else UNKNOWN
        for result in results
    ]


def _stand_in(call: OpCall, slot: int) -> Array | None:
    type_ = call.types[slot]
    if (known := known_operand(call, slot)) is not None:
        return known.numpy()
    if not isinstance(type_, TensorType) or type_.shape is None or (type_.nbytes or 0) > _MAX_MEASURED_BYTES:
        return None
    if type_.dtype == TensorProto.STRING:
        return np.full(type_.shape, "", object)
    dtype = numpy_dtype(type_.dtype)
    # A single float is often a scale, which must not be 0.
    is_single_float = dtype.kind == "f" and all(size <= 1 for size in type_.shape)
    return np.ones(type_.shape, dtype) if is_single_float else np.zeros(type_.shape, dtype)
