"""What rewrites ask of a node or a value. They are shown only nodes whose shapes are static."""

from collections.abc import Collection
from typing import Any

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.types import TensorType, known_elements, numpy_dtype
from graphgear.targets.target import Rewriter


def shape_of(value: Value) -> tuple[int, ...]:
    assert isinstance(value.type, TensorType) and value.type.shape is not None
    return value.type.shape


def dtype_of(value: Value) -> np.dtype[Any]:
    assert isinstance(value.type, TensorType)
    return numpy_dtype(value.type.dtype)


def has_only(node: Node, honoured: Collection[str] = (), **idle: Any) -> bool:
    """Whether each attribute is one that the rewrite honours, or has the value with which it does nothing.

    onnxruntime adds attributes to its own operators without a new version, so any other may change the result.
    """
    return all(name in honoured or idle.get(name) == value for name, value in node.attrs.items())


def highest_rank(node: Node) -> int:
    values = [*(value for value in node.inputs if value is not ABSENT), *(v for v in node.outputs if v.is_used)]
    return max((len(shape_of(value)) for value in values if isinstance(value.type, TensorType)), default=0)


def integers(node: Node, attribute: str, slot: int) -> tuple[int, ...] | None:
    """A list that old opsets give as an attribute. It is empty if it is left out, and None if it is computed."""
    if slot < len(node.inputs) and node.inputs[slot] is not ABSENT:
        return known_elements(node.inputs[slot].type)
    return tuple(node.attrs.get(attribute, ()))


def is_quantised(node: Node) -> bool:
    """A toolchain does a node in integers only if it stands right between these two."""
    makers = {value.producer.kind for value in node.inputs if value.producer}
    readers = {user.kind for value in node.outputs for user in value.users}
    return "DequantizeLinear" in makers and "QuantizeLinear" in readers


def is_own_work(b: Rewriter, node: Node) -> bool:
    """Whether the rewrite that is shown a node has written it."""
    return node.origin.made_by == b.label.origin.made_by
