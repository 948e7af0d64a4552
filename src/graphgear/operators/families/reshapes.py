"""Operators that keep every element, and arrange them anew."""

from fractions import Fraction
from typing import Any

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import Array, Dim, TensorType, Type, dims_of, show_dims
from graphgear.operators.call import Clash, OpCall, axis_in
from graphgear.operators.families.padded_reshape import mask_reshape, renumbered
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall, Masked
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, same_axes, same_place
from graphgear.operators.record import FIRST, Operator, Rewritten, TypeRule
from graphgear.sizes.arithmetic import floor_div, remainder
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.expressions import Size, have_equal_products, product
from graphgear.sizes.ordering import differ, is_at_most

_RESHAPE = Op("Reshape")
_BYTE_KEEPERS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def _reshape(call: OpCall) -> TensorType:
    source, asked = call.dims(), call.elements(1)
    if call.wrapping_elements(1) == source:
        return call.result(source)
    if asked.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in asked):
        raise Clash(f"{show_dims(asked)} is not a shape")
    dims = [_asked_size(call, axis, size) for axis, size in enumerate(asked)]
    known = [size for size in dims if size is not None and size != -1]
    if None in dims:
        return call.result([None if size == -1 else size for size in dims])
    total, rest = product(source), product(known)
    if -1 in dims:
        if rest == 0:
            return call.result([None] * len(dims))
        call.require(at_most(1, rest), otherwise="cannot reshape {0}: the size of the -1 is undefined")
        dims[dims.index(-1)] = floor_div(total, rest)
    condition = equal(remainder(total, rest), 0) if -1 in asked else equal(total, rest)
    if not condition.always_holds:
        shown = show_dims(asked).replace("{", "{{").replace("}", "}}")
        call.require(condition, otherwise=f"cannot reshape {{0}} to {shown}: the element counts differ")
    return call.result(dims)


def _asked_size(call: OpCall, axis: int, size: Size | None) -> Size | None:
    """A 0 copies the source's size and a -1 takes what is left, so an expression serves only if it is neither."""
    source, copies_zero = call.dims(), not call.attrs.get("allowzero")
    if size == 0 and copies_zero:
        if axis >= len(source):
            raise call.clash("cannot reshape {0}: a 0 in the new shape has no size to copy")
        return source[axis]
    if size is None or isinstance(size, int) or source[axis : axis + 1] == (size,):
        return size
    conditions = [at_most(1 if copies_zero else 0, size)]
    if axis < len(source):
        conditions.append(equal(size, source[axis]))
    message = "a size in the new shape of {0} is too small to stand for itself"
    return size if call.assume(*conditions, otherwise=message) else None


def _flatten(call: OpCall) -> TensorType:
    dims, axis = call.dims(), call.attrs.get("axis", 1)
    if axis != len(dims):
        axis = axis_in(axis, len(dims))
    return call.result([product(dims[:axis]), product(dims[axis:])])


def _unsqueeze(call: OpCall) -> TensorType | None:
    dims, axes = list(call.dims()), call.integers("axes", 1)
    if axes is None:
        return None
    for axis in sorted([axis_in(axis, len(dims) + len(axes)) for axis in axes]):
        dims.insert(axis, 1)
    return call.result(dims)


def _squeeze(call: OpCall) -> TensorType:
    dims, axes = call.dims(), call.integers("axes", 1)
    if axes is None and all(size == 1 or differ(size, 1) for size in dims):
        return call.result([size for size in dims if size != 1])
    if not axes:  # Runtimes disagree on what an empty list means.
        return TensorType(call.dtype())
    gone = {axis_in(axis, len(dims)) for axis in axes}
    for axis in gone:
        call.require(equal(dims[axis], 1), otherwise=f"cannot squeeze axis {axis} of {{0}}: its size is not 1")
    return call.result([size for axis, size in enumerate(dims) if axis not in gone])


def keeps_dims(call: OpCall, result: Type) -> bool:
    source = call.types[0]
    if not isinstance(source, TensorType) or not isinstance(result, TensorType):
        return False
    return source.dims is not None and source.dims == result.dims


def _simplify_reshape(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    """Two reshapes in a row become one, and a shape becomes a constant that is as plain as can be."""
    source, inner = inputs[0], inputs[0].producer
    follows_another = inner is not None and inner.op.kind in _BYTE_KEEPERS
    if not isinstance(result, TensorType) or not (follows_another or op.kind == "Reshape"):
        return None
    if not _is_sure_to_run(source, result):
        return None
    if inner is not None and follows_another:
        first = inner.inputs[0]
        if isinstance(first.type, TensorType) and first.type.dims == result.dims:
            return first
        if (target := _constant_target(first, result)) is not None:
            return _RESHAPE, [first, target]
    target = _constant_target(source, result) if op.kind == "Reshape" else None
    is_as_plain = isinstance(inputs[-1], Constant) and (result.shape is None or inputs[-1].type.elements == target)
    return None if target is None or is_as_plain else (_RESHAPE, [source, target])


def _is_sure_to_run(source: Value, result: TensorType) -> bool:
    if result.shape is not None:
        return True  # A constant shape is checked as it was.
    before: Any = dims_of(source.type)
    after: Any = result.dims
    return before is not None and after is not None and None not in after and have_equal_products(before, after)


def _constant_target(source: Value, result: TensorType) -> tuple[int, ...] | None:
    """A shape of numbers, of 0s that copy a size and of at most one -1."""
    if (shape := result.shape) is not None:
        return None if 0 in shape else shape
    before = dims_of(source.type)
    after: Any = result.dims
    if before is None or 0 in after:
        return None
    target = tuple(_spelled(size, before[axis : axis + 1]) for axis, size in enumerate(after))
    others = [size for size, spelled in zip(after, target) if spelled != -1]
    if target.count(-1) > 1 or (-1 in target and not is_at_most(1, product(others))):
        return None
    return target


def _spelled(size: Dim, source_size: tuple[Dim, ...]) -> int:
    if isinstance(size, int):
        return size
    return 0 if source_size == (size,) else -1


def _reshaper(infer: TypeRule, sizing: tuple[int, ...] = (1,)) -> Operator:
    return Operator(
        infer,
        sizing=sizing,
        moves=FIRST,
        keeps_bytes=True,
        is_identity=keeps_dims,
        rewrite=_simplify_reshape,
        mask=mask_reshape,
        reach=_reach_of_reshape,
        sets_only_sizes=sizing,
    )


def permutation(op: Op, rank: int) -> tuple[int, ...]:
    return op.attrs.get("perm") or tuple(reversed(range(rank)))


def _transpose(call: OpCall) -> TensorType:
    dims = call.dims()
    perm = permutation(call.op, len(dims))
    if sorted(perm) != list(range(len(dims))):
        raise call.clash(f"cannot transpose {{0}} by {list(perm)}")
    return call.result([dims[axis] for axis in perm])


def _fold_transpose(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array:
    array: Array = arrays[0]
    return array.transpose(permutation(op, array.ndim))


def _keeps_order(call: OpCall, result: Type) -> bool:
    dims = dims_of(result)
    return dims is not None and permutation(call.op, len(dims)) == tuple(range(len(dims)))


def _merge_transposes(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    inner = inputs[0].producer
    if inner is None or inner.op.kind != "Transpose" or not isinstance(result, TensorType) or not result.dims:
        return None
    first, second = (permutation(step, len(result.dims)) for step in (inner.op, op))
    return op.with_attrs(perm=[first[axis] for axis in second]), inner.inputs[:1]


def _depth_to_space(call: OpCall) -> TensorType:
    (batch, depth, height, width), block = call.dims(), call.attrs["blocksize"]
    call.require(equal(remainder(depth, block * block), 0), otherwise=f"cannot spread {{0}} in blocks of {block}")
    return call.result([batch, floor_div(depth, block * block), height * block, width * block])


def _space_to_depth(call: OpCall) -> TensorType:
    (batch, depth, height, width), block = call.dims(), call.attrs["blocksize"]
    for size in (height, width):
        call.require(equal(remainder(size, block), 0), otherwise=f"cannot cut {{0}} into blocks of {block}")
    return call.result([batch, depth * block * block, floor_div(height, block), floor_div(width, block)])


def _mask_transpose(call: MaskCall, m: Masks) -> Masked:
    source, (result,) = call.buffer(), call.native()
    order = permutation(call.op, len(source.sizes))
    return Buffer(result, call.result_sizes(), holds={order.index(axis): n for axis, n in source.holds.items()})


def _mask_depth_to_space(call: MaskCall, m: Masks) -> Masked:
    """In the mode DCR the channels are runs as long as the result's, and each must start where the buffer's does."""
    image, depth, runs = call.buffer(), call.result_sizes()[1], call.attrs["blocksize"] ** 2
    length = m.bound(depth) * runs
    if call.attrs.get("mode", "DCR") == "DCR" and m.padded_axes(image, [1]):
        image = m.take(image, 1, length, lambda at: renumbered(at, (runs, m.bound(depth)), (runs, depth)))
    return call.native({0: m.resized(image, 1, length)})


def _mask_space_to_depth(call: MaskCall, m: Masks) -> Masked:
    image, block, sizes = call.buffer(), call.attrs["blocksize"], call.result_sizes()
    for axis in (2, 3):
        image = m.resized(image, axis, m.bound(sizes[axis]) * block)
    result = Buffer(call.native({0: image})[0], sizes)
    if call.attrs.get("mode", "DCR") != "DCR" or not m.padded_axes(image, [1]):
        return result
    return m.take(
        result, 1, sizes[1], lambda at: renumbered(at, (block**2, image.sizes[1]), (block**2, image.shape[1]))
    )


def _reach_of_reshape(call: ReachCall) -> Reaches:
    """The axes that stay whole. Those that merge or part are followed by `keeps_bytes`."""
    before, after = call.dims(), call.result_dims
    return {
        axis: [Reach(0, old)]
        for axis, size in enumerate(after)
        for old in range(len(before))
        if before[old] == size != 1
        and (have_equal_products(before[:old], after[:axis]) or have_equal_products(before[old:], after[axis:]))
    }


def _reach_of_transpose(call: ReachCall) -> Reaches:
    return {axis: same_place(call, {0: old}) for axis, old in enumerate(permutation(call.op, len(call.dims())))}


def _reach_of_blocks(call: ReachCall) -> Reaches:
    block = call.attrs["blocksize"]
    spread = Stencil(Fraction(1, block), Fraction(1 - block, block), 0)
    stencil = spread if call.op.kind == "DepthToSpace" else Stencil(block, 0, block - 1)
    return same_axes(call, [0]) | {axis: [Reach(0, axis, stencil)] for axis in (2, 3)}


OPERATORS = {
    "Reshape": _reshaper(_reshape),
    "Flatten": _reshaper(_flatten, sizing=()),
    "Squeeze": _reshaper(_squeeze),
    "Unsqueeze": _reshaper(_unsqueeze),
    "com.microsoft.ExpandDims": Operator(_unsqueeze, sizing=(1,), mask=mask_reshape, reach=_reach_of_reshape),
    "Transpose": Operator(
        _transpose,
        fold=_fold_transpose,
        moves=FIRST,
        is_identity=_keeps_order,
        rewrite=_merge_transposes,
        mask=_mask_transpose,
        reach=_reach_of_transpose,
    ),
    "DepthToSpace": Operator(_depth_to_space, mask=_mask_depth_to_space, reach=_reach_of_blocks),
    "SpaceToDepth": Operator(_space_to_depth, mask=_mask_space_to_depth, reach=_reach_of_blocks),
}
