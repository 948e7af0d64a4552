"""Type rules for operators that measure, reshape, pick or join. They carry known elements along."""

from onnx import TensorProto

from graphgear.core.op import Op
from graphgear.core.types import MAX_TRACKED_ELEMENTS, Dim, TensorType, show_dims
from graphgear.operators.rules import (
    Clash,
    Doubt,
    Inputs,
    axis_in,
    broadcast,
    differ,
    elements_of,
    integers,
    product,
    rule,
    tracked,
)

_END_MARKS = (2**31 - 1, 2**63 - 1)


@rule("Identity")
def _identity(op: Op, inputs: Inputs) -> TensorType:
    same: TensorType = inputs[0]
    return same


@rule("Shape")
def _shape(op: Op, inputs: Inputs) -> TensorType:
    if inputs[0].dims is None:
        return TensorType(TensorProto.INT64, (None,))
    sizes = inputs[0].dims[op.attrs.get("start") : op.attrs.get("end")]
    return tracked(TensorProto.INT64, (len(sizes),), sizes)


@rule("Size")
def _size(op: Op, inputs: Inputs) -> TensorType:
    return tracked(TensorProto.INT64, (), None if inputs[0].dims is None else [product(inputs[0].dims)])


@rule("Reshape")
def _reshape(op: Op, inputs: Inputs) -> TensorType | None:
    source, asked = inputs[0], elements_of(inputs[1])
    if asked is None:
        return None
    dims: list[Dim] = list(asked)
    if 0 in asked and not op.attrs.get("allowzero"):
        if 0 in asked[len(source.dims) :]:
            raise Clash(f"cannot reshape {show_dims(source.dims)} to {show_dims(asked)}: a 0 has no size to copy")
        dims = [source.dims[axis] if size == 0 else size for axis, size in enumerate(asked)]
    if asked.count(-1) > 1 or any(size is not None and size < -1 for size in asked):
        raise Clash(f"{show_dims(asked)} is not a shape")
    total = product(source.dims)
    if -1 in dims:
        rest = product(size for size in dims if size != -1)
        if rest == 0:
            return TensorType(source.dtype, (None,) * len(dims))
        dims[dims.index(-1)] = None if total is None or rest is None else total // rest
    if differ(total, product(dims)):
        raise Clash(f"cannot reshape {show_dims(source.dims)} to {show_dims(asked)}: the element counts differ")
    return tracked(source.dtype, tuple(dims), source.elements)


@rule("Flatten")
def _flatten(op: Op, inputs: Inputs) -> TensorType:
    dims, axis = inputs[0].dims, op.attrs.get("axis", 1)
    if axis != len(dims):
        axis = axis_in(axis, len(dims))
    return TensorType(inputs[0].dtype, (product(dims[:axis]), product(dims[axis:])))


@rule("Unsqueeze")
def _unsqueeze(op: Op, inputs: Inputs) -> TensorType | None:
    source, axes = inputs[0], integers(op, inputs, "axes", 1)
    if axes is None:
        return None
    dims = list(source.dims)
    for axis in sorted([axis_in(axis, len(dims) + len(axes)) for axis in axes]):
        dims.insert(axis, 1)
    return tracked(source.dtype, tuple(dims), source.elements)


@rule("Squeeze")
def _squeeze(op: Op, inputs: Inputs) -> TensorType:
    source, axes = inputs[0], integers(op, inputs, "axes", 1)
    if axes == () or (axes is None and None in source.dims):  # Runtimes disagree on what no axes mean.
        return TensorType(source.dtype)
    gone = {axis_in(a, len(source.dims)) for a in axes} if axes else {a for a, n in enumerate(source.dims) if n == 1}
    for axis in gone:
        if differ(source.dims[axis], 1):
            raise Clash(f"cannot squeeze axis {axis} of {show_dims(source.dims)}: its size is not 1")
    return tracked(source.dtype, tuple(n for a, n in enumerate(source.dims) if a not in gone), source.elements)


@rule("Transpose")
def _transpose(op: Op, inputs: Inputs) -> TensorType:
    dims, perm = inputs[0].dims, permutation(op, len(inputs[0].dims))
    if sorted(perm) != list(range(len(dims))):
        raise Clash(f"cannot transpose {show_dims(dims)} by {list(perm)}")
    return TensorType(inputs[0].dtype, tuple([dims[axis] for axis in perm]))


def permutation(op: Op, rank: int) -> tuple[int, ...]:
    return op.attrs.get("perm") or tuple(reversed(range(rank)))


@rule("Concat")
def _concat(op: Op, inputs: Inputs) -> TensorType:
    dims = list(inputs[0].dims)
    axis = axis_in(op.attrs["axis"], len(dims))
    for other in inputs[1:]:
        if len(other.dims) != len(dims) or any(
            differ(*pair) for a, pair in enumerate(zip(dims, other.dims)) if a != axis
        ):
            if any(None in type_.dims or 0 in type_.dims for type_ in inputs):
                return TensorType(inputs[0].dtype)  # onnxruntime lets an empty input have any shape.
            raise Clash(f"cannot concatenate {show_dims(inputs[0].dims)} and {show_dims(other.dims)} on axis {axis}")
        dims = [size if size is not None else theirs for size, theirs in zip(dims, other.dims)]
    sizes = [type_.dims[axis] for type_ in inputs]
    dims[axis] = None if None in sizes else sum(sizes)
    parts = [elements_of(type_) for type_ in inputs] if len(dims) == 1 else [None]
    elements = None if None in parts else [element for part in parts for element in part or ()]
    return tracked(inputs[0].dtype, tuple(dims), elements)


@rule("Gather")
def _gather(op: Op, inputs: Inputs) -> TensorType:
    source, indices = inputs
    axis = axis_in(op.attrs.get("axis", 0), len(source.dims))
    for index in indices.elements or ():
        check_index(index, source, axis)
    dims = source.dims[:axis] + indices.dims + source.dims[axis + 1 :]
    if source.elements is None or indices.elements is None:
        return TensorType(source.dtype, dims)
    return tracked(source.dtype, dims, [None if at is None else source.elements[at] for at in indices.elements])


def check_index(index: int | None, source: TensorType, axis: int) -> None:
    size = source.dims[axis] if source.dims else None
    if index is not None and isinstance(size, int) and not -size <= index < size:
        raise Clash(f"the index {index} is outside axis {axis} of {show_dims(source.dims or ())}")


@rule("Slice")
def _slice(op: Op, inputs: Inputs) -> TensorType:
    source, dims = inputs[0], list(inputs[0].dims)
    picks = slice_ranges(op, inputs)
    for axis, pick in picks.items():
        dims[axis] = None if pick is None else len(pick)
    if source.elements is None or (pick := picks.get(0)) is None:
        return TensorType(source.dtype, tuple(dims))
    return tracked(source.dtype, tuple(dims), [source.elements[at] for at in pick])


def slice_ranges(op: Op, inputs: Inputs) -> dict[int, range | None]:
    """For each axis that a Slice names, the indices that it takes, if they are known."""
    dims = inputs[0].dims
    starts, ends = (op.attrs["starts"], op.attrs["ends"]) if len(inputs) == 1 else map(elements_of, inputs[1:3])
    if starts is None or ends is None:
        return dict.fromkeys(range(len(dims)))
    axes = integers(op, inputs, "axes", 3) or range(len(starts))
    steps = integers(op, inputs, "steps", 4) or (1,) * len(starts)
    if 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        raise Clash("a step is 0, or the starts, ends, axes and steps differ in length")
    picks: dict[int, range | None] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps):
        axis = axis_in(axis, len(dims))
        size = dims[axis]
        # Going backwards to the largest integer gives nothing in ONNX, and everything in onnxruntime.
        if size is None or start is None or end is None or (step < 0 and end in _END_MARKS):
            picks[axis] = None
            continue
        start, end, last = start + size * (start < 0), end + size * (end < 0), size - (step < 0)
        picks[axis] = range(min(max(start, 0), last), min(max(end, -(step < 0)), last), step)
    return picks


@rule("Expand")
def _expand(op: Op, inputs: Inputs) -> TensorType | None:
    source, asked = inputs[0], elements_of(inputs[1])
    if asked is None or any(size is not None and size < 0 for size in asked):
        return None
    dims = broadcast(source.dims, asked)
    count = product(dims)
    if source.elements is None or count is None or count > MAX_TRACKED_ELEMENTS:
        return TensorType(source.dtype, dims)
    return tracked(source.dtype, dims, source.elements * (count if len(source.elements) == 1 else 1))


@rule("ConstantOfShape")
def _constant_of_shape(op: Op, inputs: Inputs) -> TensorType | None:
    asked, value = elements_of(inputs[0]), op.attrs.get("value")
    if asked is None:
        return None
    if any(size is not None and size < 0 for size in asked):
        raise Clash(f"{show_dims(asked)} is not a shape")
    return TensorType(value.dtype if value else TensorProto.FLOAT, asked)


@rule("Range")
def _range(op: Op, inputs: Inputs) -> TensorType | None:
    bounds = [type_.elements[0] if type_.elements else None for type_ in inputs]
    if None in bounds or not bounds[2]:
        return None
    numbers = range(*bounds)  # type: ignore[arg-type]
    return tracked(inputs[0].dtype, (len(numbers),), numbers if len(numbers) <= MAX_TRACKED_ELEMENTS else None)


@rule("Pad")
def _pad(op: Op, inputs: Inputs) -> TensorType | None:
    dims, pads = list(inputs[0].dims), integers(op, inputs, "pads", 1)
    axes = integers(op, inputs, "axes", 3) or range(len(dims))
    if pads is None or len(pads) != 2 * len(axes):
        return None
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        size = dims[axis_in(axis, len(dims))]
        if size is not None:
            if size + before + after < 0 or (op.attrs.get("mode") == "reflect" and max(before, after) >= max(size, 1)):
                raise Doubt
            dims[axis] = size + before + after
    return TensorType(inputs[0].dtype, tuple(dims))
