"""Einsum as transposes, sums and matrix products."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphgear.core.graph import Node, Value
from graphgear.operators.call import OpCall
from graphgear.operators.families.products import einsum_equation
from graphgear.targets.rewrites.queries import shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, reshaped, toolkit, transposed
from graphgear.targets.target import Rewriter


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [shape_of(self.value)[self.labels.index(label)] for label in labels]


def einsum_as_products(b: Rewriter, node: Node) -> Value | None:
    """The operands are multiplied from left to right, and a label is summed as soon as no later one has it."""
    if node.kind != "Einsum" or has_empty_operand(node):
        return None
    equation = einsum_equation(OpCall(node.op, node.inputs))
    terms = [_diagonals(b, _squeezed(b, _Term(*pair))) for pair in zip(node.inputs, equation.operands)]
    total = terms.pop(0)
    while terms:
        following = terms.pop(0)
        needed = {*equation.result, *(label for term in terms for label in term.labels)}
        left = _summed(b, total, {*needed, *following.labels})
        total = _product(b, left, _summed(b, following, {*needed, *left.labels}), needed)
    total = _summed(b, total, equation.result)
    in_order = [[label] for label in equation.result if label in total.labels]
    return reshaped(b, _grouped(b, total, in_order), shape_of(node.output))


def _squeezed(b: Rewriter, term: _Term) -> _Term:
    """An axis of size 1 may be broadcast. Without those, each label has one size."""
    shape = shape_of(term.value)
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    return _Term(reshaped(b, term.value, [shape[axis] for axis in kept]), [term.labels[axis] for axis in kept])


def _diagonals(b: Rewriter, term: _Term) -> _Term:
    """After: no label stands twice."""
    for label in dict.fromkeys(term.labels):
        repeated = [axis for axis, other in enumerate(term.labels) if other == label]
        if len(repeated) > 1:
            others = [axis for axis, other in enumerate(term.labels) if other != label]
            shape, (size,) = shape_of(term.value), term.sizes([label])
            moved = transposed(b, term.value, others + repeated)
            flat = reshaped(b, moved, [*(shape[axis] for axis in others), size ** len(repeated)])
            step = sum(size**power for power in range(len(repeated)))
            diagonal = toolkit(b).slice(flat, len(others), 0, size ** len(repeated), step)
            term = _Term(diagonal, [*(term.labels[axis] for axis in others), label])
    return term


def _summed(b: Rewriter, term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    kept = [label for label in term.labels if label in needed]
    return _Term(reshaped(b, toolkit(b).reduce("ReduceSum", term.value, axes), term.sizes(kept)), kept)


def _product(b: Rewriter, left: _Term, right: _Term, needed: Collection[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    stack = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
    leading = [stack] if stack else []
    matrices = _grouped(b, left, [*leading, rows, inner]), _grouped(b, right, [*leading, inner, columns])
    product = b.MatMul(*matrices) if inner else b.Mul(*matrices)
    return _Term(reshaped(b, product, left.sizes(stack + rows) + right.sizes(columns)), stack + rows + columns)


def _grouped(b: Rewriter, term: _Term, groups: Sequence[Sequence[str]]) -> Value:
    """With one axis for each group of labels."""
    moved = transposed(b, term.value, [term.labels.index(label) for group in groups for label in group])
    return reshaped(b, moved, [math.prod(term.sizes(group)) for group in groups])
