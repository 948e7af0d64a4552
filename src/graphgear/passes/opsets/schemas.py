"""What onnx's schemas say of an operator's versions."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from graphgear.core.graph import ABSENT, Value
from graphgear.core.op import Op
from graphgear.core.types import OptionalType, SequenceType, TensorType, Type, dtype_name
from graphgear.operators.signatures import allowed_types

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


class Inexpressible(Exception):
    """Why a node has no form in another opset."""


@cache
def schema_at(kind: str, opset: int) -> Any:
    """None if the opset lacks the operator."""
    return onnx.defs.get_schema(kind, opset) if onnx.defs.has(kind, opset) else None


def next_change(kind: str, opset: int, target: int) -> int | None:
    """The nearest opset on the way to `target` in which the operator has another version."""
    way, now = 1 if target > opset else -1, schema_at(kind, opset).since_version
    for other in range(opset + way, target + way, way):
        if getattr(schema_at(kind, other), "since_version", None) != now:
            return other
    return None


def fault_at(opset: int, op: Op, inputs: Sequence[Value]) -> str | None:
    """Why a node is not valid in an opset that has its operator."""
    schema, arguments = schema_at(op.kind, opset), inputs[: len(inputs) - len(op.bodies)]
    if unknown := [name for name in op.attrs if name not in schema.attributes]:
        return f'it cannot have the attribute "{unknown[0]}" there'
    if not schema.min_input <= len(arguments) <= schema.max_input:
        return f"it cannot have {len(arguments)} inputs there"
    if not schema.min_output <= op.results <= schema.max_output:
        return f"it cannot have {op.results} results there"
    chosen: dict[str, str] = {}
    for slot, value in enumerate(arguments):
        formal = schema.inputs[min(slot, len(schema.inputs) - 1)]
        if value is ABSENT and formal.option != _OPTIONAL:
            return f'its input "{formal.name}" cannot be left out there'
        if (spelled := _spelled(value.type)) is not None:
            is_like_its_peers = not formal.is_homogeneous or chosen.setdefault(formal.type_str, spelled) == spelled
            if spelled not in allowed_types(schema, formal) or not is_like_its_peers:
                return f'its input "{formal.name}" cannot be a {spelled} there'
    return None


def result_fault_at(opset: int, kind: str, results: Sequence[Value]) -> str | None:
    schema = schema_at(kind, opset)
    formals = schema.outputs
    for slot, value in enumerate(results):
        formal, spelled = formals[min(slot, len(formals) - 1)], _spelled(value.type)
        if spelled is not None and spelled not in allowed_types(schema, formal):
            return f'its result "{formal.name}" cannot be a {spelled} there'
    return None


def _spelled(type_: Type | None) -> str | None:
    """As schemas spell a type. None if it is not known."""
    if isinstance(type_, TensorType):
        return f"tensor({dtype_name(type_.dtype)})" if type_.dtype else None
    if isinstance(type_, SequenceType | OptionalType) and (item := _spelled(type_.item)):
        return f"{'seq' if isinstance(type_, SequenceType) else 'optional'}({item})"
    return None
