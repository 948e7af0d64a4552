"""Work on tensors of more than four axes, done on views that have fewer.

An NPU has four axes. With five, QNN gets a Gather or a Where wrong and refuses integers. With six it takes nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.opsets import FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS
from graphgear.operators.call import replaced
from graphgear.operators.reach import pointwise
from graphgear.operators.record import never
from graphgear.operators.table import operator_of
from graphgear.targets.rewrites.queries import dtype_of, highest_rank, integers, is_quantised, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, operands, reshaped, toolkit, transposed
from graphgear.targets.target import Rewriter

MAX_RANK = 4

_Shape: TypeAlias = tuple[int, ...]
_Rule: TypeAlias = Callable[[Rewriter, Node], Value | Sequence[Value] | None]
"""It gives results whose elements are in the right order, under any shape."""


def in_fewer_axes(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """The reshapes between two such nodes cancel, so no tensor of a high rank is left."""
    if node.op.domain or highest_rank(node) <= MAX_RANK or has_empty_operand(node) or is_quantised(node):
        return None
    if (rule := _rule_for(node)) is None or (results := rule(b, node)) is None:
        return None
    pairs = zip(node.outputs, [results] if isinstance(results, Value) else results)
    return [reshaped(b, new, shape_of(old)) if old.is_used else ABSENT for old, new in pairs]


def _rule_for(node: Node) -> _Rule | None:
    operator = operator_of(node.op)
    if operator.keeps_bytes:
        return _reshape
    if _is_activation_of_a_volume(node):
        return None
    return _pointwise if operator.reach is pointwise and operator.is_random is never else _RULES.get(node.kind)


def _is_activation_of_a_volume(node: Node) -> bool:
    """Its operand is no view, but truly has five axes. QNN refuses a Sigmoid alone between two Reshapes of those."""
    if node.kind not in ("Relu", "Sigmoid") or highest_rank(node) != MAX_RANK + 1:
        return False
    maker = node.inputs[0].producer
    return maker is None or not operator_of(maker.op).keeps_bytes


def _merged(shapes: Sequence[_Shape], most: int = MAX_RANK) -> list[_Shape] | None:
    """Shapes that broadcast in the same way with no more than `most` axes, if there are any."""
    rank = max(map(len, shapes))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    at = 0
    while len(axes) > most:
        if at + 1 == len(axes):
            return None
        left, right = ([size > 1 for size in sizes] for sizes in axes[at : at + 2])
        if left == right or not any(left) or not any(right):
            axes[at : at + 2] = [tuple(map(math.prod, zip(*axes[at : at + 2])))]
        else:
            at += 1
    return list(zip(*axes))


def _around(shape: _Shape, axis: int) -> _Shape:
    """A view whose second axis is this one."""
    before, size, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])
    return (before, size) if after == 1 else (before, size, after)


def _reshape(b: Rewriter, node: Node) -> Value | None:
    earlier = node.inputs[0].producer
    return earlier.inputs[0] if earlier and operator_of(earlier.op).keeps_bytes else None


# Broadcasting.


def _pointwise(b: Rewriter, node: Node) -> Sequence[Value]:
    tensors = [value for value in node.inputs if value is not ABSENT and shape_of(value)]
    if shapes := _merged([shape_of(value) for value in tensors]):
        views = {value: reshaped(b, value, shape) for value, shape in zip(tensors, shapes)}
    else:
        full = shape_of(node.output)
        views = {value: reshaped(b, _expanded(b, value, full), _around(full, len(full) - 1)) for value in tensors}
    views |= {value: reshaped(b, value, ()) for value in tensors[1:] if node.kind == "Clip"}
    return b.apply(node.op, [views.get(value, value) for value in node.inputs], b.label)


def _expanded(b: Rewriter, value: Value, full: _Shape) -> Value:
    shape = (1,) * (len(full) - len(shape_of(value))) + shape_of(value)
    if shapes := _merged([shape, full]):
        expanded: Value = b.Expand(reshaped(b, value, shapes[0]), list(shapes[1]))
        return expanded
    for axis, size in enumerate(full):
        longer = tuple(replaced(shape, axis, size))
        value, shape = b.Expand(reshaped(b, value, _around(shape, axis)), list(_around(longer, axis))), longer
    return value


def _expand(b: Rewriter, node: Node) -> Value:
    return _expanded(b, node.inputs[0], shape_of(node.output))


def _product(b: Rewriter, node: Node) -> Value | None:
    """The axes before the matrices are merged. A plain matrix, such as a weight, stays as it is."""
    shapes = [shape_of(value) for value in node.inputs]
    if min(map(len, shapes)) < 2 or not (batches := _merged([shape[:-2] for shape in shapes], MAX_RANK - 2)):
        return None
    views = zip(node.inputs, batches, shapes)
    product: Value = b.MatMul(*(reshaped(b, v, batch + s[-2:]) if len(s) > 2 else v for v, batch, s in views))
    return product


def _reduction(b: Rewriter, node: Node) -> Value | None:
    shape = shape_of(node.inputs[0])
    if (axes := integers(node, "axes", 1)) is None or node.attrs.get("noop_with_empty_axes"):
        return None
    kept = tuple(1 if not axes or axis in axes or axis - len(shape) in axes else n for axis, n in enumerate(shape))
    if kept == shape or not (shapes := _merged([shape, kept])):
        return None
    reduced = [axis for axis, (before, after) in enumerate(zip(*shapes)) if before != after]
    return toolkit(b).reduce(node.kind, reshaped(b, node.inputs[0], shapes[0]), reduced)


# Along one axis at a time.


def _along_its_axis(default: int) -> _Rule:
    def rule(b: Rewriter, node: Node) -> Sequence[Value] | None:
        if "Softmax" in node.kind and b.knowledge.opset < FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
            return None
        axis, count = node.attrs.get("axis", default), len(node.inputs) if node.kind == "Concat" else 1
        views = [reshaped(b, value, _around(shape_of(value), axis)) for value in node.inputs[:count]]
        return b.apply(node.op.with_attrs(axis=1), [*views, *node.inputs[count:]], b.label)

    return rule


def _running_sum(b: Rewriter, node: Node) -> Sequence[Value] | None:
    if not (axes := integers(node, "axis", 1)):
        return None
    data = node.inputs[0]
    return b.apply(node.op, [reshaped(b, data, _around(shape_of(data), axes[0])), b.constant(1)], b.label)


def _norm(b: Rewriter, node: Node) -> Sequence[Value] | None:
    data, *weights = node.inputs
    shape, axis = shape_of(data), node.attrs.get("axis", -1)
    view = (math.prod(shape[:axis]), *shape[axis:])
    if len(view) > MAX_RANK or any(len(shape_of(each)) >= len(view) for each in weights if each is not ABSENT):
        return None
    return b.apply(node.op.with_attrs(axis=1), [reshaped(b, data, view), *weights], b.label)


def _gather(b: Rewriter, node: Node) -> Value:
    (data, indices), axis = node.inputs, node.attrs.get("axis", 0)
    if len(shape_of(data)) > MAX_RANK:
        data, axis = reshaped(b, data, _around(shape_of(data), axis)), 1
    gathered: Value = b.Gather(data, reshaped(b, indices, [math.prod(shape_of(indices))]), axis=axis)
    return gathered


def _axis_by_axis(b: Rewriter, node: Node, axes: Sequence[int], step: Callable[[Value, int], Value]) -> Value:
    """`step` is given a view and a place in `axes`. It gives the second axis the size that it has in the result."""
    value, shape = node.inputs[0], shape_of(node.inputs[0])
    for place, axis in enumerate(axes):
        value = step(reshaped(b, value, _around(shape, axis)), place)
        shape = tuple(replaced(shape, axis % len(shape), shape_of(value)[1]))
    return value


def _slice(b: Rewriter, node: Node) -> Value | None:
    starts, ends, axes, steps = (integers(node, *each) for each in zip(("starts", "ends", "axes", ""), (1, 2, 3, 4)))
    if not starts or not ends or axes is None or steps is None or 0 in shape_of(node.output):
        return None
    spans = list(zip(starts, ends, steps or [1] * len(starts)))
    return _axis_by_axis(b, node, axes or range(len(starts)), lambda view, at: toolkit(b).slice(view, 1, *spans[at]))


def _tile(b: Rewriter, node: Node) -> Value | None:
    if not (repeats := integers(node, "", 1)) or 0 in repeats:
        return None
    return _axis_by_axis(b, node, range(len(repeats)), lambda view, at: b.Tile(view, _second(view, repeats[at], 1)))


def _pad(b: Rewriter, node: Node) -> Value | None:
    pads, axes = integers(node, "", 1), integers(node, "", 3)
    if not pads or axes is None or min(pads) < 0:
        return None
    count, filler = len(pads) // 2, [value for value in operands(node, 3)[2:] if value is not ABSENT]

    def padded(view: Value, at: int) -> Value:
        amounts = b.constant(_second(view, pads[at], 0) + _second(view, pads[count + at], 0))
        return b.apply(node.op, [view, amounts, *filler], b.label)[0] if pads[at] or pads[count + at] else view

    return _axis_by_axis(b, node, axes or range(count), padded)


def _second(view: Value, number: int, others: int) -> list[int]:
    return [others, number, others][: len(shape_of(view))]


# Transposes.


def transpose_in_four_axes(b: Rewriter, node: Node) -> Value | None:
    """nncase would cut one of five axes in two by itself, with reshapes that it may then misread."""
    if node.kind != "Transpose" or highest_rank(node) <= MAX_RANK or has_empty_operand(node):
        return None
    moved = _transposed_within(b, node, MAX_RANK)
    return moved and reshaped(b, moved, shape_of(node.output))


def _transpose(b: Rewriter, node: Node) -> Value | None:
    """Five axes of floats are left to one Transpose, which toolchains take and which is faster than several."""
    return _transposed_within(b, node, MAX_RANK + (dtype_of(node.output).kind == "f"))


def _transposed_within(b: Rewriter, node: Node, rank: int) -> Value | None:
    data, shape = node.inputs[0], shape_of(node.inputs[0])
    sizes, order = _moving_blocks(shape, node.attrs.get("perm") or range(len(shape))[::-1])
    if len(sizes) <= rank:
        return transposed(b, reshaped(b, data, sizes), order) if len(sizes) < len(shape) else None
    present = list(range(len(sizes)))
    for place, block in enumerate(order):
        if (at := present.index(block)) != place:
            groups = present[:place], present[place:at], [block], present[at + 1 :]
            view = reshaped(b, data, [math.prod(sizes[each] for each in group) for group in groups])
            data = transposed(b, view, [0, 2, 1, 3])
            present.insert(place, present.pop(at))
    return data


def _moving_blocks(shape: _Shape, order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same Transpose without axes of size 1, and with those merged that stay side by side."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    blocks: list[list[int]] = []
    for place in (long_axes.index(axis) for axis in order if axis in long_axes):
        if blocks and blocks[-1][-1] + 1 == place:
            blocks[-1].append(place)
        else:
            blocks.append([place])
    before = sorted(blocks)
    sizes = [math.prod(shape[long_axes[place]] for place in block) for block in before]
    return sizes, [before.index(block) for block in blocks]


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_RULES: dict[str, _Rule] = {
    **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS), _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin", "Concat", "Split"), _along_its_axis(0)),
    **dict.fromkeys(("LogSoftmax", "LpNormalization", "Softmax", "TopK"), _along_its_axis(-1)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _norm),
    "CumSum": _running_sum,
    "Expand": _expand,
    "Gather": _gather,
    "MatMul": _product,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
