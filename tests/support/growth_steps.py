"""The steps of generated models for masks. Each takes a `Growing` model and a float tensor, and gives another."""

import numpy as np
from onnx import TensorProto

from support.growing_model import FLOAT, INT64, Growing

BOOL = TensorProto.BOOL
END = 2**63 - 1
STEPS = []


def step(function):
    STEPS.append(function)
    return function


def generate_model(random, steps=STEPS):
    """A model, and its inputs' shapes by the dimensions batch, h and w."""
    first = random.choice([["batch", 2, "h", "w"], ["batch", 2, "w"], ["batch", "h", 4], ["h", "w"], [1, "h", "w", 3]])
    second = random.choice([["h", "w"], ["w"], ["batch", 2, "h"], [2, "w"]])
    g = Growing(random, random.choice([10, 11, 12, 13, 17, 18, 19, 21, 22, 24]), {"y": second, "x": first})
    for _ in range(random.randint(1, 5)):
        while not g.grow(random.choice(steps)):
            pass
    return g.model(), g.inputs


def _floats(g, x):
    return g.Cast(x, to=FLOAT)


def _scalar(g, vector):
    return g.Gather(vector, 0)


def _positions(g, x, axis):
    return g.Range(0, _scalar(g, g.size(x, axis)), 1)


def _never_empty(g, x):
    """On an empty operand, some of onnxruntime's kernels end the process or give garbage."""
    return g.Pad(x, [0] * x.rank + [int(size is None) for size in x.shape], 0.5)


def _window(g, x, *, is_conv=False):
    g.need(x.rank > 2)
    kernel = [g.pick(1, 2, 3, 4) for _ in x.shape[2:]]
    attrs = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 2, 2, 3, 5) for _ in kernel]}
    if g.pick(0, 0, 1):
        # Where SAME leaves elements over, onnxruntime's pools for floats fail, and its other kernels do not.
        may_skip = is_conv or all(stride <= width for stride, width in zip(attrs["strides"], kernel))
        return attrs | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID") if may_skip else "VALID"}
    dilations = {"dilations": [g.pick(1, 2) for _ in kernel]} if g.pick(0, 1) else {}
    return attrs | dilations | {"pads": [g.random.randrange(width) for width in kernel * 2]}


@step
def function(g, x):
    return g.op(g.pick("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Cos", "Softplus", "Erf", "Elu", "HardSigmoid"), x)


@step
def unbounded_function(g, x):
    """Finite on the real elements, and not on zeros or on some other padding."""
    positive = g.Add(g.Abs(x), 0.5)
    return g.pick(
        lambda: g.op(g.pick("Log", "Sqrt", "Reciprocal"), positive),
        lambda: g.Div(x, positive),
        lambda: g.Exp(g.Tanh(x)),
        lambda: g.Pow(positive, g.pick(2.0, -1.0, 0.5)),
    )()


@step
def broadcast(g, x):
    other = g.pick(*g.tensors, 1.5, -2.0)
    if g.pick(0, 0, 0, 1):
        return g.Where(g.Less(x, 0.25), other, x)
    return g.op(g.pick("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean"), *g.pick((x, other), (other, x)))


@step
def convolution(g, x):
    attrs = _window(g, x, is_conv=True)
    g.need(channels := x.shape[1])
    kind, group = g.pick("Conv", "Conv", "ConvTranspose"), g.pick(1, channels)
    if kind == "Conv":
        return g.Conv(
            x, g.noise(2 * group, channels // group, *attrs["kernel_shape"]), g.noise(2 * group), group=group, **attrs
        )
    extras = [g.random.randrange(stride) for stride in attrs["strides"]]
    return g.ConvTranspose(x, g.noise(channels, 2, *attrs["kernel_shape"]), group=group, output_padding=extras, **attrs)


@step
def pool(g, x):
    kind, attrs = g.pick("MaxPool", "AveragePool", "AveragePool", "LpPool"), _window(g, x)
    if g.pick(0, 1):
        attrs["ceil_mode"] = 1
    if kind == "AveragePool":
        attrs["count_include_pad"] = g.pick(0, 1)
    if kind == "MaxPool" and g.pick(0, 0, 1):
        return _floats(g, g.MaxPool(x, results=2, storage_order=g.pick(0, 1), **attrs)[1])
    return g.op(kind, x, **attrs)


@step
def global_pool(g, x):
    return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x)


@step
def reduction(g, x):
    kind = "Reduce" + g.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    axes = sorted({g.axis(x) - x.rank for _ in range(g.pick(1, 1, 2))})
    dtype = g.pick(FLOAT, FLOAT, TensorProto.DOUBLE, TensorProto.INT32, INT64)
    g.need(dtype in (FLOAT, TensorProto.DOUBLE) or kind[6:] in ("Sum", "Mean", "Max", "Min"))
    source = g.Tanh(x) if kind == "ReduceProd" else g.Mul(x, 3.0)
    return _floats(g, g.listing(kind, g.Cast(source, to=dtype), "axes", axes, keepdims=g.pick(0, 1)))


@step
def ranking(g, x):
    axis = g.axis(x)
    if g.pick(0, 1):
        ties = {"select_last_index": 1} if g.pick(0, 1) else {}
        return _floats(g, g.op(g.pick("ArgMax", "ArgMin"), g.Floor(g.Add(x, 0.123)), axis=axis, **ties))
    count = g.pick([1], [2], None) or g.some_size()
    return _floats(g, g.pick(*g.TopK(g.Floor(g.Add(x, 0.123)), count, axis=axis, largest=g.pick(0, 1), results=2)))


@step
def softmax(g, x):
    return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.axis(x))


@step
def cumulative(g, x):
    return g.CumSum(x, g.axis(x), reverse=g.pick(0, 1), exclusive=g.pick(0, 1))


@step
def normalisation(g, x):
    axis = g.axis(x)

    def by(axis, base, is_lengthened=False):
        places = _positions(g, _never_empty(g, x) if is_lengthened else x, axis)
        return g.Add(g.Mul(_floats(g, places), 0.125), base)

    return g.pick(
        lambda: g.LayerNormalization(x, by(-1, 1.0), by(-1, 0.0), axis=axis, epsilon=0.1),
        lambda: g.InstanceNormalization(_never_empty(g, x), by(1, 1.0, True), by(1, 0.5, True), epsilon=0.1),
        lambda: g.BatchNormalization(x, by(1, 1.0), by(1, 0.5), by(1, 0.0), by(1, 2.0)),
        lambda: g.GroupNormalization(x, by(1, 1.0), by(1, 0.5), num_groups=g.pick(1, 2), epsilon=0.1),
        lambda: g.LpNormalization(g.Add(g.Abs(x), 0.5), axis=axis, p=g.pick(1, 2)),
        lambda: g.RMSNormalization(x, by(-1, 1.0), axis=axis, epsilon=0.1),
        lambda: g.LRN(x, size=3, alpha=0.5),
    )()


@step
def transposition(g, x):
    g.need(x.rank > 1)
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


@step
def merging(g, x):
    axis = g.axis(x, 1)
    if g.pick(0, 0, 1):
        return g.Flatten(x, axis=axis)
    sizes = [g.size(x, each) for each in range(x.rank)]
    merged = g.pick([-1], None) or g.Mul(sizes[axis - 1], sizes[axis])
    return g.Reshape(x, g.Concat(*sizes[: axis - 1], merged, *sizes[axis + 1 :], axis=0))


@step
def parting(g, x):
    g.need(x.rank < 5)
    axis, part = g.axis(x), g.pick([1], [2], [3], None) or g.Max(g.some_size(), [1])
    sizes = [g.size(x, each) for each in range(x.rank)]
    return g.Reshape(x, g.Concat(*sizes[:axis], *g.pick(([-1], part), (part, [-1])), *sizes[axis + 1 :], axis=0))


@step
def blocks(g, x):
    if g.pick(0, 1):
        return g.SpaceToDepth(x, blocksize=2)
    return g.DepthToSpace(g.Concat(x, g.Neg(x), axis=1), blocksize=2, mode=g.pick("DCR", "CRD"))


@step
def unit_axis(g, x):
    if 1 in x.shape:
        return g.listing("Squeeze", x, "axes", [x.shape.index(1)])
    g.need(x.rank < 5)
    return g.listing("Unsqueeze", x, "axes", [g.random.randint(0, x.rank)])


@step
def concatenation(g, x):
    others = [g.pick(*(each for each in g.tensors if each.rank == x.rank)) for _ in range(g.pick(1, 2))]
    return g.Concat(*g.random.sample([x, *others], len(others) + 1), axis=g.axis(x))


@step
def slicing(g, x):
    def position():
        return g.pick([0], [1], [-1], [-3], [4], None, None) or g.op(g.pick("Identity", "Neg"), g.some_size())

    stride = g.pick(1, 1, 1, 2, -1, -2)
    stop = g.pick([END if stride > 0 else -END], None) or position()
    return g.Slice(x, position(), stop, [g.axis(x)], [stride])


@step
def splitting(g, x):
    axis = g.axis(x)
    if g.pick(0, 1):
        return g.pick(*g.Split(x, axis=axis, results=3, **({"num_outputs": 3} if g.opset >= 18 else {})))
    first = g.pick([1], None) or g.some_size()
    return g.pick(*g.Split(x, g.Concat(first, g.Sub(g.size(x, axis), first), axis=0), axis=axis, results=2))


@step
def padding(g, x):
    pads = [[0] for _ in range(2 * x.rank)]
    for _ in range(g.pick(1, 2, 3)):
        pads[g.axis(x) + g.pick(0, x.rank)] = g.pick([1], [2], [3], [-1], None) or g.some_size()
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    g.need(mode != "wrap" or g.opset >= 19)
    return g.Pad(x, g.Concat(*pads, axis=0), *g.pick([], [1.5]), mode=mode)


@step
def repetition(g, x):
    counts = [[1] for _ in x.shape]
    counts[g.axis(x)] = g.pick([2], [3], None) or g.some_size()
    return g.op(g.pick("Tile", "Expand"), x, g.Concat(*counts, axis=0))


def _indices_into(g, x, axis, source):
    """Any numbers, brought into the range of an axis from either end. The divisor is never 0, which would trap."""
    size = _scalar(g, g.size(x, axis))
    whole = g.Cast(g.Mul(g.Tanh(source), 20.3), to=INT64)
    inside = g.Mod(whole, g.Where(g.Less(size, 1), 1, size))
    return g.Sub(inside, size) if g.pick(0, 1) else inside


@step
def gathering(g, x):
    axis = g.axis(x)
    return g.pick(
        lambda: g.Gather(x, g.pick(0, -1, 2, [1, -2], [[0], [1]]), axis=axis),
        lambda: g.Gather(x, _indices_into(g, x, axis, "y"), axis=axis),
        lambda: g.GatherElements(x, _indices_into(g, x, axis, x), axis=axis),
        lambda: g.GatherND(x, g.listing("Unsqueeze", _indices_into(g, x, 0, "y"), "axes", [-1])),
    )()


@step
def scattering(g, x):
    axis = g.axis(x)
    if g.pick(0, 1):
        return g.ScatterElements(x, _indices_into(g, x, axis, x), g.Cos(x), axis=axis, reduction=g.pick("add", "max"))
    rows = g.Range(g.pick(0, 1), _scalar(g, g.size(x, 0)), 2)
    return g.ScatterND(x, g.listing("Unsqueeze", rows, "axes", [-1]), g.Cos(g.Gather(x, rows)))


@step
def resizing(g, x):
    g.need(x.rank in (2, 4))
    attrs = {
        "mode": g.pick("nearest", "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    nothing, kept = np.zeros(0, np.float32), range(x.rank - 2)
    if g.pick(0, 1):
        scales = [1.0 for _ in kept] + [g.pick(1.0, 2.0, 0.5, 1.5, 3.0, 0.7, 1.2) for _ in range(2)]
        return g.Resize(x, nothing, scales, **attrs)
    sizes = [g.size(x, axis) for axis in kept] + [g.pick([4], None) or g.some_size() for _ in range(2)]
    return g.Resize(x, nothing, nothing, g.Concat(*sizes, axis=0), **attrs)


@step
def product(g, x):
    g.need(x.rank > 1)
    other, flipped = g.pick(*g.tensors), [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return g.pick(
        lambda: g.MatMul(g.Tanh(x), g.Transpose(x, perm=flipped)),
        lambda: g.MatMul(g.Tanh(x), other),
        lambda: g.MatMul(x, g.noise(x.shape[-1] or 6, 3)),
        lambda: g.Gemm(g.Tanh(x), other, g.pick(0.5, other), transA=g.pick(0, 1), transB=g.pick(0, 1)),
        lambda: g.Einsum(
            g.Tanh(_never_empty(g, x)),
            _never_empty(g, x),
            equation=g.pick("...ij,...kj->...ik", "...ij,...ij->...j", "...ij,...ik"),
        ),
    )()


@step
def quantised_product(g, x):
    g.need(x.rank > 1)
    bytes_, scale, zero = g.DynamicQuantizeLinear(g.Floor(g.Add(g.Mul(_never_empty(g, x), 3.0), 0.123)), results=3)
    flipped = g.Transpose(bytes_, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g.Mul(_floats(g, g.MatMulInteger(bytes_, flipped, zero, zero)), g.Mul(scale, scale))


@step
def recurrence(g, x):
    g.need(x.rank == 3 and x.shape[2])
    (kind, gates), way = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick("forward", "reverse", "bidirectional")
    count = 2 if way == "bidirectional" else 1
    weights = [g.noise(count, 2 * gates, width) for width in (x.shape[2], 2)]
    return g.pick(
        *g.op(kind, x if kind == "RNN" else _never_empty(g, x), *weights, hidden_size=2, direction=way, results=2)
    )


@step
def size_as_number(g, x):
    size, axis = g.some_size(), g.axis(x)
    return g.pick(
        lambda: g.Mul(x, g.Sqrt(g.Abs(_floats(g, size)))),
        lambda: g.Div(x, g.Add(_floats(g, g.Size(x)), 1.0)),
        lambda: g.Add(x, _floats(g, _positions(g, x, -1))),
        lambda: g.Add(x, g.ConstantOfShape(g.Shape(x))),
        lambda: g.OneHot(_positions(g, x, axis), size, [0.5, 2.0]),
        lambda: g.Slice(x, [0], g.Cast(g.Ceil(g.Div(_floats(g, size), 2.0)), to=INT64), [axis]),
        lambda: g.Trilu(x, _scalar(g, size), upper=g.pick(0, 1)),
    )()


@step
def attention_mask(g, x):
    """Infinities among the real elements, which a Softmax then removes."""
    places = _positions(g, x, -1)
    bias = g.Where(g.Equal(g.Mod(places, 3), 1), -np.inf, 0.0) if g.pick(0, 1) else g.Log(_floats(g, g.Less(places, 2)))
    return g.Softmax(g.Add(x, bias), axis=-1)


@step
def infinities(g, x):
    """The model makes some of its own, spreads them over another tensor, and drops them again before a sum."""
    source = g.pick(*g.tensors)
    if g.pick(0, 1):
        source = g.listing("ReduceSum", source, "axes", g.pick(list(range(source.rank)), [-1]))
    made = g.pick(
        lambda: g.Log(g.Relu(source)),
        lambda: g.Div(1.0, g.Relu(source)),
        lambda: g.Exp(g.Mul(g.Sign(source), 100.0)),
        lambda: g.Sqrt(source),
        lambda: _floats(g, g.Cast(g.Mul(g.Sign(g.Relu(source)), 1e6), to=TensorProto.FLOAT16)),
    )()
    spread = g.Add(g.pick(function, softmax, cumulative)(g, x), made)
    kept = g.Where(g.Less(g.Abs(spread), 50.0), spread, x)
    return g.listing("ReduceSum", kept, "axes", [g.axis(x)])


@step
def warping(g, x):
    g.need(x.rank == 4 and g.opset >= 16)
    grid = g.Tile(g.noise(1, 3, 2, 2) * 2, g.Concat(g.size(x, 0), [1, 1, 1], axis=0))
    return g.GridSample(
        _never_empty(g, x),
        g.Pad(grid, [0, 0, 0, 0, int(x.shape[0] is None), 0, 0, 0]),
        padding_mode=g.pick("zeros", "border"),
        align_corners=g.pick(0, 1),
    )


@step
def other_type(g, x):
    dtype = g.pick(
        TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.UINT8, TensorProto.INT8, BOOL
    )
    narrow, axis = g.Cast(g.Floor(g.Add(g.Mul(g.Sigmoid(x), 9.0), 0.123)), to=dtype), g.axis(x)
    moved = g.pick(
        lambda: g.Concat(narrow, narrow, axis=axis),
        lambda: g.Pad(narrow, [int(each % x.rank == axis) for each in range(2 * x.rank)]),
        lambda: g.listing("ReduceMax", narrow, "axes", [axis]),
        lambda: g.Div(narrow, g.Add(narrow, g.Cast(1, to=dtype))),
        lambda: g.MaxPool(narrow, **_window(g, x)),
    )()
    return _floats(g, moved)


@step
def branch(g, x):
    condition = g.Less(_scalar(g, g.some_size()), g.pick(2, 4, 5))
    arms = [g.pick(function, softmax, cumulative, slicing, padding, repetition) for _ in range(2)]
    then, otherwise = (g.body([], lambda arm=arm: [(arm(g, x), FLOAT)]) for arm in arms)
    return g.If(condition, then_branch=then, else_branch=otherwise)


@step
def loop(g, x):
    def trip(index, goes_on, state):
        following = g.Add(g.pick(function, softmax)(g, x._replace(name=state)), g.Cos(_floats(g, index)))
        return [(goes_on, BOOL), (following, FLOAT), (g.Neg(following), FLOAT)]

    # After no trip at all, onnxruntime gives the gathered items whatever shape the body declares.
    result, count = g.pick(0, 1), _scalar(g, g.some_size())
    count = g.Add(g.Abs(count), 1) if result else count
    return g.Loop(count, np.array(True), x, body=g.body([INT64, BOOL, FLOAT], trip), results=2)[result]


@step
def scan(g, x):
    def trip(state, item):
        following = g.Tanh(g.Add(state, item))
        return [(following, FLOAT), (g.Neg(following), FLOAT)]

    axis, x = g.axis(x), _never_empty(g, x)
    start = g.listing("ReduceSum", x, "axes", [axis], keepdims=0)
    ways = {"scan_input_directions": [g.pick(0, 1)], "scan_output_directions": [g.pick(0, 1)]}
    body = g.body([FLOAT, FLOAT], trip)
    return g.pick(*g.Scan(start, x, body=body, num_scan_inputs=1, scan_input_axes=[axis], results=2, **ways))
