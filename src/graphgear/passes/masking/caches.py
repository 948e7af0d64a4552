"""A cache is an input that is given back with rows appended. A masked gear reads it in place, and gives the rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from graphgear.core.graph import Constant, Node, Parameter, Value
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.ir.edits import Edit
from graphgear.operators.call import Sizes, replaced
from graphgear.operators.table import operator_of
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.sizes.expressions import LARGEST_INT64

_RESHAPE = Op("Reshape")


class _CacheView(NamedTuple):
    """A matrix operand that is Concat(old, new) on the axis of its rows, but for what attention does to it."""

    old: Value
    new: Value
    is_transposed: bool
    scales: list[Value]
    repeats: int
    """How many heads in a row share each of the cache's."""


def cache_products(carried: Collection[str]) -> dict[str, Handler]:
    """A handler that multiplies by the old rows and the new ones apart, so that the two need not be joined."""

    def handler(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        view, left = _view(inputs[1]), _dims(inputs[0])
        if view is None or view.old.graph is not walk.state.main or view.old.name not in carried:
            return None
        if left[:-2] != _dims(inputs[1])[:-2] or len(left) != len(_dims(view.old)):
            return None
        (whole,) = walk.out.apply(node.op, inputs, walk.label(node))  # For its type and requirements. Nothing reads it.
        return [_product(walk.at(node, "cache"), inputs[0], view, _dims(whole))]

    return {"MatMul": handler} if carried else {}


def give_only_new_rows(program: Program, carry: Mapping[str, str], out: Emitter) -> dict[str, int]:
    """Cut each output that extends its carried input down to the new rows. Return those, each with its axis."""
    main, appended = program.main, {}
    inputs = {parameter.name: parameter for parameter in main.parameters}
    for slot, (port, value) in enumerate(zip(main.ports, main.outputs)):
        old = inputs.get(carry.get(port.name, ""))
        if old is not None and (axis := _appended_axis(value, old)) is not None:
            appended[port.name] = axis
            Edit().set_input(main.result, slot, _new_rows(out, value, old, axis))
    if appended:
        remove_dead_code(program)
    return appended


def _appended_axis(value: Value, old: Parameter) -> int | None:
    node = value.producer
    rule = None if node is None or not _dims(value) else operator_of(node.op).appends
    found = None if node is None or rule is None else rule(node.op, node.outputs.index(value))
    if node is None or found is None or found[0] >= len(node.inputs) or node.inputs[found[0]] is not old:
        return None
    axis = found[1] % len(_dims(value))
    return axis if replaced(_dims(value), axis, 0) == replaced(_dims(old), axis, 0) else None


def _new_rows(b: Emitter, value: Value, old: Value, axis: int) -> Value:
    node: Any = value.producer
    dims = replaced(_dims(value), axis, _dims(value)[axis] - _dims(old)[axis])
    if node.kind == "Concat" and len(node.inputs) == 2 and _dims(node.inputs[1]) == dims:
        new: Value = node.inputs[1]
    else:
        new = b.Slice(value, b.Gather(b.Shape(old), [axis]), [LARGEST_INT64], [axis])
    return new


def _view(value: Value) -> _CacheView | None:
    is_transposed, repeats = False, 1
    scales: list[Value] = []
    while (node := value.producer) is not None and (rank := len(_dims(value))) >= 2:
        if node.kind == "Concat" and len(node.inputs) == 2 and node.attrs["axis"] % rank == rank - 2:
            old, new = node.inputs
            fits = replaced(_dims(old), rank - 2, 0) == replaced(_dims(new), rank - 2, 0)
            return _CacheView(old, new, is_transposed, scales, repeats) if fits and isinstance(old, Parameter) else None
        if node.kind == "Transpose" and node.attrs.get("perm") == (*range(rank - 2), rank - 1, rank - 2):
            value, is_transposed = node.inputs[0], not is_transposed
        elif node.kind == "Mul" and _is_scalar(node.inputs[1], rank):
            value, scales = node.inputs[0], [*scales, node.inputs[1]]
        elif (shared := _before_repeating_heads(value)) is not None:
            value, repeats = shared, repeats * _dims(value)[1] // _dims(shared)[1]  # type: ignore[operator]
        else:
            break
    return None


def _before_repeating_heads(value: Value) -> Value | None:
    """x, if the value is Reshape(Expand(Unsqueeze(x))), and has each of x's heads several times in a row."""
    chain = [value]
    for kinds in (("Reshape",), ("Expand", "Tile"), ("Unsqueeze", "Reshape")):
        if (node := chain[-1].producer) is None or node.kind not in kinds:
            return None
        chain.append(node.inputs[0])
    merged, repeated, widened, shared = map(_dims, chain)
    if len(shared) != 4 or len(repeated) != 5 or not isinstance(shared[1] * repeated[2], int) or not repeated[2]:
        return None
    batch, heads, *matrix = shared
    wanted = (batch, heads * repeated[2], *matrix), (batch, heads, repeated[2], *matrix), (batch, heads, 1, *matrix)
    return chain[-1] if (merged, repeated, widened) == wanted else None


def _product(b: Emitter, left: Value, view: _CacheView, result: Sizes) -> Value:
    """The heads that share keys are stacked, so that the cache is neither repeated nor transposed."""
    old_dims, rank = _dims(view.old), len(result)
    for scale in view.scales:
        left = b.Mul(left, scale)
    if view.repeats > 1:
        batch, _, rows, columns = _dims(left)
        left = _with_heads(b, left, (batch, old_dims[1], rows * view.repeats, columns))
    if view.is_transposed:
        swap = [*range(rank - 2), rank - 1, rank - 2]
        parts = [b.MatMul(part, b.Transpose(left, perm=swap)) for part in (view.old, view.new)]
        product: Value = b.Transpose(b.Concat(*parts, axis=rank - 2), perm=swap)
    else:
        middle = b.Gather(b.Shape(view.old), [rank - 2])
        by_old, by_new = b.Slice(left, [0], middle, [rank - 1]), b.Slice(left, middle, [LARGEST_INT64], [rank - 1])
        product = b.Add(b.MatMul(by_old, view.old), b.MatMul(by_new, view.new))
    return _with_heads(b, product, result) if view.repeats > 1 else product


def _with_heads(b: Emitter, value: Value, dims: Sizes) -> Value:
    target = b.constant([0, dims[1], -1, 0])  # type: ignore[arg-type]
    return b.append(_RESHAPE, [value, target], b.label, (), [_with_dims(value, dims)])[0]


def _is_scalar(value: Value, rank: int) -> bool:
    return isinstance(value, Constant) and value.tensor.size == 1 and len(value.tensor.shape) <= rank


def _dims(value: Value) -> Sizes:
    """Empty if they are not known."""
    return getattr(value.type, "dims", None) or ()


def _with_dims(value: Value, dims: Sizes) -> TensorType:
    assert isinstance(value.type, TensorType)
    return TensorType(value.type.dtype, dims)
