"""Running a node on the host, at real sizes: its operands are cut to those, and its results are padded again."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.core.types import UNKNOWN, TensorType, is_static, loosen, without_symbols
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.table import has_own_stream, is_known
from graphgear.passes.declared_shapes import checking_label
from graphgear.sizes.expressions import Expr, Size

if TYPE_CHECKING:
    from graphgear.passes.masking.masker import Masker

_FIRST_OPSET_WITH_SLICE_INPUTS = 10
_IDENTITY = Op("Identity")
_RESHAPE = Op("Reshape")


def on_host(masker: "Masker", node: Node) -> Sequence[Buffer]:
    operands = [real_value(masker, value) for value in node.inputs]
    types = [without_symbols(value.type) or UNKNOWN for value in node.outputs]
    if has_own_stream(node.op):  # With no size in its block, all gears share it, and so draw from one generator.
        operands = [_without_sizes(masker, value) for value in operands]
        types = [loosen(type_, keep_sizes=not operands) or UNKNOWN for type_ in types]
    results = masker.out.append(node.op, operands, node.label, node.outputs, types)
    if not is_known(node.op):
        results = [_as_declared(masker, node, old, new) for old, new in zip(node.outputs, results)]
    return [received(masker, old, new) for old, new in zip(node.outputs, results)]


def _as_declared(masker: "Masker", node: Node, old: Value, new: Value) -> Value:
    """Check each size that is only declared to follow the request. Padding to its bound would hide a wrong one."""
    dims = (old.type.dims or ()) if isinstance(old.type, TensorType) else ()
    for axis, size in enumerate(dims):
        if isinstance(size, Expr) and masker.has_buffer(TensorType(0, (size,))):
            # A 0 keeps an axis as it is. Not by Concat, in which onnxruntime's optimiser would put -1 for the size.
            shape = masker.out.Mul(masker.masks.number(size), np.eye(len(dims), dtype=np.int64)[axis])
            type_ = without_symbols(old.type) or UNKNOWN
            (new,) = masker.out.append(_RESHAPE, [new, shape], checking_label(node, axis), (), [type_])
    return new


def real_value(masker: "Masker", value: Value) -> Value:
    """A value of the symbolic program, without any padding."""
    if value is ABSENT or not masker.has_buffer(value.type):
        return masker.value_of(value)
    buffer = masker.buffer_of(value)
    return cut_to(masker, buffer.value, {axis: buffer.sizes[axis] for axis in masker.masks.padded_axes(buffer)})


def cut_to(masker: "Masker", value: Value, sizes: Mapping[int, Size]) -> Value:
    """A value with its real sizes on these axes."""
    m, axes = masker.masks, list(sizes)
    if not axes:
        return value
    if m.opset < _FIRST_OPSET_WITH_SLICE_INPUTS:
        raise NoMaskRule(f"running it on the host needs opset {_FIRST_OPSET_WITH_SLICE_INPUTS}")
    ends = m.numbers(list(sizes.values()), [len(axes)])
    cut: Value = m.b.Slice(value, [0] * len(axes), ends, axes)
    return cut


def received(masker: "Masker", old: Value, new: Value) -> Buffer:
    """The buffer for a result that may have come at its real size. Each inner size that it shows is measured."""
    dims: Any = old.type.dims if isinstance(old.type, TensorType) else None
    b, domain = masker.out, masker.state.domain
    for axis, size in enumerate(dims or ()):
        if isinstance(size, Expr) and size.atom is not None and masker.is_unmeasured(size.atom) and domain.covers(size):
            masker.state.scalars[size.atom] = b.Gather(b.Shape(new), axis)
    if not masker.has_buffer(old.type) or not old.is_used:
        return masker.adopt(old, new)
    shape = masker.masks.bounds(dims)
    if not is_static(new.type):
        new = padded_to(masker, new, shape, [axis for axis, size in enumerate(dims) if isinstance(size, Expr)])
    buffer = masker.adopt(old, new)
    return masker.masks.fitted(buffer, buffer.sizes)


def padded_to(masker: "Masker", value: Value, shape: tuple[Any, ...], axes: list[int]) -> Value:
    """By Concat, as Pad takes few element types. What is past the bound is cut: such a request is refused later."""
    b, dtype = masker.out, Buffer(value, ()).dtype
    filler = masker.masks.constant(0, dtype)
    for axis in axes:
        value, on_axis = masker.masks.slice(value, axis, 0, shape[axis]), np.eye(len(shape), dtype=np.int64)[axis]
        missing = b.Add(b.Mul(b.Shape(value), 1 - 2 * on_axis), shape[axis] * on_axis)
        value = b.Concat(value, b.Expand(filler, missing), axis=axis)
    return _retyped(masker, value, TensorType(dtype, shape))


def _without_sizes(masker: "Masker", value: Value) -> Value:
    if not isinstance(value.type, TensorType) or value.graph is None:
        return value
    return _retyped(masker, value, loosen(value.type, keep_sizes=False))


def _retyped(masker: "Masker", value: Value, type_: Any) -> Value:
    (same,) = masker.out.append(_IDENTITY, [value], masker.out.label, (), [type_])
    same.name = "operand"
    return same
