"""A list that gains one item on each trip of a loop and is then joined, which is how PyTorch writes a scan output."""

from collections.abc import Container, Sequence
from typing import Any

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.core.types import Type, dims_of
from graphgear.operators.call import axis_in
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.virtual import Closure, Gathered, Pack
from graphgear.sizes.conditions import Requirement, at_most
from graphgear.sizes.expressions import Expr, symbols_in
from graphgear.sizes.ordering import is_at_most


def appended_slots(loop: Node, body: Closure, initial: Sequence[Value]) -> list[int]:
    """Those of the carried lists that the body never reads, and that are only joined afterwards."""
    parameters, results = body.body.parameters[len(body.bound) + 2 :], body.body.outputs[1:]
    return [
        slot
        for slot, (start, before, after) in enumerate(zip(initial, parameters, results))
        if isinstance(start, Pack) and _only_appends(before, after) and _is_only_joined(loop.outputs[slot])
    ]


def can_be_joined(item: Type, joined: Value, outside: Container[str]) -> bool:
    """Whether all trips give items of one shape, and `join_rows` covers it. `outside` names the symbols that stay."""
    dims = dims_of(item)
    if dims is None or not all(isinstance(size, int | Expr) for size in dims):
        return False
    if not all(atom.text in outside for size in dims if isinstance(size, Expr) for atom in symbols_in(size)):
        return False
    axes = [reader.attrs["axis"] for reader in joined.users if not reader.attrs.get("new_axis")]
    return all(-len(dims) <= axis < len(dims) and isinstance(dims[axis], int) and dims[axis] != 0 for axis in axes)


def join_rows(out: Emitter, node: Node, gathered: Gathered) -> Value:
    """What a ConcatFromSequence gives."""
    rows, first, is_stack = gathered.rows, list(gathered.first), node.attrs.get("new_axis")
    if not first and not is_at_most(1, gathered.count):
        some = Requirement((at_most(1, gathered.count),), "cannot concatenate an empty sequence")
        out.record([some], node.op, [], out.label)
    item_axes = list(range(1, len(dims_of(rows.type) or ())))
    axis = axis_in(node.attrs["axis"], len(item_axes) + bool(is_stack))
    joined = out.Transpose(rows, perm=[*item_axes[:axis], 0, *item_axes[axis:]])
    if is_stack:
        first = [out.along("Unsqueeze", item, axis) for item in first]
    else:
        joined = _merged_with_next(out, joined, axis)
    return out.apply(Op("Concat", {"axis": axis}), [*first, joined], out.label, node.outputs)[0]


def _merged_with_next(out: Emitter, value: Value, axis: int) -> Value:
    """They are merged at the end, where a 0 in Reshape's operand keeps each other axis, even an empty one."""
    dims: Any = dims_of(value.type)
    if dims[axis + 1] == 1:
        return out.along("Squeeze", value, axis + 1)
    others = [other for other in range(len(dims)) if other not in (axis, axis + 1)]
    length = out.Mul(out.Gather(out.Shape(value), [axis]), dims[axis + 1])
    shape = out.Concat(out.constant([0] * len(others)), length, axis=0)
    merged = out.Reshape(out.Transpose(value, perm=[*others, axis, axis + 1]), shape)
    result: Value = out.Transpose(merged, perm=[*range(axis), len(others), *range(axis, len(others))])
    return result


def _only_appends(before: Value, after: Value) -> bool:
    node = after.producer
    if node is None or node.kind != "SequenceInsert" or node.inputs[0] is not before:
        return False
    return all(position is ABSENT for position in node.inputs[2:]) and len(before.uses) == len(after.uses) == 1


def _is_only_joined(value: Value) -> bool:
    return value.is_used and all(reader.kind == "ConcatFromSequence" for reader in value.users)
