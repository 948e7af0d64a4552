"""What rewrites ask of a value. They are shown only nodes whose shapes are static."""

from typing import Any

import numpy as np

from graphgear.core.graph import Value
from graphgear.core.types import TensorType, numpy_dtype


def shape_of(value: Value) -> tuple[int, ...]:
    assert isinstance(value.type, TensorType) and value.type.shape is not None
    return value.type.shape


def dtype_of(value: Value) -> np.dtype[Any]:
    assert isinstance(value.type, TensorType)
    return numpy_dtype(value.type.dtype)
