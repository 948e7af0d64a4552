"""What rewrites ask of a node or a value. They are shown only nodes whose shapes are static."""

from collections.abc import Collection
from typing import Any

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.types import TensorType, numpy_dtype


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
