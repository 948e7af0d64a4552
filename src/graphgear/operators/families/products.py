"""Matrix products."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.opsets import FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS
from graphgear.core.types import Dim, TensorType
from graphgear.operators.call import AskKernel, OpCall, Sizes, like_first
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
    MaskRule,
    by_rows,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import (
    ReachCall,
    Reaches,
    along_last_axis,
    broadcasting,
    everything,
    same_axes,
    same_place,
)
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, product

_MISMATCH = "cannot multiply the matrices {0} and {%d}"


def _product_dims(call: OpCall, left: Sizes, right: Sizes, right_slot: int = 1) -> tuple[Dim, ...]:
    if not left or not right:
        raise call.clash(_MISMATCH % right_slot)
    is_vector = len(right) == 1
    call.require(equal(left[-1], right[0] if is_vector else right[-2]), otherwise=_MISMATCH % right_slot)
    return call.broadcast(left[:-2], right[:-2]) + left[-2:-1] + (() if is_vector else right[-1:])


def _product_work(call: OpCall, result: Sizes) -> Size:
    dims = call.dims()
    return product(result) * dims[-2 if call.attrs.get("transA") and len(dims) > 1 else -1]


def _matmul(mask: MaskRule, *, right_slot: int = 1, dtype: int = 0, dtype_slot: int = 0) -> Operator:
    def infer(call: OpCall) -> TensorType:
        dims = _product_dims(call, call.dims(), call.dims(right_slot), right_slot)
        return call.result(dims, dtype or call.dtype(dtype_slot))

    reach = partial(_reach_of_product, right_slot=right_slot)
    return Operator(infer, multiply_adds=_product_work, mask=mask, reach=reach)


def _transposed_if(call: OpCall, flag: str, slot: int) -> Sizes:
    dims = call.dims(slot)
    return (*dims[:-2], *dims[-2:][::-1]) if call.attrs.get(flag) else dims


def _fused_matmul(call: OpCall) -> TensorType | None:
    if call.attrs.get("transBatchA") or call.attrs.get("transBatchB"):
        return None
    return call.result(_product_dims(call, _transposed_if(call, "transA", 0), _transposed_if(call, "transB", 1)))


def _gemm(call: OpCall) -> TensorType:
    """Only from opset 29 on may the first operand have any rank."""
    left, right = _transposed_if(call, "transA", 0), _transposed_if(call, "transB", 1)
    if len(right) != 2:
        raise AskKernel
    dims = _product_dims(call, left, right)
    if call.has(2):
        call.broadcast(dims, call.dims(2))
    return call.result(dims)


def _by_packed_weights(call: OpCall) -> TensorType:
    return call.result([*call.dims()[:-1], call.attrs["N"]])


class Equation(NamedTuple):
    """A label for each axis of an Einsum's operands and result. Those under an ellipsis are numbered from the end."""

    operands: list[list[str]]
    result: list[str]


def einsum_equation(call: OpCall) -> Equation:
    left, arrow, right = call.attrs["equation"].replace(" ", "").partition("->")

    def labels(term: str, rank: int) -> list[str]:
        found: list[str] = []
        letters = re.findall(r"\.\.\.|[a-zA-Z]", term)
        for letter in letters:
            found += map(str, range(len(letters) - 1 - rank, 0)) if letter == "..." else [letter]
        if len(found) != rank:
            raise AskKernel
        return found

    operands = [labels(term, len(type_.dims)) for term, type_ in zip(left.split(","), call.types, strict=True)]
    every = [label for operand in operands for label in operand]
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    spread = len({label for label in every if not label.isalpha()}) if "..." in right else 0
    return Equation(operands, labels(right, len(right.replace("...", "")) + spread))


def _label_sizes(call: OpCall) -> dict[str, Any]:
    sizes: dict[str, Dim] = {}
    for labels, type_ in zip(einsum_equation(call).operands, call.types):
        for label, size in zip(labels, type_.dims):
            (sizes[label],) = call.broadcast([sizes.get(label, 1)], [size])
    return sizes


def _einsum(call: OpCall) -> TensorType:
    sizes = _label_sizes(call)
    return call.result([sizes[label] for label in einsum_equation(call).result])


def _aligned(call: MaskCall, m: Masks, right_slot: int = 1) -> tuple[Buffer, int, Buffer, int]:
    """The two matrices with their stacks ready to broadcast, each with the axis that is summed over, equally long."""
    left, right = call.buffer(0), call.buffer(right_slot)
    stack = call.result_sizes()[: max(len(left.sizes), len(right.sizes), 2) - 2]
    left, right = (m.broadcast(each, stack + each.sizes[-2:]) for each in (left, right))
    ours = len(left.sizes) - (2 if call.attrs.get("transA") and len(left.sizes) > 1 else 1)
    theirs = max(len(right.sizes) - (1 if call.attrs.get("transB") else 2), 0)
    length = min(left.shape[ours], right.shape[theirs])
    return m.resized(left, ours, length), ours, m.resized(right, theirs, length), theirs


def _mask_product(call: MaskCall, m: Masks) -> Masked:
    """Both sides get zeros, as zero times an infinity or a NaN is not zero."""
    left, ours, right, theirs = _aligned(call, m)
    if not (left.is_dequantised or _has_only_real_shares(call, m, left, ours)):
        left = m.fill(left, [ours], 0)
    right = m.fill(right, [theirs], 0)
    bias = {2: m.broadcast(call.buffer(2), call.result_sizes())} if call.has(2) else {}
    return call.native({0: left, 1: right, **bias})


def _has_only_real_shares(call: MaskCall, m: Masks, left: Buffer, axis: int) -> bool:
    """Whether a Softmax along the summed axis gave it. A row is then 0 in the padding, or NaN in the original too."""
    softmax, rank = call.inputs[0].producer, len(left.sizes)
    if softmax is None or softmax.kind != "Softmax" or rank < 2 or axis != rank - 1:
        return False
    default = -1 if m.opset >= FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS else 1
    rows, shares = left.sizes[-2:]
    # A real row of no shares is all padding, and so NaN.
    may_be_empty = m.domain.is_possible(equal(shares, 0), at_most(1, rows))
    return softmax.attrs.get("axis", default) % rank == axis and not may_be_empty


def zero_point(call: MaskCall, m: Masks, slot: int) -> float | Value:
    """The quantised number that stands for 0."""
    if not call.has(slot):
        return 0
    if call.dims(slot) not in ((), (1,)):
        raise NoMaskRule("its zero point is not a single number")
    return m.reshape(call.buffer(slot).value, [])


def _quantised_product(zero_slot: int, right_slot: int = 1) -> MaskRule:
    def rule(call: MaskCall, m: Masks) -> Masked:
        left, ours, right, _ = _aligned(call, m, right_slot)
        if m.padded_axes(left, [ours]):
            left = m.fill(left, [ours], zero_point(call, m, zero_slot))
        return call.native({0: left, right_slot: right})

    return rule


def _mask_quantising_product(call: MaskCall, m: Masks) -> Masked:
    """It takes one range over its whole first operand, which always includes 0."""
    left, _, right, _ = _aligned(call, m)
    return call.native({0: m.fill(left, left.axes, 0), 1: right})


def _mask_einsum(call: MaskCall, m: Masks) -> Masked:
    equation, sizes = einsum_equation(call), _label_sizes(call)
    operands = {}
    for slot, labels in enumerate(equation.operands):
        buffer = m.broadcast(call.buffer(slot), tuple(sizes[label] for label in labels))
        operands[slot] = m.fill(buffer, [a for a, label in enumerate(labels) if label not in equation.result], 0)
    return call.native(operands)


def _distances(call: OpCall) -> TensorType:
    (rows, width), (columns, other_width) = call.dims(), call.dims(1)
    call.require(equal(width, other_width), otherwise="the points of {0} and {1} differ in length")
    return call.result([rows, columns])


def _mask_distances(call: MaskCall, m: Masks) -> Masked:
    points = [m.fitted(call.buffer(slot), (call.dims(slot)[0], call.dims()[1])) for slot in (0, 1)]
    return call.native({slot: m.fill(each, [1], 0) for slot, each in enumerate(points)})


def _quantised_gemm(call: OpCall) -> TensorType:
    """Without a zero point for its result, that is not quantised."""
    dims = _product_dims(call, _transposed_if(call, "transA", 0), _transposed_if(call, "transB", 3), 3)
    if call.has(6):
        call.broadcast(dims, call.dims(6))
    return call.result(dims, call.dtype(8) if call.has(8) else TensorProto.FLOAT)


def _mask_quantised_gemm(call: MaskCall, m: Masks) -> Masked:
    left, ours, right, _ = _aligned(call, m, 3)
    bias = {6: m.broadcast(call.buffer(6), call.result_sizes())} if call.has(6) else {}
    return call.native({0: m.fill(left, [ours], zero_point(call, m, 2)), 3: right, **bias})


def _square(call: OpCall) -> TensorType:
    *stack, rows, columns = call.dims()
    call.require(equal(rows, columns), otherwise="the matrices {0} are not square")
    return call.result(stack) if call.op.kind == "Det" else like_first(call)


def _mask_square(call: MaskCall, m: Masks) -> Masked:
    """Padding from the identity matrix changes neither the determinant nor the real corner of the inverse."""
    matrices = m.fitted(call.buffer(), (*call.dims()[:-1], call.dims()[-2]))
    identity = m.b.Cast(np.eye(matrices.shape[-1], dtype=bool), to=matrices.dtype)
    return call.native({0: m.fill(matrices, matrices.axes[-2:], identity)})


def _reach_of_product(call: ReachCall, right_slot: int = 1, bias_slot: int | None = None) -> Reaches:
    """The stacks broadcast. Then come the left matrix's rows and the right one's columns. A vector has neither."""
    if call.attrs.get("transBatchA") or call.attrs.get("transBatchB"):
        return everything(call)
    left, right = len(call.dims()), len(call.dims(right_slot))
    deepest = max(left, right)
    followed = [{0: axis + left - deepest, right_slot: axis + right - deepest} for axis in range(deepest - 2)]
    if left > 1:
        followed.append({0: left - (1 if call.attrs.get("transA") else 2)})
    if right > 1:
        followed.append({right_slot: right - (2 if call.attrs.get("transB") else 1)})
    bias = broadcasting(call, [] if bias_slot is None else [bias_slot])
    return {axis: same_place(call, axes) + bias[axis] for axis, axes in enumerate(followed)}


def _reach_of_einsum(call: ReachCall) -> Reaches:
    """A label that one operand has twice takes a diagonal."""
    operands, result = einsum_equation(call)
    return {
        axis: same_place(call, {slot: labels.index(label) for slot, labels in enumerate(operands) if label in labels})
        for axis, label in enumerate(result)
        if all(labels.count(label) < 2 for labels in operands)
    }


def _reach_of_square(call: ReachCall) -> Reaches:
    return same_axes(call, range(len(call.dims()) - 2))


def _reach_of_distances(call: ReachCall) -> Reaches:
    return {0: same_place(call, {0: 0}), 1: same_place(call, {1: 0})}


OPERATORS = {
    "MatMul": _matmul(_mask_product),
    "MatMulInteger": _matmul(_quantised_product(2), dtype=TensorProto.INT32),
    "com.microsoft.MatMulInteger16": _matmul(_mask_product, dtype=TensorProto.INT32),
    "QLinearMatMul": _matmul(_quantised_product(2, right_slot=3), right_slot=3, dtype_slot=7),
    "com.microsoft.DynamicQuantizeMatMul": replace(_matmul(_mask_quantising_product), reach=everything),
    "com.microsoft.MatMulIntegerToFloat": _matmul(_quantised_product(4), dtype_slot=2),
    **dict.fromkeys(
        ("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul"),
        Operator(
            _fused_matmul, measurable=True, reach=_reach_of_product, multiply_adds=_product_work, mask=_mask_product
        ),
    ),
    **dict.fromkeys(
        ("Gemm", "com.microsoft.FusedGemm"),
        Operator(
            _gemm,
            measurable=True,
            reach=partial(_reach_of_product, bias_slot=2),
            multiply_adds=_product_work,
            mask=_mask_product,
        ),
    ),
    **dict.fromkeys(
        ("com.microsoft.MatMulBnb4", "com.microsoft.MatMulNBits"),
        Operator(_by_packed_weights, multiply_adds=_product_work, mask=by_rows, reach=along_last_axis),
    ),
    "Einsum": Operator(
        _einsum,
        measurable=True,
        distrusts_onnx=True,
        multiply_adds=lambda call, _: product(_label_sizes(call).values()),
        mask=_mask_einsum,
        reach=_reach_of_einsum,
    ),
    "Det": Operator(_square, mask=_mask_square, reach=_reach_of_square),
    "com.microsoft.Inverse": Operator(_square, mask=_mask_square, reach=_reach_of_square),
    "com.microsoft.CDist": Operator(_distances, measurable=True, mask=_mask_distances, reach=_reach_of_distances),
    "com.microsoft.QGemm": Operator(
        _quantised_gemm,
        measurable=True,
        multiply_adds=_product_work,
        mask=_mask_quantised_gemm,
        reach=partial(_reach_of_product, right_slot=3, bias_slot=6),
    ),
    "com.microsoft.MatMulFpQ4": Operator(sizing=(2,), measurable=True),
}
