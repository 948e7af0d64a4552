"""Matrix products."""

import re
from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.types import Dim, TensorType
from graphgear.operators.call import AskKernel, OpCall, Sizes, like_first
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import equal

_MISMATCH = "cannot multiply the matrices {0} and {%d}"


def _product_dims(call: OpCall, left: Sizes, right: Sizes, right_slot: int = 1) -> tuple[Dim, ...]:
    if not left or not right:
        raise call.clash(_MISMATCH % right_slot)
    is_vector = len(right) == 1
    call.require(equal(left[-1], right[0] if is_vector else right[-2]), otherwise=_MISMATCH % right_slot)
    return call.broadcast(left[:-2], right[:-2]) + left[-2:-1] + (() if is_vector else right[-1:])


def _matmul(*, right_slot: int = 1, dtype: int = 0, dtype_slot: int = 0) -> Operator:
    def infer(call: OpCall) -> TensorType:
        dims = _product_dims(call, call.dims(), call.dims(right_slot), right_slot)
        return call.result(dims, dtype or call.dtype(dtype_slot))

    return Operator(infer)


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


def _einsum(call: OpCall) -> TensorType:
    equation = einsum_equation(call)
    sizes: dict[str, Dim] = {}
    for labels, type_ in zip(equation.operands, call.types):
        for label, size in zip(labels, type_.dims):
            (sizes[label],) = call.broadcast([sizes.get(label, 1)], [size])
    return call.result([sizes[label] for label in equation.result])


OPERATORS = {
    "MatMul": _matmul(),
    **dict.fromkeys(("MatMulInteger", "com.microsoft.MatMulInteger16"), _matmul(dtype=TensorProto.INT32)),
    "QLinearMatMul": _matmul(right_slot=3, dtype_slot=7),
    "com.microsoft.DynamicQuantizeMatMul": _matmul(),
    "com.microsoft.MatMulIntegerToFloat": _matmul(dtype_slot=2),
    **dict.fromkeys(
        ("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul"), Operator(_fused_matmul, measurable=True)
    ),
    **dict.fromkeys(("Gemm", "com.microsoft.FusedGemm"), Operator(_gemm, measurable=True)),
    **dict.fromkeys(("com.microsoft.MatMulBnb4", "com.microsoft.MatMulNBits"), Operator(_by_packed_weights)),
    "Einsum": Operator(_einsum, measurable=True, distrusts_onnx=True),
    **dict.fromkeys(("com.microsoft.Inverse", "com.microsoft.MoE", "com.microsoft.QMoE"), Operator(like_first)),
    **dict.fromkeys(("com.microsoft.CDist", "com.microsoft.QGemm"), Operator(measurable=True)),
    "com.microsoft.MatMulFpQ4": Operator(sizing=(2,), measurable=True),
}
