"""Type rules for products, convolutions, pools, normalisations and reductions."""

from onnx import TensorProto

from graphgear.core.op import Op
from graphgear.core.types import Dim, TensorType, show_dims
from graphgear.operators.rules import Clash, Doubt, Inputs, axis_in, broadcast, differ, integers, rule

POOLS = ("AveragePool", "LpPool", "MaxPool")


@rule("MatMul", "MatMulInteger")
def _matmul(op: Op, inputs: Inputs) -> TensorType:
    left, right = inputs[0].dims, inputs[1].dims
    if not left or not right or differ(left[-1], right[-2:][0]):
        raise Clash(f"cannot multiply the matrices {show_dims(left)} and {show_dims(right)}")
    dims = broadcast(left[:-2], right[:-2]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())
    return TensorType(inputs[0].dtype if op.kind == "MatMul" else TensorProto.INT32, dims)


@rule("Gemm")
def _gemm(op: Op, inputs: Inputs) -> TensorType | None:
    left, right = (t.dims[::-1] if op.attrs.get(flag) else t.dims for t, flag in zip(inputs, ("transA", "transB")))
    if len(left) != 2 or len(right) != 2:
        raise Doubt
    if differ(left[1], right[0]):
        raise Clash(f"cannot multiply the matrices {show_dims(left)} and {show_dims(right)}")
    dims = (left[0], right[1])
    if len(inputs) > 2 and inputs[2] is not None:
        broadcast(dims, inputs[2].dims)
    return TensorType(inputs[0].dtype, dims)


@rule("com.microsoft.MatMulNBits")
def _packed_matmul(op: Op, inputs: Inputs) -> TensorType:
    return TensorType(inputs[0].dtype, (*inputs[0].dims[:-1], op.attrs["N"]))


@rule("com.microsoft.GroupQueryAttention")
def _group_query_attention(op: Op, inputs: Inputs) -> list[TensorType]:
    query, heads, kv_heads = inputs[0], op.attrs["num_heads"], op.attrs["kv_num_heads"]
    batch, length, width = query.dims
    head_size = width and width // (heads if inputs[1] is not None else heads + 2 * kv_heads)
    past = inputs[3] if len(inputs) > 3 and inputs[3] is not None else query
    # The cache's new length is an input's value, and depends on whether the runtime shares its buffer.
    cache = TensorType(past.dtype, (batch, kv_heads, None, head_size if past.dtype == query.dtype else None))
    result = TensorType(query.dtype, (batch, length, head_size and head_size * heads))
    return [result, cache, cache, TensorType(query.dtype)][: op.results]


@rule("DynamicQuantizeLinear")
def _dynamic_quantise(op: Op, inputs: Inputs) -> list[TensorType]:
    byte = TensorProto.UINT8
    return [TensorType(byte, inputs[0].dims), TensorType(TensorProto.FLOAT, ()), TensorType(byte, ())]


@rule("DequantizeLinear")
def _dequantise(op: Op, inputs: Inputs) -> TensorType | None:
    return None if inputs[1].dims else TensorType(op.attrs.get("output_dtype") or inputs[1].dtype, inputs[0].dims)


@rule("Conv")
def _conv(op: Op, inputs: Inputs) -> TensorType:
    image, weight = inputs[0].dims, inputs[1].dims
    if len(image) != len(weight) or differ(image[1], weight[1] and weight[1] * op.attrs.get("group", 1)):
        raise Clash(f"cannot convolve {show_dims(image)} with the weights {show_dims(weight)}")
    sizes = window_counts(op, image[2:], op.attrs.get("kernel_shape") or weight[2:])
    return TensorType(inputs[0].dtype, (image[0], weight[0], *sizes))


@rule("ConvTranspose")
def _conv_transpose(op: Op, inputs: Inputs) -> TensorType | None:
    image, weight, attrs = inputs[0].shape, inputs[1].shape, op.attrs
    if not image or not weight or "output_shape" in attrs or attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    rank = len(image) - 2
    pads, extra = attrs.get("pads") or (0,) * 2 * rank, attrs.get("output_padding") or (0,) * rank
    strides, dilations = attrs.get("strides") or (1,) * rank, attrs.get("dilations") or (1,) * rank
    sizes = [
        strides[a] * (image[2 + a] - 1) + extra[a] + (weight[2 + a] - 1) * dilations[a] + 1 - pads[a] - pads[a + rank]
        for a in range(rank)
    ]
    if len(image) != len(weight) or image[1] != weight[0] or min(*sizes, *image[2:]) <= 0:
        raise Doubt
    return TensorType(inputs[0].dtype, (image[0], weight[1] * attrs.get("group", 1), *sizes))


@rule("GRU", "LSTM", "RNN")
def _recurrent(op: Op, inputs: Inputs) -> list[TensorType] | None:
    steps, batch, width = inputs[0].dims
    directions, _, hidden = inputs[2].dims
    state = (directions, batch, hidden)
    wanted = {1: (directions, inputs[2].dims[1], width), 4: (batch,), 5: state, 6: state}
    given = [(type_.dims, wanted[slot]) for slot, type_ in enumerate(inputs) if slot in wanted and type_ is not None]
    if op.attrs.get("layout") or not (steps and batch) or any(dims != right for dims, right in given):
        return None
    return [TensorType(inputs[0].dtype, dims) for dims in ((steps, *state), state, state)][: op.results]


@rule(*POOLS)
def _pool(op: Op, inputs: Inputs) -> list[TensorType]:
    image, kernel = inputs[0].dims, op.attrs["kernel_shape"]
    if len(image) != len(kernel) + 2:
        raise Clash(f"cannot pool {show_dims(image)} with a window of {list(kernel)}")
    dims = (*image[:2], *window_counts(op, image[2:], kernel))
    return [TensorType(inputs[0].dtype, dims), TensorType(TensorProto.INT64, dims)][: op.results]


def window_counts(op: Op, sizes: tuple[int | None, ...], kernel: tuple[int | None, ...]) -> list[Dim]:
    attrs, rank = op.attrs, len(sizes)
    pads = attrs.get("pads") or (0,) * 2 * rank
    strides, dilations = attrs.get("strides") or (1,) * rank, attrs.get("dilations") or (1,) * rank
    automatic = attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "")
    counts: list[Dim] = []
    for axis, (size, width) in enumerate(zip(sizes, kernel)):
        if size is None or width is None:
            counts.append(None)
            continue
        room = size + pads[axis] + pads[axis + rank] - (width - 1) * dilations[axis] - 1
        if automatic and (attrs.get("ceil_mode") or max(dilations) > 1):
            raise Doubt
        if automatic and attrs["auto_pad"] != "VALID":
            room = size - 1
        if room < 0:
            raise Doubt
        count = (-(-room // strides[axis]) if attrs.get("ceil_mode") else room // strides[axis]) + 1
        if attrs.get("ceil_mode") and (count - 1) * strides[axis] >= size + pads[axis]:
            raise Doubt  # The last window would start in the padding, and `without_ceil_mode` could not help.
        counts.append(count)
    return counts


def without_ceil_mode(op: Op, sizes: tuple[int, ...]) -> Op | None:
    """The same pool with explicit padding, where `ceil_mode` would start a window in the padding.

    Runtimes drop that window, and onnx's inference counts it. With explicit padding both agree.
    """
    attrs, rank = op.attrs, len(sizes)
    if not attrs.get("ceil_mode") or attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    pads = list(attrs.get("pads") or (0,) * 2 * rank)
    strides, dilations = attrs.get("strides") or (1,) * rank, attrs.get("dilations") or (1,) * rank
    drops, grows = False, False
    for axis, (size, width) in enumerate(zip(sizes, attrs["kernel_shape"])):
        room = size + pads[axis] + pads[axis + rank] - (width - 1) * dilations[axis] - 1
        extra = -room % strides[axis]
        if room + extra >= size + pads[axis]:
            drops = True
        elif extra:
            grows = True
            pads[axis + rank] += extra
        if room < 0 or pads[axis + rank] >= width:
            return None
    if not drops or (grows and attrs.get("count_include_pad")):
        return None
    return op.with_attrs(ceil_mode=None, pads=pads)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(op: Op, inputs: Inputs) -> TensorType:
    dims = inputs[0].dims
    if len(dims) < 3:
        raise Doubt
    return TensorType(inputs[0].dtype, dims[:2] + (1,) * (len(dims) - 2))


@rule("BatchNormalization", "InstanceNormalization")
def _channel_normalisation(op: Op, inputs: Inputs) -> TensorType | None:
    image, scale = inputs[0].dims, inputs[1].dims
    if len(image) > 1 and len(scale) == 1 and differ(image[1], scale[0]):
        raise Clash(f"cannot normalise {show_dims(image)} with {scale[0]} channels")
    return TensorType(inputs[0].dtype, image) if op.results == 1 else None


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_normalisation(op: Op, inputs: Inputs) -> TensorType | None:
    dims, scale = inputs[0].dims, inputs[1].dims
    if len(scale) > len(dims) or any(
        theirs != 1 and differ(ours, theirs) for ours, theirs in zip(dims[::-1], scale[::-1])
    ):
        raise Doubt
    return TensorType(inputs[0 if op.kind == "LayerNormalization" else 1].dtype, dims) if op.results == 1 else None


@rule("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare")
def _reduce(op: Op, inputs: Inputs) -> TensorType:
    dims, axes = inputs[0].dims, integers(op, inputs, "axes", 1)
    if not axes and op.attrs.get("noop_with_empty_axes"):
        return TensorType(inputs[0].dtype, dims)
    if 0 in dims:
        raise Doubt
    reduced = {axis_in(axis, len(dims)) for axis in axes} if axes else range(len(dims))
    if op.attrs.get("keepdims", 1):
        return TensorType(inputs[0].dtype, tuple([1 if axis in reduced else n for axis, n in enumerate(dims)]))
    return TensorType(inputs[0].dtype, tuple([n for axis, n in enumerate(dims) if axis not in reduced]))
