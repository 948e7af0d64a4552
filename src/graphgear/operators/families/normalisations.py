"""Normalisations."""

from collections.abc import Callable, Iterable, Sequence

from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.types import TensorType, Type
from graphgear.operators.call import AskKernel, OpCall, axis_in, like_first
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import (
    MaskCall,
    Masked,
    MaskRule,
    exact_but,
)
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import (
    ReachCall,
    Reaches,
    all_axes_but,
    apart_from,
    by_first_axis,
    everything,
    pointwise,
    same_axes,
    same_place,
)
from graphgear.operators.record import Operator
from graphgear.sizes.conditions import at_most, equal
from graphgear.sizes.ordering import differ

DEFAULT_EPSILON = 1e-5
_SEGMENTS, _TOKEN_MASK, _POSITIONS = 1, 7, 8


def _by_channel(call: OpCall) -> TensorType:
    image, scale = call.dims(), call.dims(1)
    if len(image) > 1 and len(scale) == 1:
        call.require(equal(image[1], scale[0]), otherwise="cannot normalise {0} with the channels of {1}")
        for other in call.types[2:]:
            call.assume(
                equal(other.dims[0], scale[0]), otherwise="the vectors for the channels of {0} differ in length"
            )
    return like_first(call)


def _by_layer(call: OpCall) -> list[Type]:
    dims, scale = call.dims(), call.dims(1)
    pairs = list(zip(dims[::-1], scale[::-1]))
    if len(scale) > len(dims) or any(differ(theirs, 1) and differ(ours, theirs) for ours, theirs in pairs):
        raise AskKernel
    for ours, theirs in pairs:
        call.require(equal(ours, theirs), equal(theirs, 1), otherwise="cannot normalise {0} with the scale {1}")
    axis = axis_in(call.attrs.get("axis", -1), len(dims))
    for size in dims[axis:]:
        call.assume(at_most(1, size), otherwise="there is nothing to normalise in {0}")
    statistic = call.result(dims[:axis] + (1,) * (len(dims) - axis), call.attrs.get("stash_type", TensorProto.FLOAT))
    if call.op.kind == "LayerNormalization":
        return [like_first(call), statistic, statistic]
    return [call.result(dims, call.dtype(1))]


def _with_skip(call: OpCall) -> list[Type]:
    dims, skip = call.dims(), call.dims(1)
    for axis, (size, other) in enumerate(zip(dims[::-1], skip[::-1])):  # Only the batch is broadcast.
        call.assume(equal(size, other), equal(other, 1 if axis == 2 else size), otherwise="cannot add {1} to {0}")
    statistic = call.result([*dims[:-1], 1], TensorProto.FLOAT)
    return [like_first(call), statistic, statistic, like_first(call)]


def _embedded(call: OpCall) -> list[Type]:
    tokens = call.dims()
    for slot in filter(call.has, (_SEGMENTS, _TOKEN_MASK)):
        for pair in zip(tokens, call.dims(slot), strict=True):
            call.assume(equal(*pair), otherwise=f"the tokens {{0}} and their {{{slot}}} differ in shape")
    is_quantised = call.op.name.startswith("Q")
    if is_quantised or not call.has(_POSITIONS):
        call.assume(at_most(tokens[1], call.dims(3)[0]), otherwise="the tokens {0} outnumber the positions {3}")
    hidden = call.result([*tokens, call.dims(2)[1]], TensorProto.FLOAT if is_quantised else call.dtype(2))
    return [hidden, call.result(tokens[:1], TensorProto.INT32), hidden]


def _standardised(call: MaskCall, m: Masks, axes: Sequence[int], *, centre: bool = True) -> tuple[Value, ...]:
    """The operand over its deviation, its mean and that factor. Half precision is widened, as kernels do."""
    b, buffer, mean = m.b, call.buffer(), None
    if buffer.dtype != TensorProto.DOUBLE:
        buffer = buffer._replace(value=b.Cast(buffer.value, to=TensorProto.FLOAT))
    if centre:
        mean = m.mean(buffer, axes)
        buffer = Buffer(b.Sub(buffer.value, mean), buffer.sizes)
    squares = Buffer(b.Mul(buffer.value, buffer.value), buffer.sizes)
    epsilon = m.constant(call.attrs.get("epsilon", DEFAULT_EPSILON), buffer.dtype)
    factor = b.Reciprocal(b.Sqrt(b.Add(m.mean(squares, axes), epsilon)))
    return b.Cast(b.Mul(buffer.value, factor), to=call.dtype()), mean or factor, factor


def _per_channel(call: MaskCall, m: Masks, slots: Sequence[int]) -> dict[int, Buffer]:
    return {slot: m.fitted(call.buffer(slot), call.dims()[1:2] or (1,)) for slot in slots}


def _mask_batch(call: MaskCall, m: Masks) -> Masked:
    if call.op.results > 1 or call.attrs.get("training_mode") or not call.attrs.get("spatial", 1):
        raise NoMaskRule("its rule covers only the usual inference mode")
    return call.native(_per_channel(call, m, call.slots[1:]))


def _mask_instance(call: MaskCall, m: Masks) -> Masked:
    buffer, vectors = call.buffer(), _per_channel(call, m, (1, 2))
    if not m.padded_axes(buffer, buffer.axes[2:]):
        return call.native(vectors)
    scale, shift = (m.along(vector.value, 1, len(buffer.sizes)) for vector in vectors.values())
    result: Value = m.b.Add(m.b.Mul(_standardised(call, m, buffer.axes[2:])[0], scale), shift)
    return result


def _mask_layer(call: MaskCall, m: Masks) -> Masked:
    buffer, b = call.buffer(), m.b
    axes = buffer.axes[call.attrs.get("axis", -1) :]
    others = {slot: m.broadcast(call.buffer(slot), buffer.sizes) for slot in call.slots[1:]}
    if not m.padded_axes(buffer, axes):
        return call.native(others)
    normal, mean, factor = _standardised(call, m, axes, centre=call.op.kind == "LayerNormalization")
    scaled = b.Mul(b.Cast(normal, to=call.dtype(1)), others[1].value)
    statistics = [b.Cast(value, to=call.attrs.get("stash_type", TensorProto.FLOAT)) for value in (mean, factor)]
    return [b.Add(scaled, others[2].value) if 2 in others else scaled, *statistics][: call.op.results]


def _mask_skip(call: MaskCall, m: Masks) -> Masked:
    buffer = call.buffer()
    m.require_exact(buffer, buffer.axes[-1:])
    return call.native({1: m.broadcast(call.buffer(1), buffer.sizes)})


def _mask_embedding(call: MaskCall, m: Masks) -> Masked:
    """Its operands of integers are the tokens, their segments, their mask and their positions."""
    tokens = [slot for slot in call.slots if call.dtype(slot) == TensorProto.INT32]
    return call.native({slot: m.fill_all(m.broadcast(call.buffer(slot), call.dims()), 0) for slot in tokens})


def _gated(call: OpCall) -> TensorType:
    for pair in zip(call.dims(), call.dims(2), strict=True):
        call.assume(equal(*pair), otherwise="the gate {2} does not fit {0}")
    return like_first(call)


def _mask_gated(call: MaskCall, m: Masks) -> Masked:
    m.require_exact(call.buffer(), call.buffer().axes[-1:])
    m.require_exact(call.buffer(1))
    return call.native({2: m.fitted(call.buffer(2), call.dims())})


def _mask_branches(call: MaskCall, m: Masks) -> Masked:
    """Unless their number is given, the branches have an axis of their own."""
    buffer = call.buffer()
    m.require_exact(buffer, buffer.axes[-1 if call.attrs.get("num_branches") else -2 :])
    if call.has(1):
        m.require_exact(call.buffer(1))
    return call.native()


def _zeros_along(axes: Callable[[MaskCall], int]) -> MaskRule:
    return lambda call, m: call.native({0: m.fill(call.buffer(), [axis_in(axes(call), len(call.dims()))], 0)})


def _reach_by_channel(call: ReachCall, other_axes: Iterable[int]) -> Reaches:
    """All operands but the first are vectors for the channels."""
    vectors = dict.fromkeys(range(1, len(call.inputs)), 0)
    return same_axes(call, other_axes) | {1: same_place(call, {0: 1, **vectors})}


def _reach_of_batch(call: ReachCall) -> Reaches:
    if call.op.results > 1 or call.attrs.get("training_mode"):
        return everything(call)
    return _reach_by_channel(call, call.result_axes if call.attrs.get("spatial", 1) else [0])


def _reach_of_layer(call: ReachCall) -> Reaches:
    return apart_from(call.result_axes[call.attrs.get("axis", -1) :], pointwise(call))


def _reach_of_norm(call: ReachCall) -> Reaches:
    return all_axes_but(call, [axis_in(call.attrs.get("axis", -1), len(call.dims()))])


def _reach_of_branches(call: ReachCall) -> Reaches:
    return same_axes(call, call.result_axes[: -1 if call.attrs.get("num_branches") else -2])


OPERATORS = {
    "BatchNormalization": Operator(_by_channel, measurable=True, mask=_mask_batch, reach=_reach_of_batch),
    "InstanceNormalization": Operator(
        _by_channel, mask=_mask_instance, reach=lambda call: _reach_by_channel(call, [0])
    ),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"),
        Operator(_by_layer, measurable=True, mask=_mask_layer, reach=_reach_of_layer),
    ),
    **dict.fromkeys(
        ("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"),
        Operator(_with_skip, mask=_mask_skip, reach=_reach_of_layer),
    ),
    **dict.fromkeys(
        ("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization"),
        Operator(
            _embedded,
            mask=_mask_embedding,
            reach=lambda call: same_axes(call, [0], (0, _SEGMENTS, _TOKEN_MASK, _POSITIONS)),
        ),
    ),
    "LpNormalization": Operator(
        like_first, mask=_zeros_along(lambda call: call.attrs.get("axis", -1)), reach=_reach_of_norm
    ),
    "LRN": Operator(like_first, mask=_zeros_along(lambda call: 1), reach=lambda call: all_axes_but(call, [1])),
    "ImageScaler": Operator(
        like_first, mask=exact_but(lambda call: {0: (0, 2, 3)}), reach=lambda call: all_axes_but(call, [1])
    ),
    "GroupNormalization": Operator(like_first, reach=by_first_axis),
    "MeanVarianceNormalization": Operator(like_first),
    "com.microsoft.BranchwiseRMSNorm": Operator(like_first, mask=_mask_branches, reach=_reach_of_branches),
    "com.microsoft.GatedRMSNorm": Operator(
        _gated, mask=_mask_gated, reach=lambda call: same_axes(call, call.result_axes[:-1], (0, 2))
    ),
    "com.microsoft.GroupNorm": Operator(like_first, reach=by_first_axis),
}
