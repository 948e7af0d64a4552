"""Computing a node's results at compile time. A folded value must be the one that the runtime would compute.

numpy does the operators whose results are exactly specified, as it is quick. onnxruntime does all others.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, TensorType, Type, bit_width, numpy_dtype
from graphgear.operators.effects import QUANTISERS
from graphgear.operators.kernels import KernelFailed, Kernels, NoKernel
from graphgear.operators.layout_rules import permutation, slice_ranges

RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
"""Operators that keep the bytes and change only the shape."""

_MIN_QUANTISED_ELEMENTS = 8

# Exact in IEEE arithmetic and on integers.
_UFUNCS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}


def may_fold(op: Op, inputs: Sequence[Type | None]) -> bool:
    """False for what would turn quantised weights into floats."""
    if op.kind == "Cast" and isinstance(source := inputs[0], TensorType) and source.dtype not in (0, TensorProto.BOOL):
        is_wider = bit_width(source.dtype) <= 8 < bit_width(op.attrs["to"])
        return not is_wider or (source.nbytes or 0) < _MIN_QUANTISED_ELEMENTS
    return op.kind not in QUANTISERS


def fold(op: Op, inputs: Sequence[Value], types: Sequence[Type], kernels: Kernels) -> list[Tensor] | None:
    """The results of a pure op on constant or absent inputs. None if in any doubt, or if `types` say otherwise."""
    shapes = [type_.shape if isinstance(type_, TensorType) else None for type_ in types]
    first = inputs[0] if inputs else None
    if op.kind in RESHAPES and isinstance(first, Constant) and shapes[0] is not None:
        return [Tensor(first.tensor.dtype, shapes[0], first.tensor.data)]
    arrays: list[Any] = [value.numpy() if isinstance(value, Constant) else None for value in inputs]
    if _would_trap(op, arrays):
        return None
    try:
        with np.errstate(all="ignore"):
            result = _in_numpy(op, inputs, arrays, shapes[0] or ())
        results = _on_kernel(op, arrays, types, kernels) if result is None else [result]
    except (KernelFailed, NoKernel, IndexError, ValueError):
        return None
    if not all(isinstance(item, np.ndarray | np.generic) for item in results):
        return None
    tensors = [Tensor.of(item) for item in results]
    is_foreseen = all(
        isinstance(type_, TensorType) and tensor.dtype == type_.dtype and type_.shape in (None, tensor.shape)
        for tensor, type_ in zip(tensors, types)
    )
    return tensors if is_foreseen else None


def _in_numpy(op: Op, inputs: Sequence[Value], arrays: list[Any], shape: tuple[int, ...]) -> Any:
    if not arrays:
        return None
    kind, first = op.kind, arrays[0]
    if kind in _UFUNCS:
        return _UFUNCS[kind](*arrays) if _is_native(first) else None
    match kind:
        case "Div" if _is_native(first) and first.dtype.kind == "f":
            return np.divide(*arrays)
        case "Where" if arrays[1].dtype.kind in "biu":
            return np.where(*arrays)
        case "Cast":
            return _cast(first, numpy_dtype(op.attrs["to"]))
        case "Concat":
            return np.concatenate(arrays, op.attrs["axis"])
        case "ConstantOfShape":
            return np.full(shape, op.attrs["value"].numpy().reshape(()) if "value" in op.attrs else np.float32(0))
        case "Expand":
            return np.broadcast_to(first, shape)
        case "Gather":
            return np.asarray(np.take(first, arrays[1], op.attrs.get("axis", 0)), first.dtype)
        case "Range" if first.dtype.kind == "i":
            return np.arange(*(array.item() for array in arrays), dtype=first.dtype)
        case "Slice":
            for axis, pick in slice_ranges(op, [value.type for value in inputs]).items():
                assert pick is not None  # The result's shape is static.
                first = first[(slice(None),) * axis + (slice(pick.start, None, pick.step),)]
                first = first[(slice(None),) * axis + (slice(len(pick)),)]
            return first
        case "Transpose":
            return first.transpose(permutation(op, first.ndim))
    return None


def _is_native(array: Array) -> bool:
    """Runtimes compute half precision in their own ways."""
    return array.dtype.kind in "biu" or array.dtype in (np.float32, np.float64)


def _cast(array: Array, dtype: np.dtype[Any]) -> Array | None:
    halves = (numpy_dtype(TensorProto.FLOAT16), numpy_dtype(TensorProto.BFLOAT16))
    if _is_native(array) and _is_native(np.empty(0, dtype)):
        is_defined = (
            array.dtype.kind != "f" or dtype.kind not in "iu" or np.array_equal(array.astype(dtype), np.trunc(array))
        )
        return array.astype(dtype) if is_defined else None
    if (array.dtype in halves and dtype == np.float32) or (array.dtype == np.float32 and dtype in halves):
        return array.astype(dtype)
    return None


def _would_trap(op: Op, arrays: list[Any]) -> bool:
    """An integer division by 0, or of the least integer by -1, can kill the process."""
    if op.kind not in ("Div", "Mod") or arrays[0].dtype.kind not in "iu":
        return False
    is_least = arrays[0].dtype.kind == "i" and (arrays[0] == np.iinfo(arrays[0].dtype).min).any()
    return bool(is_least or not arrays[1].all())


def _on_kernel(op: Op, arrays: list[Any], types: Sequence[Type], kernels: Kernels) -> list[Any]:
    """Between half-precision nodes a runtime may keep single precision. So only a result that is exact is folded."""
    results = kernels.run(op, arrays)
    if op.kind != "Cast" and any(isinstance(t, TensorType) and t.dtype == TensorProto.FLOAT16 for t in types):
        wide = [a.astype(np.float32) if a is not None and a.dtype == np.float16 else a for a in arrays]
        if not all(map(np.array_equal, results, kernels.run(op, wide))):
            raise NoKernel("the result depends on the precision")
    return results
