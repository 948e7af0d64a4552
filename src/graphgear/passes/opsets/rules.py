"""The steps between versions that onnx's converter lacks, or gets wrong for some nodes.

A rule gets a builder for the opset on the far side of its step, and returns what stands for the node's results.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Value, constant
from graphgear.core.op import Op
from graphgear.core.types import Array, Dims, TensorType, dims_of, numpy_dtype
from graphgear.ir.builder import Builder
from graphgear.passes.opsets.schemas import Inexpressible
from graphgear.sizes.expressions import LARGEST_INT64

Rule: TypeAlias = Callable[[Builder, Op, list[Value]], Sequence[Value]]

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_REDUCTIONS = [f"Reduce{how}" for how in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"]]


# Upwards.


def _softmax_on_one_axis(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    """The old ones treat all axes from `axis` on as one."""
    (x,), axis = inputs, op.attrs.get("axis", 1)
    dims, on_last = dims_of(x.type), op.with_attrs(axis=-1)
    if axis == -1 or (dims is not None and axis == len(dims) - 1):
        return b.apply(on_last, inputs)
    if dims is not None and set(dims[axis:][1:]) == {1}:
        return b.apply(op.with_attrs(axis=axis), inputs)
    return [b.Reshape(*b.apply(on_last, [b.Flatten(x, axis=axis)]), b.Shape(x))]


def _resize_with_modes(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    """The old one rounds down on an axis that grows, and up on one that shrinks."""
    x, scales = inputs
    op, no_region = op.with_attrs(coordinate_transformation_mode="asymmetric"), constant([], np.float32)
    if op.attrs.get("mode", "nearest") != "nearest":
        return b.apply(op, [x, no_region, scales])
    if isinstance(scales, Constant):
        parts = {"floor": np.maximum(scales.numpy(), 1), "ceil": np.minimum(scales.numpy(), 1)}
        steps: dict[str, Value] = {mode: constant(part) for mode, part in parts.items() if (part != 1).any()}
    else:
        steps = {"floor": b.Max(scales, 1.0), "ceil": b.Min(scales, 1.0)}
    for mode, part in steps.items():
        (x,) = b.apply(op.with_attrs(nearest_mode=mode), [x, no_region, part])
    return [x]


def _clip_with_inputs(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    limits = [_number_like(inputs[0], op.attrs.get(name)) for name in ("min", "max")]
    return b.apply(Op("Clip"), [*inputs, *limits])


def _pad_with_inputs(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    operands = [constant(op.attrs["pads"], np.int64), _number_like(inputs[0], op.attrs.get("value"))]
    return b.apply(op.with_attrs(pads=None, value=None), [*inputs, *operands])


def _scan_without_batches(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    raise Inexpressible("it scans a batch of sequences, and later ones scan one")


# Downwards.


def _softmax_on_last_axis(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    (x,), axis = inputs, op.attrs.get("axis", -1)
    if axis == -1 or axis == len(_dims(x)) - 1:
        return b.apply(op.with_attrs(axis=axis), inputs)
    swap = list(range(len(_dims(x))))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return [b.Transpose(*b.apply(op.with_attrs(axis=-1), [b.Transpose(x, perm=swap)]), perm=swap)]


def _list_as_attribute(name: str) -> Rule:
    def rule(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
        numbers = _array(inputs[1], name).ravel().tolist() if inputs[1:] else []
        if not numbers and op.attrs.get("noop_with_empty_axes"):
            if op.kind not in ("ReduceSum", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"):
                raise Inexpressible("it reduces no axis")
            return inputs[:1]
        return b.apply(op.with_attrs(noop_with_empty_axes=None, **{name: numbers or None}), inputs[:1])

    return rule


def _split_by_sizes(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    """Only the new one lets the last part be shorter without being told."""
    parts, axis, plain = op.attrs.get("num_outputs"), op.attrs.get("axis", 0), op.with_attrs(num_outputs=None)
    if parts is None:
        return b.apply(op, inputs)
    dims = dims_of(inputs[0].type)
    if dims is not None and isinstance(size := dims[axis], int):
        each = -(-size // parts)
        return b.apply(plain, [inputs[0], constant([*[each] * (parts - 1), size - each * (parts - 1)], np.int64)])
    whole = b.Gather(b.Shape(inputs[0]), [axis])
    one = b.Div(b.Add(whole, parts - 1), parts)
    return b.apply(plain, [inputs[0], b.Concat(*[one] * (parts - 1), b.Sub(whole, b.Mul(one, parts - 1)), axis=0)])


def _whole_shape(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    start, end = op.attrs.get("start", 0), op.attrs.get("end", LARGEST_INT64)
    shape = b.Shape(*inputs)
    return [shape if (start, end) == (0, LARGEST_INT64) else b.Slice(shape, [start], [end])]


def _reshape_copying_zeros(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    x, target = inputs
    is_never_empty = all(isinstance(size, int) and size for size in dims_of(x.type) or [None])
    has_no_zero = isinstance(target, Constant) and target.numpy().all()
    if op.attrs.get("allowzero") and not is_never_empty and not has_no_zero:
        raise Inexpressible("its target may hold a 0, which there would mean a copy of the input's size")
    return b.apply(op.with_attrs(allowzero=None), inputs)


def _dropout_for_inference(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    if inputs[2:] and _array(inputs[2], "training_mode").any():
        raise Inexpressible("it is in training mode")
    return [inputs[0], *(b.ConstantOfShape(b.Shape(inputs[0]), value=np.array([True])) for _ in range(op.results - 1))]


def _resize_with_all_inputs(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    return b.apply(op, [constant([], np.float32) if value is ABSENT else value for value in inputs])


def _quantising_per_tensor(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    if _dims(inputs[1]) not in ((), (1,)):
        raise Inexpressible("it has a scale for each channel")
    return b.apply(op.with_attrs(axis=None), inputs)


def _grid_sample_of_images(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    if len(_dims(inputs[0])) != 4:
        raise Inexpressible("it samples something other than images")
    mode = op.attrs.get("mode", "linear")
    return b.apply(op.with_attrs(mode=mode if mode == "nearest" else f"bi{mode}"), inputs)


def _roi_align_without_shift(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    if op.attrs.get("coordinate_transformation_mode") != "output_half_pixel":
        raise Inexpressible("it shifts its regions by half a pixel")
    return b.apply(op.with_attrs(coordinate_transformation_mode=None), inputs)


def _pool_without_dilations(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    if set(op.attrs.get("dilations", ())) - {1}:
        raise Inexpressible("its window is dilated")
    return b.apply(op.with_attrs(dilations=None, **({} if op.attrs.get("ceil_mode") else {"ceil_mode": None})), inputs)


def _unless(attribute: str, *new_values: str) -> Rule:
    def rule(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if op.attrs.get(attribute) in new_values:
            raise Inexpressible(f'its {attribute} cannot be "{op.attrs[attribute]}" there')
        return b.apply(op, inputs)

    return rule


# Operators that an old opset lacks. ONNX's definitions of the normalisations lose precision or compute their axes.


def _normalisation(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    x, scale, *bias = inputs
    axis, stash = op.attrs.get("axis", -1), op.attrs.get("stash_type", TensorProto.FLOAT)
    axes = list(range(axis, 0 if axis < 0 else len(_dims(x))))
    centred, mean = _cast(b, x, stash), ABSENT
    if op.kind == "LayerNormalization":
        mean = b.ReduceMean(centred, axes)
        centred = b.Sub(centred, mean)
    variance = b.ReduceMean(b.Mul(centred, centred), axes)
    deviation = b.Sqrt(b.Add(variance, constant(op.attrs.get("epsilon", 1e-5), numpy_dtype(stash))))
    y = b.Mul(_cast(b, b.Div(centred, deviation), _dtype(scale)), scale)
    return [b.Add(y, *bias) if bias else y, mean, b.Reciprocal(deviation) if op.results > 2 else ABSENT]


def _triangle(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    x, shape = inputs[0], b.Shape(inputs[0])
    rows, columns = (b.Range(0, b.Gather(shape, axis), 1) for axis in (-2, -1))
    diagonal = b.Sub(columns, b.Reshape(rows, [-1, 1]))
    is_dropped = b.op("Less" if op.attrs.get("upper", 1) else "Greater", diagonal, inputs[1] if inputs[1:] else 0)
    is_mask = _dtype(x) == TensorProto.BOOL  # onnxruntime has no Where for those.
    return [b.And(b.Not(is_dropped), x) if is_mask else b.Where(is_dropped, _number_like(x, 0), x)]


def _cache_update(b: Builder, op: Op, inputs: list[Value]) -> Sequence[Value]:
    cache, update, *starts = inputs
    rank, shape = len(_dims(cache)), b.Shape(update)
    axis = op.attrs.get("axis", -2) % rank
    places = b.Unsqueeze(b.Range(0, b.Gather(shape, axis), 1), [other for other in range(rank) if other != axis])
    if starts:
        places = b.Add(places, b.Unsqueeze(*starts, list(range(1, rank))))
    if op.attrs.get("mode") == "circular":
        places = b.Mod(places, b.Gather(b.Shape(cache), axis))
    return [b.ScatterElements(cache, b.Expand(places, shape), update, axis=axis)]


def _cast(b: Builder, x: Value, dtype: int) -> Any:
    return x if _dtype(x) == dtype else b.Cast(x, to=dtype)


def _number_like(x: Value, number: float | None) -> Value:
    with np.errstate(over="ignore"):
        return ABSENT if number is None else constant(number, numpy_dtype(_dtype(x)))


def _dtype(value: Value) -> int:
    if not isinstance(value.type, TensorType) or not value.type.dtype:
        raise Inexpressible(f'the element type of "{value.name}" is not known')
    return value.type.dtype


def _dims(value: Value) -> Dims:
    if (dims := dims_of(value.type)) is None:
        raise Inexpressible(f'the rank of "{value.name}" is not known')
    return dims


def _array(value: Value, role: str) -> Array:
    if not isinstance(value, Constant):
        raise Inexpressible(f'its input "{role}" must be a constant there')
    return value.numpy()


# Each is listed under the version that brought the change.

UPWARDS: dict[tuple[str, int], Rule] = {
    ("Scan", 9): _scan_without_batches,
    ("Clip", 11): _clip_with_inputs,
    ("Pad", 11): _pad_with_inputs,
    ("Resize", 11): _resize_with_modes,
    ("Resize", 13): _unless("coordinate_transformation_mode", "tf_half_pixel_for_nn"),
    **{(kind, 13): _softmax_on_one_axis for kind in _SOFTMAXES},
}
DOWNWARDS: dict[tuple[str, int], Rule] = {
    ("Dropout", 12): _dropout_for_inference,
    ("Resize", 13): _resize_with_all_inputs,
    ("Split", 13): _list_as_attribute("split"),
    **{(kind, 13): _softmax_on_last_axis for kind in _SOFTMAXES},
    **{(kind, 13): _quantising_per_tensor for kind in ("QuantizeLinear", "DequantizeLinear")},
    **{(kind, 13): _list_as_attribute("axes") for kind in ("ReduceSum", "Squeeze", "Unsqueeze")},
    ("Reshape", 14): _reshape_copying_zeros,
    ("Shape", 15): _whole_shape,
    ("RoiAlign", 16): _roi_align_without_shift,
    ("LpPool", 18): _pool_without_dilations,
    ("Split", 18): _split_by_sizes,
    **{(kind, 18): _list_as_attribute("axes") for kind in _REDUCTIONS},
    **{(kind, 18): _unless("reduction", "max", "min") for kind in ("ScatterElements", "ScatterND")},
    ("AveragePool", 19): _pool_without_dilations,
    ("Pad", 19): _unless("mode", "wrap"),
    ("Resize", 19): _unless("coordinate_transformation_mode", "half_pixel_symmetric"),
    ("GridSample", 20): _grid_sample_of_images,
}
SPELLED_OUT: dict[str, Rule] = {
    "LayerNormalization": _normalisation,
    "RMSNormalization": _normalisation,
    "TensorScatter": _cache_update,
    "Trilu": _triangle,
}
SPELLING_OPSET = 18
"""The opset in which those are written."""
