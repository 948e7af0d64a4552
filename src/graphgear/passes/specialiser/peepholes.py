"""Small rewrites that leave every bit of the result as it was.

Each looks at an op, its inputs and its first result's type. It returns a value that stands in for the result, or
another op with its inputs, or None to keep the node.
"""

from collections.abc import Callable
from typing import TypeAlias

from onnx import TensorProto

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type
from graphgear.operators.folding import RESHAPES
from graphgear.operators.identities import NEUTRAL_SLOTS, broadcasts_into
from graphgear.operators.indices import check_gather
from graphgear.operators.layout_rules import permutation
from graphgear.operators.network_rules import POOLS, without_ceil_mode
from graphgear.passes.specialiser.knowledge import Knowledge

Rewrite: TypeAlias = Value | tuple[Op, list[Value]] | None

_RESHAPE = Op("Reshape")


def _drop_neutral(op: Op, inputs: list[Value], result: Type, knowledge: Knowledge) -> Rewrite:
    for slot in NEUTRAL_SLOTS[op.kind]:
        operand = inputs[slot]
        if type(operand) is Constant and knowledge.is_neutral(op.kind, operand):
            return inputs[1 - slot] if broadcasts_into(operand, inputs[1 - slot]) else None
    return None


def _merge_reshapes(op: Op, inputs: list[Value], result: Type, knowledge: Knowledge) -> Rewrite:
    inner = inputs[0].producer
    if inner is None or inner.op.kind not in RESHAPES or not isinstance(result, TensorType):
        return None
    if (shape := result.shape) is None or 0 in shape:  # In a Reshape, a 0 would copy a size.
        return None
    return _RESHAPE, [inner.inputs[0], knowledge.of_elements(TensorType(TensorProto.INT64, (len(shape),), shape))]


def _merge_transposes(op: Op, inputs: list[Value], result: Type, knowledge: Knowledge) -> Rewrite:
    inner = inputs[0].producer
    if inner is None or inner.op.kind != "Transpose" or not isinstance(result, TensorType) or not result.dims:
        return None
    first, second = (permutation(step, len(result.dims)) for step in (inner.op, op))
    return op.with_attrs(perm=[first[axis] for axis in second]), inner.inputs[:1]


def _name_cast_type(op: Op, inputs: list[Value], result: Type, knowledge: Knowledge) -> Rewrite:
    target = inputs[1].type
    if not isinstance(target, TensorType) or not target.dtype:
        return None
    return Op("Cast", {**op.attrs, "to": target.dtype}), inputs[:1]


def _pad_pool(op: Op, inputs: list[Value], result: Type, knowledge: Knowledge) -> Rewrite:
    image = inputs[0].type
    if isinstance(image, TensorType) and image.shape and (explicit := without_ceil_mode(op, image.shape[2:])):
        return explicit, inputs
    return None


def _check_lookup(op: Op, inputs: list[Value], result: Type, knowledge: Knowledge) -> Rewrite:
    check_gather(op, inputs[0], inputs[1])
    return None


PEEPHOLES: dict[str, Callable[[Op, list[Value], Type, Knowledge], Rewrite]] = {
    **dict.fromkeys(NEUTRAL_SLOTS, _drop_neutral),
    **dict.fromkeys(RESHAPES, _merge_reshapes),
    **dict.fromkeys(POOLS, _pad_pool),
    "CastLike": _name_cast_type,
    "Gather": _check_lookup,
    "Transpose": _merge_transposes,
}
