"""Running a node on the host, at real sizes: its operands are cut to those, and its results are padded again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_SLICE_INPUTS
from graphgear.core.types import UNKNOWN, TensorType, dims_of, is_static, loosen, without_symbols
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.table import has_own_stream, is_known
from graphgear.passes.declared_shapes import checking_label
from graphgear.passes.masking.buffer_graph import BufferGraph
from graphgear.sizes.expressions import Expr, Size

_IDENTITY = Op("Identity")
_RESHAPE = Op("Reshape")


def on_host(graph: BufferGraph, node: Node) -> Sequence[Buffer]:
    operands = [real_value(graph, value) for value in node.inputs]
    types = [without_symbols(value.type) or UNKNOWN for value in node.outputs]
    if has_own_stream(node.op):  # With no size in its block, all gears share it, and so draw from one generator.
        operands = [_without_sizes(graph, value) for value in operands]
        types = [loosen(type_, keep_sizes=not operands) or UNKNOWN for type_ in types]
    results = graph.out.append(node.op, operands, node.label, node.outputs, types)
    if not is_known(node.op):
        results = [_as_declared(graph, node, old, new) for old, new in zip(node.outputs, results)]
    return [received(graph, old, new) for old, new in zip(node.outputs, results)]


def _as_declared(graph: BufferGraph, node: Node, old: Value, new: Value) -> Value:
    """Check each size that is only declared to follow the request. Padding to its bound would hide a wrong one."""
    dims = (old.type.dims or ()) if isinstance(old.type, TensorType) else ()
    for axis, size in enumerate(dims):
        if isinstance(size, Expr) and graph.has_buffer(TensorType(0, (size,))):
            # A 0 keeps an axis as it is. Not by Concat, in which onnxruntime's optimiser would put -1 for the size.
            shape = graph.out.Mul(graph.masks.number(size), np.eye(len(dims), dtype=np.int64)[axis])
            type_ = without_symbols(old.type) or UNKNOWN
            (new,) = graph.out.append(_RESHAPE, [new, shape], checking_label(node, axis), (), [type_])
    return new


def real_value(graph: BufferGraph, value: Value) -> Value:
    """A value of the symbolic program, without any padding."""
    if value is ABSENT or not graph.has_buffer(value.type):
        return graph.value_of(value)
    buffer = graph.buffer_of(value)
    return cut_to(graph, buffer.value, {axis: buffer.sizes[axis] for axis in graph.masks.padded_axes(buffer)})


def cut_to(graph: BufferGraph, value: Value, sizes: Mapping[int, Size]) -> Value:
    """A value with its real sizes on these axes."""
    m, axes = graph.masks, list(sizes)
    if not axes:
        return value
    if m.opset < FIRST_OPSET_WITH_SLICE_INPUTS:
        raise NoMaskRule(f"running it on the host needs opset {FIRST_OPSET_WITH_SLICE_INPUTS}")
    ends = m.numbers(list(sizes.values()), [len(axes)])
    cut: Value = m.b.Slice(value, [0] * len(axes), ends, axes)
    return cut


def received(graph: BufferGraph, old: Value, new: Value) -> Buffer:
    """The buffer for a result that may have come at its real size. Each inner size that it shows is measured."""
    dims: Any = dims_of(old.type)
    b, domain = graph.out, graph.state.domain
    for axis, size in enumerate(dims or ()):
        if isinstance(size, Expr) and size.atom is not None and graph.is_unmeasured(size.atom) and domain.covers(size):
            graph.state.scalars[size.atom] = b.Gather(b.Shape(new), axis)
    if not graph.has_buffer(old.type) or not old.is_used:
        return graph.adopt(old, new)
    shape = graph.masks.bounds(dims)
    if not is_static(new.type):
        new = padded_to(graph, new, shape, [axis for axis, size in enumerate(dims) if isinstance(size, Expr)])
    buffer = graph.adopt(old, new)
    return graph.masks.fitted(buffer, buffer.sizes)


def padded_to(graph: BufferGraph, value: Value, shape: tuple[Any, ...], axes: list[int]) -> Value:
    """By Concat, as Pad takes few element types. What is past the bound is cut: such a request is refused later."""
    b, dtype = graph.out, Buffer(value, ()).dtype
    filler = graph.masks.constant(0, dtype)
    for axis in axes:
        value, on_axis = graph.masks.slice(value, axis, 0, shape[axis]), np.eye(len(shape), dtype=np.int64)[axis]
        missing = b.Add(b.Mul(b.Shape(value), 1 - 2 * on_axis), shape[axis] * on_axis)
        value = b.Concat(value, b.Expand(filler, missing), axis=axis)
    return _retyped(graph, value, TensorType(dtype, shape))


def _without_sizes(graph: BufferGraph, value: Value) -> Value:
    if not isinstance(value.type, TensorType) or value.graph is None:
        return value
    return _retyped(graph, value, loosen(value.type, keep_sizes=False))


def _retyped(graph: BufferGraph, value: Value, type_: Any) -> Value:
    (same,) = graph.out.append(_IDENTITY, [value], graph.out.label, (), [type_])
    same.name = "operand"
    return same
