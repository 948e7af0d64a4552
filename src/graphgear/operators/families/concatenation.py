"""Joining tensors, and repeating one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import Array, Dim, TensorType, Type, show_dims
from graphgear.operators.call import Clash, OpCall, Sizes, axis_in, replaced
from graphgear.operators.families.reshapes import keeps_dims
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import ReachCall, Reaches, apart_from, broadcasting, same_axes
from graphgear.operators.record import EVERY, FIRST, Operator, Rewritten
from graphgear.sizes.arithmetic import maximum, one_if_less, remainder
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size
from graphgear.sizes.ordering import is_at_most


def _concat(call: OpCall) -> TensorType:
    return _joined(call, [type_.dims for type_ in call.types], call.dtype())


def _joined(call: OpCall, parts: list[Sizes], dtype: int) -> TensorType:
    """onnxruntime lets an empty part have any sizes, so only those that are sure to hold something must agree."""
    axis = axis_in(call.attrs["axis"], len(parts[0]))
    if len(set(map(len, parts))) > 1:
        if all(map(_holds_something, parts)):
            raise call.clash("cannot concatenate {0} and {1}, or a later input: their ranks differ")
        return TensorType(dtype)
    full = [part for part in parts if _holds_something(part) or (call.may_assume and 0 not in part)]
    dims: list[Dim] = []
    for index, sizes in enumerate(zip(*(full or parts))):
        if index == axis:
            dims.append(sum(part[axis] for part in parts))
        elif full:
            for part in full[1:]:
                if part[index] != sizes[0]:
                    call.require(equal(sizes[0], part[index]), otherwise=_mismatch(full[0], part, axis))
            dims.append(min(sizes, key=lambda size: getattr(size, "length", 0)))
        else:
            dims.append(sizes[0] if len(set(sizes)) == 1 or all(0 in part for part in parts) else None)
    return TensorType(dtype, tuple(dims))


def _holds_something(dims: Sizes) -> bool:
    return all(is_at_most(1, size) for size in dims)


def _mismatch(one: Sizes, other: Sizes, axis: int) -> str:
    message = f"cannot concatenate {show_dims(one)} and {show_dims(other)} on axis {axis}"
    return message.replace("{", "{{").replace("}", "}}")


def _fold_concat(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array:
    return np.concatenate([array for array in arrays if array.size] or arrays, op.attrs["axis"])


def _drop_empty_parts(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    """A runtime skips them, but may refuse to load a file that declares sizes for them which clash."""
    if not isinstance(result, TensorType) or not result.dims:
        return None
    axis = op.attrs["axis"]
    kept = [v for v in inputs if not isinstance(v.type, TensorType) or not v.type.dims or v.type.dims[axis] != 0]
    if len(kept) == len(inputs) or 0 in result.dims:
        return None
    return op, kept


def asked_sizes(call: OpCall, slot: int) -> list[Size | None]:
    """The sizes in an operand that is a shape."""
    sizes = call.size_elements(slot)
    for size in sizes:
        if isinstance(size, int) and size < 0:
            raise Clash(f"{show_dims(sizes)} is not a shape")
        if size is not None:
            call.require(at_most(0, size), otherwise="a size is negative")
    return [None if size is None else maximum(size, 0) for size in sizes]


def _expand(call: OpCall) -> TensorType | None:
    if any(isinstance(size, int) and size < 0 for size in call.elements(1)):
        return None  # onnxruntime takes some of these.
    return call.result(call.broadcast(call.dims(), asked_sizes(call, 1)))


def _tile(call: OpCall) -> TensorType:
    dims, repeats = call.dims(), asked_sizes(call, 1)
    if len(dims) != len(repeats):
        raise call.clash(f"cannot tile {{0}} by {len(repeats)} counts")
    return call.result([None if count is None else size * count for size, count in zip(dims, repeats)])


def _mask_concat(call: MaskCall, m: Masks, slots: Sequence[int] = ()) -> Masked:
    """The buffers are joined as they are, and then the gaps between their real parts are closed."""
    sizes = call.result_sizes()
    axis = axis_in(call.attrs["axis"], len(sizes))
    given = {slot: call.buffer(slot) for slot in slots or call.slots}
    parts = {slot: m.fitted(part, replaced(sizes, axis, part.sizes[axis])) for slot, part in given.items()}
    *leading, last = parts.values()
    holds = {a: n for a, n in last.holds.items() if a != axis and all(part.holds.get(a) == n for part in leading)}
    joined = Buffer(call.native(parts)[0], sizes, holds=holds)
    if not any(m.padded_axes(part, [axis]) for part in leading):
        return joined

    def source(position: Size) -> Size:
        ends = accumulate(part.sizes[axis] for part in leading)
        gaps = [part.shape[axis] - part.sizes[axis] for part in leading]
        return position + sum(one_if_less(end, position + 1) * gap for end, gap in zip(ends, gaps))

    return m.take(joined, axis, sizes[axis], source)


def _mask_expand(call: MaskCall, m: Masks) -> Masked:
    sizes = call.result_sizes()
    return call.native({0: m.broadcast(call.buffer(), sizes), 1: np.array(m.bounds(sizes), np.int64)})


def _mask_tile(call: MaskCall, m: Masks) -> Masked:
    buffer, repeats = call.buffer(), []
    for axis, (size, tiled) in enumerate(zip(call.dims(), call.result_sizes())):
        if size == tiled or not m.padded_axes(buffer, [axis]):
            repeats.append(-(-m.bound(tiled) // max(buffer.shape[axis], 1)))
        else:
            buffer = m.take(buffer, axis, tiled, lambda position, size=size: remainder(position, size))  # type: ignore[misc]
            repeats.append(1)
    return call.native({0: buffer, 1: np.array(repeats, np.int64)})


def _reach_of_concat(call: ReachCall, slots: Sequence[int]) -> Reaches:
    joined = axis_in(call.attrs["axis"], len(call.result_dims))
    return apart_from([joined], same_axes(call, call.result_axes, slots))


def _reach_of_tile(call: ReachCall) -> Reaches:
    return same_axes(call, [axis for axis, size in enumerate(call.dims()) if size in (1, call.result_dims[axis])])


OPERATORS = {
    "Concat": Operator(
        _concat,
        fold=_fold_concat,
        moves=EVERY,
        is_identity=lambda call, result: len(call.inputs) == 1,
        appends=lambda op, _: (0, op.attrs["axis"]),
        rewrite=_drop_empty_parts,
        mask=_mask_concat,
        reach=lambda call: _reach_of_concat(call, range(len(call.inputs))),
    ),
    "com.microsoft.QLinearConcat": Operator(
        lambda call: _joined(call, [type_.dims for type_ in call.types[2::3]], call.dtype(2)),
        mask=lambda call, m: _mask_concat(call, m, call.slots[2::3]),
        reach=lambda call: _reach_of_concat(call, range(2, len(call.inputs), 3)),
    ),
    "Expand": Operator(
        _expand,
        sizing=(1,),
        fold=lambda op, arrays, shape: np.broadcast_to(arrays[0], shape),
        moves=FIRST,
        is_identity=keeps_dims,
        mask=_mask_expand,
        reach=lambda call: broadcasting(call, [0]),
        sets_only_sizes=(1,),
    ),
    "Tile": Operator(
        _tile,
        sizing=(1,),
        fold=lambda op, arrays, shape: np.tile(*arrays),
        moves=FIRST,
        is_identity=keeps_dims,
        mask=_mask_tile,
        reach=_reach_of_tile,
        sets_only_sizes=(1,),
    ),
}
