"""Reading and writing at indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import Array, TensorType, Type, known_elements, show_dims
from graphgear.operators.call import Clash, OpCall, axis_in, like_first, replaced
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
    unchanged,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, apart_from, same_axes, same_place
from graphgear.operators.record import FIRST, Operator, Rewritten
from graphgear.sizes.arithmetic import maximum
from graphgear.sizes.conditions import at_most, equal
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
    for pair in zip(places[: call.attrs.get("batch_dims", 0)], call.dims()):
        call.assume(equal(*pair), otherwise="the indices {1} and the table {0} differ in batch")
    return call.result([*places, *call.dims()[skipped:]])


def _one_hot(call: OpCall) -> TensorType:
    dims: list[Size | None] = list(call.dims())
    depth = call.elements(1)[0] if call.types[1].elements else math.trunc(call.array(1).item())
    if depth is not None:
        call.require(at_most(1, depth), otherwise="the depth is not above 0")
    dims.insert(axis_in(call.attrs.get("axis", -1), len(dims) + 1), depth)
    return call.result(dims, call.dtype(2))


def _within(m: Masks, indices: Buffer, table: Buffer, axes: Sequence[int], filler: float | Value = 0) -> Value:
    """Indices into `axes` of a table, for its buffer. Several axes are told apart on the indices' last axis.

    An index from the end counts from the real end. One that is out of the real range is put out of the buffer's too.
    """
    sizes = [table.sizes[axis] for axis in axes]
    if m.padded_axes(table, axes):
        b, dtype, shape = m.b, indices.dtype, [len(axes)] if len(axes) > 1 else []
        real, beyond = m.numbers(sizes, shape, dtype), m.constant(max(table.shape) + 1, dtype)
        zero = m.constant(0, dtype)
        counted = b.Where(b.Less(indices.value, zero), b.Add(indices.value, real), indices.value)
        is_inside = b.And(b.Less(counted, real), b.Not(b.Less(counted, zero)))
        indices = Buffer(b.Where(is_inside, counted, beyond), indices.sizes)
    return m.fill_all(indices, filler).value


def _mask_gather(call: MaskCall, m: Masks) -> Masked:
    table = call.buffer(0)
    axis = axis_in(call.attrs.get("axis", 0), len(table.sizes))
    known = known_elements(call.types[1])
    if known and min(known) >= 0:  # The type rule has required that they are inside.
        return call.native()
    return call.native({1: _within(m, call.buffer(1), table, [axis])})


def _as_large_as(m: Masks, table: Buffer, indices: Buffer, indexed: int) -> Buffer:
    """On the other axes, an element's own position is its index."""
    for axis in table.axes:
        if axis != indexed:
            table = m.resized(table, axis, max(table.shape[axis], indices.shape[axis]))
    return table


def _mask_gather_elements(call: MaskCall, m: Masks) -> Masked:
    table, indices = call.buffer(0), call.buffer(1)
    axis = axis_in(call.attrs.get("axis", 0), len(table.sizes))
    return call.native({0: _as_large_as(m, table, indices, axis), 1: _within(m, indices, table, [axis])})


def _mask_gather_nd(call: MaskCall, m: Masks) -> Masked:
    table, indices, batch = call.buffer(0), call.buffer(1), call.attrs.get("batch_dims", 0)
    m.require_exact(indices, indices.axes[-1:])
    table = m.fitted(table, indices.sizes[:batch] + table.sizes[batch:])
    return call.native({0: table, 1: _within(m, indices, table, range(batch, batch + indices.shape[-1]))})


def _with_spare_row(m: Masks, table: Buffer, indices: Buffer, axes: Sequence[int]) -> tuple[Buffer, Value]:
    """The updates in the padding go to one more row, which is cut off afterwards."""
    first, *others = axes
    if not m.padded_axes(indices):
        return table, _within(m, indices, table, axes)
    spare = table.shape[first]
    longer = m.resized(table, first, spare + 1)
    filler = m.b.Cast(np.array([spare, *[0] * len(others)] if others else spare, np.int64), to=indices.dtype)
    return longer, _within(m, indices, longer, axes, filler)


def _mask_scatter_elements(call: MaskCall, m: Masks) -> Masked:
    table, indices = call.buffer(0), call.buffer(1)
    axis = axis_in(call.attrs.get("axis", 0), len(table.sizes))
    table, safe = _with_spare_row(m, _as_large_as(m, table, indices, axis), indices, [axis])
    return call.native({0: table, 1: safe, 2: m.fitted(call.buffer(2), indices.sizes)})


def _mask_scatter_nd(call: MaskCall, m: Masks) -> Masked:
    table, indices = call.buffer(0), call.buffer(1)
    m.require_exact(indices, indices.axes[-1:])
    depth = indices.shape[-1]
    updates = m.fitted(call.buffer(2), indices.sizes[:-1] + table.sizes[depth:])
    table, safe = _with_spare_row(m, table, indices, range(depth))
    return call.native({0: table, 1: safe, 2: updates})


def _scatter_elements(call: OpCall) -> TensorType:
    _require_fitting_indices(call)
    for pair in zip(call.dims(1), call.dims(2)):
        call.require(equal(*pair), otherwise="the indices {1} and the updates {2} differ in shape")
    return like_first(call)


def _gather_elements(call: OpCall) -> TensorType:
    _require_fitting_indices(call)
    return call.result(call.dims(1))


def _require_fitting_indices(call: OpCall) -> None:
    indexed = axis_in(call.attrs.get("axis", 0), len(call.dims()))
    for axis, (size, asked) in enumerate(zip(call.dims(), call.dims(1), strict=True)):
        if axis != indexed and 0 not in call.dims(1):
            call.require(at_most(asked, size), otherwise="the indices {1} do not fit in {0}")


def _scatter_nd(call: OpCall) -> TensorType:
    *places, depth = call.dims(1)
    if isinstance(depth, int):
        for pair in zip([*places, *call.dims()[depth:]], call.dims(2), strict=True):
            call.require(equal(*pair), otherwise="the updates {2} do not fit the indices {1} into {0}")
    return like_first(call)


def _mask_one_hot(call: MaskCall, m: Masks) -> Masked:
    sizes = call.result_sizes()
    depth = sizes[call.attrs.get("axis", -1)]
    if isinstance(depth, int):
        return call.native()
    b, indices = m.b, m.b.Cast(call.buffer().value, to=TensorProto.INT64)
    counted = b.Where(b.Less(indices, 0), b.Add(indices, m.number(depth)), indices)
    return call.native({0: b.Where(b.Less(counted, 0), m.bound(depth), counted), 1: m.bound(depth)})


def _mask_reverse_sequence(call: MaskCall, m: Masks) -> Masked:
    sizes = call.dims()
    lengths = m.fitted(call.buffer(1), (sizes[call.attrs.get("batch_axis", 1)],))
    return call.native({1: m.checked(lengths, sizes[call.attrs.get("time_axis", 0)])})


def _gather_quantised(call: OpCall) -> TensorType:
    """A byte may hold several numbers of the last axis."""
    dims = call.dims()
    axis = axis_in(call.attrs.get("gather_axis", 0), len(dims))
    *leading, last = dims[:axis] + call.dims(1) + dims[axis + 1 :]
    per_element = 8 // call.attrs.get("bits", 4) if call.dtype() == TensorProto.UINT8 else 1
    return call.result([*leading, last * per_element], call.dtype(2))


def _gather_packed(call: OpCall) -> TensorType:
    return call.result([*call.dims(1), call.attrs["K"]], call.attrs.get("output_dtype", TensorProto.BFLOAT16))


def _mask_gather_quantised(call: MaskCall, m: Masks) -> Masked:
    for slot in set(call.slots) - {1}:
        m.require_exact(call.buffer(slot))
    return call.native({1: m.fill_all(call.buffer(1), 0)})


def _tensor_scatter(call: OpCall) -> TensorType:
    written = axis_in(call.attrs.get("axis", -2), len(call.dims()))
    for axis, (size, update) in enumerate(zip(call.dims(), call.dims(1), strict=True)):
        condition = at_most(update, size) if axis == written else equal(update, size)
        call.assume(condition, otherwise="the update {1} does not fit in {0}")
    if call.has(2):
        call.assume(equal(call.dims(2)[0], call.dims()[0]), otherwise="{2} is not one position for each row of {0}")
    return like_first(call)


def _mask_tensor_scatter(call: MaskCall, m: Masks) -> Masked:
    """As a ScatterElements, whose indices say where in the real cache each position of the update goes."""
    b, cache, update = m.b, call.buffer(0), call.buffer(1)
    rank = len(cache.sizes)
    axis = axis_in(call.attrs.get("axis", -2), rank)
    update = m.fitted(update, replaced(cache.sizes, axis, update.sizes[axis]))
    starts = {2: m.fill_all(m.fitted(call.buffer(2), cache.sizes[:1]), 0)} if call.has(2) else {}
    if not m.padded_axes(cache, [axis]) and not m.padded_axes(update, [axis]):
        return call.native({1: update, **starts})
    places = m.along(m.positions(update.shape[axis]), axis, rank)
    if starts:
        places = b.Add(places, m.along(starts[2].value, 0, rank))
    if call.attrs.get("mode") == "circular":
        places = b.Mod(places, m.number(maximum(cache.sizes[axis], 1)))
    indices = Buffer(b.Expand(places, np.array(update.shape, np.int64)), update.sizes)
    cache, safe = _with_spare_row(m, cache, indices, [axis])
    return call.instead(Op("ScatterElements", {"axis": axis}), [cache.value, safe, update.value])


def _indexed_axis(call: OpCall) -> int:
    return axis_in(call.attrs.get("axis", 0), len(call.dims()))


def _reach_of_lookup(call: ReachCall, first: int = 0) -> Reaches:
    """The axes of the indices, which the result has from `first` on."""
    first = axis_in(call.attrs.get("gather_axis", first), len(call.dims()))
    return {first + axis: same_place(call, {1: axis}) for axis in range(len(call.dims(1)))}


def _reach_of_gather(call: ReachCall) -> Reaches:
    indexed, added = _indexed_axis(call), len(call.dims(1)) - 1
    later = {axis + added: same_place(call, {0: axis}) for axis in range(indexed + 1, len(call.dims()))}
    return {**same_axes(call, range(indexed)), **_reach_of_lookup(call, indexed), **later}


def _picked_by_gather(call: OpCall) -> dict[int, Size | None]:
    axis, indices = _indexed_axis(call), call.inputs[1]
    if not isinstance(indices, Constant) or not indices.tensor.size or indices.numpy().min() < 0:
        return {axis: None}
    return {axis: int(indices.numpy().max())}


def _reach_of_gather_elements(call: ReachCall) -> Reaches:
    return same_axes(call, call.result_axes, (0, 1)) | same_axes(call, [_indexed_axis(call)], (1,))


def _reach_of_gather_nd(call: ReachCall) -> Reaches:
    batch, places = call.attrs.get("batch_dims", 0), len(call.dims(1)) - 1
    dropped = len(call.dims()) - len(call.result_dims)
    later = {axis: same_place(call, {0: axis + dropped}) for axis in call.result_axes[places:]}
    return same_axes(call, range(batch), (0, 1)) | same_axes(call, range(batch, places), (1,)) | later


def _picked_by_gather_nd(call: OpCall) -> dict[int, Size | None]:
    batch, depth = call.attrs.get("batch_dims", 0), call.dims(1)[-1]
    return dict.fromkeys(range(batch, batch + depth if isinstance(depth, int) else len(call.dims())))


def _reach_of_scatter_elements(call: ReachCall) -> Reaches:
    """Where the updates are shorter than the table, only the first positions get any."""
    whole = [axis for axis, size in enumerate(call.dims(1)) if size == call.dims()[axis]]
    return apart_from([_indexed_axis(call)], same_axes(call, whole, (0, 1, 2)))


def _reach_of_scatter_nd(call: ReachCall) -> Reaches:
    depth, added = call.dims(1)[-1], len(call.dims(2)) - len(call.dims())
    later = call.result_axes[depth:] if isinstance(depth, int) else ()
    return {axis: same_place(call, {0: axis, 2: axis + added}) for axis in later}


def _reach_of_tensor_scatter(call: ReachCall) -> Reaches:
    written = axis_in(call.attrs.get("axis", -2), len(call.dims()))
    return apart_from([written], same_axes(call, call.result_axes, (0, 1, 2)))


def _reach_of_reverse_sequence(call: ReachCall) -> Reaches:
    batch = call.attrs.get("batch_axis", 1)
    return same_axes(call, call.result_axes[2:]) | {batch: same_place(call, {0: batch, 1: 0})}


def _reach_of_one_hot(call: ReachCall) -> Reaches:
    new = axis_in(call.attrs.get("axis", -1), len(call.result_dims))
    return {axis: same_place(call, {0: axis - (axis > new)}) for axis in call.result_axes if axis != new}


OPERATORS = {
    "Gather": Operator(
        _gather,
        fold=_fold_gather,
        moves=FIRST,
        rewrite=_check_lookup,
        reach=_reach_of_gather,
        picks=_picked_by_gather,
        mask=_mask_gather,
    ),
    "GatherElements": Operator(
        _gather_elements,
        mask=_mask_gather_elements,
        reach=_reach_of_gather_elements,
        picks=lambda call: {_indexed_axis(call): None},
    ),
    **dict.fromkeys(
        ("GatherND", "com.microsoft.GatherND"),
        Operator(_gather_nd, mask=_mask_gather_nd, reach=_reach_of_gather_nd, picks=_picked_by_gather_nd),
    ),
    **dict.fromkeys(
        ("Scatter", "ScatterElements"),
        Operator(_scatter_elements, mask=_mask_scatter_elements, reach=_reach_of_scatter_elements),
    ),
    "ScatterND": Operator(_scatter_nd, mask=_mask_scatter_nd, reach=_reach_of_scatter_nd),
    "TensorScatter": Operator(_tensor_scatter, mask=_mask_tensor_scatter, reach=_reach_of_tensor_scatter),
    "ReverseSequence": Operator(like_first, mask=_mask_reverse_sequence, reach=_reach_of_reverse_sequence),
    **dict.fromkeys(
        ("Trilu", "com.microsoft.Trilu"),
        Operator(like_first, mask=unchanged, reach=lambda call: same_axes(call, call.result_axes[:-2])),
    ),
    "OneHot": Operator(_one_hot, sizing=(1,), measurable=True, mask=_mask_one_hot, reach=_reach_of_one_hot),
    "com.microsoft.GatherBlockQuantized": Operator(
        _gather_quantised, measurable=True, reach=_reach_of_lookup, mask=_mask_gather_quantised
    ),
    "com.microsoft.GatherPacked": Operator(
        _gather_packed, measurable=True, reach=_reach_of_lookup, mask=_mask_gather_quantised
    ),
}
