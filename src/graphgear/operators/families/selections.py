"""Operators whose results are as large as the data makes them."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_CUMSUM
from graphgear.core.types import Array, TensorType, Type
from graphgear.operators.call import OpCall, axis_in, replaced
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import everything
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import clamp, minimum
from graphgear.sizes.expressions import Size, product

_MOST_PER_CLASS = 2


def _fold_non_zero(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    array = arrays[0]
    return np.array(np.nonzero(array), np.int64) if array.ndim and array.dtype.kind in "biuf" else None


def _candidates(call: OpCall, _: int = 0) -> Size:
    """How many there are to select from: the slices on an axis, or else all elements."""
    dims = call.dims()
    return dims[axis_in(call.attrs["axis"], len(dims))] if "axis" in call.attrs else product(dims)


def _selected(call: OpCall) -> TensorType:
    dims = call.dims()
    return call.result(replaced(dims, axis_in(call.attrs["axis"], len(dims)), None) if "axis" in call.attrs else [None])


def _unique(call: OpCall) -> list[Type]:
    one_each = call.result([None], TensorProto.INT64)
    return [_selected(call), one_each, call.result([_candidates(call)], TensorProto.INT64), one_each]


def _most_boxes(call: OpCall, _: int) -> Size:
    images, classes, boxes = call.dims(1)
    (most,) = call.elements(_MOST_PER_CLASS) if call.has(_MOST_PER_CLASS) else (0,)
    return images * classes * (boxes if most is None else clamp(most, 0, boxes))


def _true_positions(m: Masks, flags: Buffer, count: Size) -> Value:
    """Where the real, true elements lie in the flattened buffer, in order and followed by zeros. It finds `count`."""
    b, total, bound = m.b, math.prod(flags.shape), m.bound(count)
    if m.opset < FIRST_OPSET_WITH_CUMSUM or not flags.shape or not total:
        raise NoMaskRule
    flat = m.reshape(m.fill(flags, flags.axes, False).value, [total])
    ranks = b.CumSum(b.Cast(flat, to=TensorProto.INT64), 0)
    m.found[count] = b.Gather(ranks, total - 1)
    # Ranks start at 1, so the first slot is free to take all others, and those that the bound has no room for.
    is_kept = flat if bound >= total else b.And(flat, b.Less(ranks, bound + 1))
    slots = b.Mul(ranks, b.Cast(is_kept, to=TensorProto.INT64))
    zeros = b.Expand(0, [bound + 1])
    return m.slice(b.ScatterElements(zeros, slots, m.positions(total)), 0, 1, bound + 1)


def _mask_non_zero(call: MaskCall, m: Masks) -> Masked:
    source, sizes, b = call.buffer(), call.result_sizes(), m.b
    flags = Buffer(b.Cast(source.value, to=TensorProto.BOOL), source.sizes)
    rest, rows = m.reshape(_true_positions(m, flags, sizes[1]), [1, m.bound(sizes[1])]), []
    for axis in source.axes[:-1]:
        stride = math.prod(source.shape[axis + 1 :])
        if source.shape[axis] == 1:
            rows.append(b.Expand(0, [1, m.bound(sizes[1])]))
        else:
            rows.append(b.Div(rest, stride))
            rest = b.Sub(rest, b.Mul(rows[-1], stride))
    return Buffer(b.Concat(*rows, rest, axis=0), sizes, holds={1: 0})


def _mask_compress(call: MaskCall, m: Masks) -> Masked:
    source, flags, sizes = call.buffer(), call.buffer(1), call.result_sizes()
    if "axis" not in call.attrs:
        m.require_exact(source, source.axes[1:])
        source = Buffer(m.reshape(source.value, [math.prod(source.shape)]), (product(source.sizes),))
    axis = axis_in(call.attrs.get("axis", 0), len(source.sizes))
    flags = m.fitted(flags, (minimum(flags.sizes[0], source.sizes[axis]),))
    taken: Value = m.b.Gather(source.value, _true_positions(m, flags, sizes[axis]), axis=axis)
    return taken


_SEARCHES = ("BeamSearch", "BifurcationDetector", "DynamicTimeWarping", "GreedySearch", "WhisperBeamSearch")

OPERATORS = {
    "NonZero": Operator(
        sized_by_data=True, at_most=_candidates, fold=_fold_non_zero, mask=_mask_non_zero, reach=everything
    ),
    "Compress": Operator(
        sizing=(1,),
        sized_by_data=True,
        at_most=lambda call, _: minimum(_candidates(call), call.dims(1)[0]),
        measurable=True,
        mask=_mask_compress,
    ),
    "Unique": Operator(_unique, sized_by_data=True, reach=everything, at_most=_candidates),
    "NonMaxSuppression": Operator(sized_by_data=True, at_most=_most_boxes, reach=everything),
    **dict.fromkeys(
        (
            *("ImageDecoder", "StringNormalizer", "StringSplit"),
            *(f"com.microsoft.{name}" for name in ("Tokenizer", "Unique", *_SEARCHES)),
        ),
        Operator(sized_by_data=True),
    ),
}
