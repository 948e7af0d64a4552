"""Computing a node's results at compile time. A folded value must be the one that the runtime would compute.

numpy does the operators whose results are exactly specified, as it is quick. onnxruntime does all others.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, TensorType, Type, bit_width
from graphgear.operators.kernels import KernelFailed, Kernels, NoKernel
from graphgear.operators.table import operator_of

_MIN_QUANTISED_ELEMENTS = 8


def may_fold(op: Op, inputs: Sequence[Type | None]) -> bool:
    """False for what would turn quantised weights into floats."""
    if op.kind == "Cast" and isinstance(source := inputs[0], TensorType) and source.dtype not in (0, TensorProto.BOOL):
        is_wider = bit_width(source.dtype) <= 8 < bit_width(op.attrs["to"])
        return not is_wider or (source.nbytes or 0) < _MIN_QUANTISED_ELEMENTS
    return not operator_of(op).quantises


def fold(op: Op, inputs: Sequence[Value], types: Sequence[Type], kernels: Kernels) -> list[Tensor] | None:
    """The results of a pure op on constant or absent inputs. None if in any doubt, or if `types` say otherwise."""
    operator, shape = operator_of(op), _first_shape(types)
    if operator.keeps_bytes and isinstance(inputs[0], Constant) and shape is not None:
        return [Tensor(inputs[0].tensor.dtype, shape, inputs[0].tensor.data)]
    arrays = [value.numpy() if isinstance(value, Constant) else None for value in inputs]
    results = compute(op, arrays, types, kernels)
    if results is None:
        return None
    # Between half-precision nodes a runtime may keep single precision. So only a result that is exact is folded.
    if op.kind != "Cast" and not operator.moves and any(result.dtype == np.float16 for result in results):
        wide = compute(op, list(map(widened, arrays)), types, kernels)
        if wide is None or not all(map(np.array_equal, results, wide)):
            return None
    return as_tensors(results, types)


def compute(op: Op, arrays: list[Any], types: Sequence[Type], kernels: Kernels) -> list[Array] | None:
    """None if the node fails, or if nothing can run it."""
    operator, shape = operator_of(op), _first_shape(types)
    try:
        made: Any = None
        if operator.keeps_bytes and shape is not None:
            made = arrays[0].reshape(shape)
        elif operator.fold is not None and (shape is not None or operator.sized_by_data):
            with np.errstate(all="ignore"):
                made = operator.fold(op, arrays, shape or ())
        results = kernels.run(op, arrays) if made is None else made if isinstance(made, list) else [made]
    except (KernelFailed, NoKernel, IndexError, ValueError, ArithmeticError):
        return None
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        return None
    return [np.asarray(result) for result in results]


def as_tensors(results: Sequence[Array], types: Sequence[Type]) -> list[Tensor] | None:
    """None unless they are of the types that were foreseen."""
    tensors = [Tensor.of(result) for result in results]
    is_foreseen = all(
        isinstance(type_, TensorType) and tensor.dtype == type_.dtype and type_.shape in (None, tensor.shape)
        for tensor, type_ in zip(tensors, types)
    )
    return tensors if is_foreseen else None


def widened(array: Array | None) -> Array | None:
    return array.astype(np.float32) if array is not None and array.dtype == np.float16 else array


def _first_shape(types: Sequence[Type]) -> tuple[int, ...] | None:
    return types[0].shape if isinstance(types[0], TensorType) else None
