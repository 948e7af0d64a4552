"""Steps on tensors of fixed shapes that rewrites share, each as the program's opset spells it."""

from collections.abc import Callable, Hashable, Sequence
from typing import NoReturn

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import Array
from graphgear.operators.masks.buffers import NoMaskRule
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.table import operator_of
from graphgear.sizes.domain import Domain
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.target import Rewriter


def toolkit(b: Rewriter) -> Masks:
    """The steps of which mask rules are made. No size moves here, so none is ever read."""

    def read(_: object) -> NoReturn:
        raise NoMaskRule

    return Masks(b, b.knowledge.opset, Domain({}), read)


def operands(node: Node, count: int) -> list[Value]:
    """The first `count` operands, with `ABSENT` for those that are left out."""
    return [*node.inputs, *[ABSENT] * count][:count]


def has_empty_operand(node: Node) -> bool:
    return any(0 in shape_of(operand) for operand in node.inputs if operand is not ABSENT)


def maker_of(value: Value) -> Node | None:
    """The node that computes its elements, before any reshapes."""
    while (node := value.producer) and operator_of(node.op).keeps_bytes:
        value = node.inputs[0]
    return node


def reshaped(b: Rewriter, value: Value, shape: Sequence[int]) -> Value:
    return toolkit(b).reshape(value, shape)


def transposed(b: Rewriter, value: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return value
    moved: Value = b.Transpose(value, perm=list(order))
    return moved


def part(b: Rewriter, value: Value, axis: int, start: int, stop: int) -> Value:
    """A slice. That of a weight is a weight too, since toolchains take some operands only as constants."""
    if (start, stop) == (0, shape_of(value)[axis]):
        return value
    if isinstance(value, Constant):
        return new_weight(b, value, ("part", axis, start, stop), lambda array: array.take(range(start, stop), axis))
    return toolkit(b).slice(value, axis, start, stop)


def new_weight(b: Rewriter, weight: Constant, key: Hashable, make: Callable[[Array], Array]) -> Constant:
    """What `make` gives for a weight of any size. It is made once for each key, and all gears share it."""
    made = b.knowledge.rewritten_weights
    if (weight, key) not in made:
        made[weight, key] = b.constant(np.ascontiguousarray(make(weight.numpy())), dtype_of(weight))
    return made[weight, key]


def plus(b: Rewriter, value: Value, optional: Value) -> Value:
    if value is ABSENT or optional is ABSENT:
        return optional if value is ABSENT else value
    total: Value = b.Add(value, optional)
    return total
