"""What the rules of all formats are written with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value, element_type
from graphgear.core.op import Op
from graphgear.core.types import dims_of, numpy_dtype
from graphgear.ir.builder import Builder
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE

Rule = Callable[[Builder, Node], Value | None]
"""It gives a node's one result, or None to leave the node as it is."""


def operands(node: Node, count: int) -> list[Value]:
    return [*node.inputs, *[ABSENT] * count][:count]


def as_floats(b: Builder, integers: Value, scale: Value, zero: Value, axis: int | None = None) -> Any:
    """`axis` is the one that the scales follow, if there are several."""
    zero = _zero_or_default(b, zero, integers)
    if axis is None or dims_of(scale.type) in ((), (1,)):
        return b.op(DEQUANTISE, integers, _scalar(b, scale), _scalar(b, zero))
    rank = len(dims_of(integers.type) or ())
    return b.op(DEQUANTISE, integers, scale, b.Expand(zero, b.Shape(scale)), axis=axis + rank if axis < 0 else axis)


def as_integers(b: Builder, node: Node, floats: Value, scale: Value, zero: Value) -> Any:
    return b.op(QUANTISE, floats, _scalar(b, scale), _scalar(b, _zero_or_default(b, zero, node.output)))


def _zero_or_default(b: Builder, zero: Value, integers: Value) -> Value:
    return b.value(np.zeros((), numpy_dtype(element_type(integers)))) if zero is ABSENT else zero


def _scalar(b: Builder, value: Value) -> Any:
    return value if dims_of(value.type) == () else b.Reshape(value, np.zeros(0, np.int64))


def is_scaled_plainly(scale: Value, zero: Value, rank: int) -> bool:
    """Whether they are single numbers, or at a rank of 1 follow one axis together."""
    scales, zeros = dims_of(scale.type), () if zero is ABSENT else dims_of(zero.type)
    if scales is None or zeros is None:
        return False
    return zeros in ((), (1,), scales) and (scales in ((), (1,)) or len(scales) == rank)


def standard(b: Builder, node: Node, kind: str, *inputs: Value) -> Value:
    """The operator on floats that has the node's name and attributes."""
    attrs = {name: value for name, value in node.attrs.items() if name != "channels_last"}
    if not node.attrs.get("channels_last"):
        return b.apply(Op(kind, attrs), list(inputs), node.label)[0]
    last = len(dims_of(inputs[0].type) or ()) - 1
    image = b.Transpose(inputs[0], perm=[0, last, *range(1, last)])
    made: Value = b.Transpose(
        b.apply(Op(kind, attrs), [image, *inputs[1:]], node.label)[0], perm=[0, *range(2, last + 1), 1]
    )
    return made


def has_rank(*values: Value) -> bool:
    return all(dims_of(value.type) is not None for value in values)
