"""When a node's result is simply one of its inputs, bit for bit."""

from collections.abc import Sequence

import numpy as np

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type, dtype_name
from graphgear.operators.folding import RESHAPES
from graphgear.operators.layout_rules import permutation
from graphgear.operators.rules import Unknown, integers

NEUTRAL_SLOTS = {"Add": (1, 0), "And": (1, 0), "Div": (1,), "Mul": (1, 0), "Or": (1, 0), "Sub": (1,)}
"""Operators with a neutral element, and the slots in which it is neutral."""

_SOMETIMES_SAME = RESHAPES | {"Cast", "Expand", "Pad", "Slice", "Split", "Tile", "Transpose"}
_MAX_INSPECTED_BYTES = 1 << 14


def returns_first_input(op: Op, inputs: Sequence[Type | None], output: Type) -> bool:
    """Whether a pure op with one result changes nothing, judging by types alone."""
    kind, source = op.kind, inputs[0] if inputs else None
    if kind in ("Identity", "Dropout") or (len(inputs) == 1 and kind in ("Concat", "Max", "Min", "Sum")):
        return True
    if kind not in _SOMETIMES_SAME or not isinstance(source, TensorType) or not isinstance(output, TensorType):
        return False
    if kind == "Cast":
        # With saturation, a cast between equal 8-bit float types turns infinities into numbers.
        return source.dtype == output.dtype and "float8" not in dtype_name(source.dtype)
    if kind == "Transpose":
        return source.dims is not None and permutation(op, len(source.dims)) == tuple(range(len(source.dims)))
    try:
        if kind == "Pad":
            return not any(integers(op, inputs, "pads", 1) or ())
        if kind == "Slice" and min(integers(op, inputs, "steps", 4) or (1,)) < 0:
            return False
    except Unknown:
        return False
    return source.dims == output.dims and source.shape is not None


def is_neutral(kind: str, constant: Constant) -> bool:
    """Adding 0.0 is not neutral, as it turns -0.0 into 0.0. Adding -0.0 and subtracting 0.0 are."""
    if constant.tensor.nbytes > _MAX_INSPECTED_BYTES:
        return False
    array = constant.numpy()
    if array.dtype.kind not in "biuf" or not array.size:
        return False
    neutral = {"Add": -0.0, "Sub": 0.0, "Or": 0.0}.get(kind, 1.0)
    return array.tobytes() == np.array(neutral).astype(array.dtype).tobytes() * array.size


def broadcasts_into(small: Value, large: Value) -> bool:
    """Whether broadcasting the two is sure to give the shape of `large`."""
    if not isinstance(small.type, TensorType) or not isinstance(large.type, TensorType) or small.type.dims is None:
        return False
    ours, theirs = small.type.dims, large.type.dims or ()
    return len(ours) <= len(theirs) and all(
        a == 1 or (a == b and a is not None) for a, b in zip(ours[::-1], theirs[::-1])
    )
