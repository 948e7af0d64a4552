"""What onnx's schemas say of an operator's versions."""

from functools import cache
from typing import Any

import onnx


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
