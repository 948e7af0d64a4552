"""Recognising a norm that is spelled out. Each has the root of a mean or a sum of squares, and most divide by it."""

import math
from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value, element_type
from graphgear.core.op import FILL, REAL_MEAN
from graphgear.core.types import is_static, known_elements
from graphgear.targets.rewrites.queries import shape_of

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MEANS = ("GlobalAveragePool", "ReduceMean", REAL_MEAN)
_SUMS_OF_SQUARES = ("ReduceL2", "ReduceSumSquare")


class Mean(NamedTuple):
    """A mean along some axes of `operand`. Under masks, it may leave out padding."""

    operand: Value
    axes: tuple[int, ...]
    is_padding: Value | None = None
    """Where the operand counts as zero."""
    real_sizes: tuple[Value, ...] = ()
    """What it divides by, if not by the whole length of the axes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape_of(self.operand)))

    @property
    def length(self) -> int:
        return math.prod(shape_of(self.operand)[axis] for axis in self.axes)

    def lines_up(self, result: Value) -> bool:
        """Whether a tensor of such means broadcasts against the operand, each against its own elements."""
        return (1,) * (len(self.shape) - len(shape_of(result))) + shape_of(result) == self.shape


class Epsilon(NamedTuple):
    """What keeps a divisor from zero."""

    size: float = 0.0
    kind: str = "Add"
    """Or "Max"."""


class Root(NamedTuple):
    """`outer(sqrt(inner(weight * mean(x * x))))`, where x is the operand of `mean`."""

    mean: Mean
    weight: float = 1.0
    """For a sum it is the count."""
    counts: tuple[tuple[str, Value], ...] = ()
    """Scalars that are known only at run time, each with the Mul or Div by which it joins the weight."""
    inner: Epsilon = Epsilon()
    outer: Epsilon = Epsilon()


def root_made_by(node: Node, power: float = 0.5) -> Root | None:
    """With a power of -0.5, the root whose reciprocal the node gives. Its result may have any shape."""
    if node.kind == "ReduceL2" and power > 0:
        return _squares_reduced_by(node)
    if not (node.kind == "Sqrt" and power > 0) and not _is_power(node, power):
        return None
    value, inner = _without_epsilon(node.inputs[0])
    weight, counts = 1.0, []
    while (step := _maker(value)) and (scaling := _scaling(step)):
        value, factor = scaling
        if (number := _number(factor)) is None:
            counts.append((step.kind, factor))
        elif 0 < number < math.inf:
            weight *= number if step.kind == "Mul" else 1 / number
        else:
            return None
    root = _squares_reduced_by(step) if step and step.kind != "ReduceL2" else None
    return root and root._replace(weight=root.weight * weight, counts=tuple(counts), inner=inner)


def norm_made_by(node: Node) -> Root | None:
    """The root by which a node divides the very tensor that was squared."""
    if node.kind not in ("Div", "Mul") or element_type(node.output) not in _FLOATS:
        return None
    for x, other in [node.inputs] if node.kind == "Div" else [node.inputs, node.inputs[::-1]]:
        if (expansion := other.producer) and expansion.kind == "Expand":
            other = expansion.inputs[0]
        root = _divisor(other) if node.kind == "Div" else _inverted_divisor(other)
        is_squared = root is not None and _uncast(x) is _uncast(root.mean.operand)
        if root and is_squared and root.mean.lines_up(other) and shape_of(node.output) == shape_of(x):
            return root
    return None


def centred_by(value: Value) -> Mean | None:
    """The mean that was taken off its own operand to give this value."""
    node = _uncast(value).producer
    if node is None or node.kind != "Sub" or not (mean := mean_in(node.inputs[1])):
        return None
    return mean if mean.operand is node.inputs[0] and mean.lines_up(node.inputs[1]) else None


def moments_in(node: Node) -> Mean | None:
    """The mean whose square the node takes off the same mean of squares, which gives a variance."""
    if node.kind != "Sub" or any(shape_of(value) != shape_of(node.output) for value in node.inputs):
        return None
    base = squared_in(node.inputs[1])
    first, second = base and mean_in(base), mean_in(node.inputs[0])
    if not first or not second or (first.axes, first.real_sizes) != (second.axes, second.real_sizes):
        return None
    x = squared_in(second.operand)
    if x is not None and x.producer and x.producer.kind == FILL:
        x = x.producer.inputs[0]
    return first if x is first.operand and element_type(x) in _FLOATS else None


def mean_in(value: Value) -> Mean | None:
    """The mean that a value holds, in any shape."""
    node = _maker(value)
    return _reduction(node) if node and node.kind in _MEANS else None


def squared_in(value: Value) -> Value | None:
    """What a value is the square of."""
    node = _uncast(value).producer
    if node is None or not (_is_power(node, 2) or (node.kind == "Mul" and node.inputs[0] is node.inputs[1])):
        return None
    base = node.inputs[0]
    return base.producer.inputs[0] if base.producer and base.producer.kind == "Abs" else base


def _divisor(value: Value) -> Root | None:
    value, outer = _without_epsilon(value)
    root = (node := _maker(value)) and root_made_by(node)
    return root._replace(outer=outer) if root else None


def _inverted_divisor(value: Value) -> Root | None:
    if (node := _maker(value)) is None:
        return None
    if node.kind == "Reciprocal" or _is_power(node, -1):
        return _divisor(node.inputs[0])
    if node.kind == "Div" and _number(node.inputs[0]) == 1:
        return _divisor(node.inputs[1])
    return root_made_by(node, -0.5)


def _squares_reduced_by(node: Node) -> Root | None:
    if node.kind not in (*_MEANS, *_SUMS_OF_SQUARES, "ReduceSum") or not (mean := _reduction(node)):
        return None
    x = mean.operand if node.kind in _SUMS_OF_SQUARES else squared_in(mean.operand)
    if x is None or element_type(x) not in _FLOATS or not is_static(x.type) or shape_of(x) != shape_of(mean.operand):
        return None
    return Root(mean._replace(operand=x), weight=1.0 if node.kind in _MEANS else float(mean.length))


def _reduction(node: Node) -> Mean | None:
    operand, *others = node.inputs
    if not is_static(operand.type) or not shape_of(operand) or 0 in shape_of(operand):
        return None
    rank, axes = len(shape_of(operand)), node.attrs.get("axes", ())
    if node.kind == "GlobalAveragePool":
        axes = range(2, rank)
    if node.kind != REAL_MEAN and others and others[0] is not ABSENT:
        axes = known_elements(others[0].type)
    if axes is None or (not axes and node.attrs.get("noop_with_empty_axes")):
        return None
    real_sizes = tuple(others) if node.kind == REAL_MEAN else ()
    mean = Mean(operand, tuple(axis % rank for axis in axes or range(rank)), real_sizes=real_sizes)
    if (fill := operand.producer) and fill.kind == FILL and _number(fill.inputs[2]) == 0:
        return mean._replace(operand=fill.inputs[0], is_padding=fill.inputs[1])
    return mean


def _without_epsilon(value: Value) -> tuple[Value, Epsilon]:
    node = _maker(value)
    if node and node.kind in ("Add", "Max") and len(node.inputs) == 2:
        for rest, other in (node.inputs, node.inputs[::-1]):
            if (size := _number(other)) is not None and 0 <= size <= 1:
                return rest, Epsilon(size, node.kind)
    if node and node.kind == "Clip":
        floor, ceiling = [*node.inputs, ABSENT, ABSENT][1:3]
        low = node.attrs.get("min") if floor is ABSENT else _number(floor)
        high = node.attrs.get("max", math.inf) if ceiling is ABSENT else _number(ceiling)
        if low is not None and high is not None and 0 <= low <= 1 and high > 1e38:
            return node.inputs[0], Epsilon(low, "Max")
    return value, Epsilon()


def _scaling(node: Node) -> tuple[Value, Value] | None:
    """The operand and the scalar, if the node multiplies or divides by one."""
    if node.kind not in ("Div", "Mul"):
        return None
    first, second = node.inputs
    if node.kind == "Mul" and (isinstance(first, Constant) or not _is_scalar(second)):
        first, second = second, first
    return (first, second) if _is_scalar(second) else None


def _maker(value: Value) -> Node | None:
    """The node that computes a value's elements, whatever has since become of their type and shape."""
    while (node := _uncast(value).producer) and node.kind in _RESHAPES:
        value = node.inputs[0]
    return node


def _uncast(value: Value) -> Value:
    while (node := value.producer) and node.kind == "Cast":
        if element_type(value) not in _FLOATS or element_type(node.inputs[0]) not in _FLOATS:
            break
        value = node.inputs[0]
    return value


def _is_power(node: Node, exponent: float) -> bool:
    return node.kind == "Pow" and _number(node.inputs[1]) == exponent


def _is_scalar(value: Value) -> bool:
    return is_static(value.type) and math.prod(shape_of(value)) == 1


def _number(value: Value) -> float | None:
    return float(value.numpy().item()) if isinstance(value, Constant) and _is_scalar(value) else None
