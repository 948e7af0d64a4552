"""Keeping a toolchain's optimiser from moving a Reshape.

nncase takes a Reshape for a Squeeze if the longer shape has just one size that the shorter lacks, as [4, 4, 2] has
against [4, 8]. It then moves a Transpose or a constant across it, and aborts or computes wrong values. Whether that
happens depends on the sizes alone, so one gear of a model may be right and the next wrong.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.op import Op
from graphgear.core.types import is_static
from graphgear.operators.reach import pointwise
from graphgear.operators.signatures import Signatures
from graphgear.operators.table import operator_of
from graphgear.targets.rewrites.high_ranks import MAX_RANK
from graphgear.targets.rewrites.queries import shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, reshaped
from graphgear.targets.target import Rewriter

_MAX_DISTANCE = 8


def reshape_between_gathers(b: Rewriter, node: Node) -> Value | None:
    """A Gather of all rows changes nothing, and no optimiser looks through it."""
    if not operator_of(node.op).keeps_bytes or has_empty_operand(node):
        return None
    x, result = node.inputs[0], node.output
    if _long_sizes(x) == _long_sizes(result) or Signatures(b.knowledge.opsets).type_fault(Op("Gather"), [x.type]):
        return None
    before, after = _shapes_near(x, _earlier), _shapes_near(result, _later)
    if not any(_may_be_misread(one, other) for one in before for other in after):
        return None
    # Work on more axes is yet to be done on views, and the reshapes to those are fenced in their turn.
    is_open_before = bool(_earlier(x)) and len(shape_of(x)) <= MAX_RANK
    is_open_after = bool(_later(result)) and len(shape_of(result)) <= MAX_RANK
    if not (is_open_before or is_open_after):
        return None
    regrouped = reshaped(b, _fenced(b, x) if is_open_before else x, shape_of(result))
    return _fenced(b, regrouped) if is_open_after else regrouped


def batched_product_in_three_axes(b: Rewriter, node: Node) -> Value | None:
    """nncase merges the axes before the matrices by itself, with a Reshape that could not be fenced."""
    if node.kind != "MatMul" or has_empty_operand(node):
        return None
    shapes = [shape_of(operand) for operand in node.inputs]
    if min(map(len, shapes)) != 2 or max(map(len, shapes)) <= 3:
        return None
    views = [
        reshaped(b, operand, [math.prod(shape[:-2]), *shape[-2:]]) if len(shape) > 2 else operand
        for operand, shape in zip(node.inputs, shapes)
    ]
    return reshaped(b, b.MatMul(*views), shape_of(node.output))


def _long_sizes(value: Value) -> list[int]:
    return [size for size in shape_of(value) if size != 1]


def _may_be_misread(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return len(shorter) < len(longer) and sum(size not in shorter for size in longer) == 1


def _fenced(b: Rewriter, value: Value) -> Value:
    same: Value = b.Gather(value, np.arange(shape_of(value)[0], dtype=np.int64), axis=0)
    return same


def _shapes_near(value: Value, neighbours: Callable[[Value], Iterable[Value]]) -> set[tuple[int, ...]]:
    """Those that a Reshape may come to have, once it has been moved and merged with others."""
    reached = {value}
    for _ in range(_MAX_DISTANCE):
        reached |= {neighbour for each in reached for neighbour in neighbours(each)}
    return set(map(shape_of, reached))


def _earlier(value: Value) -> list[Value]:
    node = value.producer
    return [each for each in node.inputs if each.graph and is_static(each.type)] if node and _is_crossed(node) else []


def _later(value: Value) -> list[Value]:
    return [each for user in value.users if _is_crossed(user) for each in user.outputs if is_static(each.type)]


def _is_crossed(node: Node) -> bool:
    """Whether nncase moves reshapes or transposes across it."""
    operator = operator_of(node.op)
    is_arithmetic = operator.reach is pointwise and node.kind not in ("Cast", "Where")
    return is_arithmetic or operator.keeps_bytes or node.kind.startswith(("Concat", "Pad", "Reduce", "Transpose"))
