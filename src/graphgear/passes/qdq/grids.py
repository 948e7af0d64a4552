"""The floats that a tensor of integers can stand for, and the nodes that keep a value among them."""

import math
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value, element_type
from graphgear.core.op import FILL
from graphgear.core.types import numpy_dtype
from graphgear.ir.builder import Builder
from graphgear.operators.table import operator_of

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
FIRST_OPSET_WITH_16_BITS = 21

_INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# Their records do not say that they move, as they are not folded that way.
_OTHER_MOVERS = {FILL, "DepthToSpace", "GatherElements", "GatherND", "Pad", "SpaceToDepth"}


class Grid(NamedTuple):
    """One scale and one zero point for a whole tensor."""

    scale: float
    zero: int
    dtype: np.dtype[Any]

    @property
    def limits(self) -> "np.iinfo[Any]":
        return np.iinfo(self.dtype)

    @property
    def lowest(self) -> float:
        return (self.limits.min - self.zero) * self.scale

    @property
    def highest(self) -> float:
        return (self.limits.max - self.zero) * self.scale

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    def nearest(self, number: float) -> int:
        """The integer that stands for a number, or for the end of the grid that it lies beyond."""
        return round(min(max(number / self.scale + self.zero, self.limits.min), self.limits.max))

    def holds(self, number: float) -> bool:
        return math.isfinite(number) and bool(np.float32((self.nearest(number) - self.zero) * self.scale) == number)

    def quantised(self, b: Builder, floats: Value) -> Value:
        integers: Value = b.op(QUANTISE, floats, np.float32(self.scale), self.dtype.type(self.zero))
        return integers

    def dequantised(self, b: Builder, integers: Value) -> Value:
        floats: Value = b.op(DEQUANTISE, integers, np.float32(self.scale), self.dtype.type(self.zero))
        return floats

    def rounded(self, b: Builder, floats: Value) -> Value:
        return self.dequantised(b, self.quantised(b, floats))


def grid_of(node: Node | None, kind: str) -> Grid | None:
    """That of a QuantizeLinear or a DequantizeLinear, as `kind` says. Only in float32 does one undo the other."""
    if node is None or node.kind != kind:
        return None
    integers, floats = (node.output, node.inputs[0]) if kind == QUANTISE else (node.inputs[0], node.output)
    if element_type(integers) not in _INTEGERS or element_type(floats) != TensorProto.FLOAT:
        return None
    numbers = [_single_number(value) for value in node.inputs[1:] if value is not ABSENT]
    scale, zero = [*numbers, 0][:2]
    if scale is None or zero is None or element_type(node.inputs[1]) != TensorProto.FLOAT:
        return None
    grid = Grid(scale, int(zero), numpy_dtype(element_type(integers)))
    return grid if 0 < grid.span < float(np.finfo(np.float32).max) else None


def is_dequantised(value: Value) -> bool:
    return value.producer is not None and value.producer.kind == DEQUANTISE


def is_only_quantised(value: Value) -> bool:
    return all(user.kind == QUANTISE for user in value.users)


def is_group(node: Node) -> bool:
    """Whether a runtime can do a node in integers. A Relu or a Clip before the QuantizeLinear is part of it."""
    floats = [value for value in node.inputs if element_type(value) == TensorProto.FLOAT and value.graph is not None]
    uses = [(value, user) for value in node.outputs for user in value.users]
    results = [user.output if user.kind in ("Clip", "Relu") else value for value, user in uses]
    return bool(floats and results) and all(map(is_dequantised, floats)) and all(map(is_only_quantised, results))


def moved_slots(node: Node) -> list[int]:
    """The operands whose elements a node only moves or picks. A Fill and a Pad also add their filler."""
    slots = (0,) if node.kind in _OTHER_MOVERS else operator_of(node.op).moves
    return [slot for slot in range(len(node.inputs)) if slot in slots]


def filler_of(value: Value) -> float | None:
    """The one number that a constant repeats."""
    if value.producer is not None and value.producer.kind == "Expand":
        value = value.producer.inputs[0]
    if not isinstance(value, Constant) or not value.tensor.size:
        return None
    numbers = value.numpy()
    return float(numbers.flat[0]) if (numbers == numbers.flat[0]).all() else None


def _single_number(value: Value) -> float | None:
    return float(value.numpy().item()) if isinstance(value, Constant) and value.tensor.shape in ((), (1,)) else None
