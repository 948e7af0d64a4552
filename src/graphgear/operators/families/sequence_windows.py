"""onnxruntime's operators that slide a window along one axis, and never past its real end."""

from graphgear.core.types import TensorType, Type
from graphgear.operators.call import OpCall, axis_in, like_first, replaced
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked, unchanged
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, by_first_axis, everything, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div
from graphgear.sizes.conditions import at_most, equal

_STATE = 3
_PLAIN_CAUSAL_ATTRIBUTES = {"activation", "channels_last", "dilation", "ndim"}


def _is_plain(call: OpCall) -> bool:
    """Whether it works along one axis, and has the last few inputs as its state."""
    others = [value for name, value in call.attrs.items() if name not in _PLAIN_CAUSAL_ATTRIBUTES]
    return not any(others) and call.attrs.get("ndim", 1) == 1 and call.op.results == 2


def _time_axis(call: OpCall) -> int:
    return 1 if call.attrs.get("channels_last") else 2


def _causal_conv(call: OpCall) -> list[Type] | None:
    if not _is_plain(call):
        return None
    state = replaced(call.dims(), _time_axis(call), (call.dims(1)[2] - 1) * call.attrs.get("dilation", 1))
    for pair in zip(call.dims(_STATE), state, strict=True) if call.has(_STATE) else ():
        call.assume(equal(*pair), otherwise="the state {3} does not fit {0}")
    return [like_first(call), call.result(state)]


def _mask_causal_conv(call: MaskCall, m: Masks) -> Masked:
    """The kernel would take the new state from the end of the buffer."""
    if not _is_plain(call):
        raise NoMaskRule("its rule covers only one axis and a single state")
    signal, axis, sizes = call.buffer(), _time_axis(call), call.result_sizes(1)
    m.require_exact(signal, set(signal.axes) - {0, axis})
    m.require_exact(call.buffer(1))
    length, kept = signal.sizes[axis], m.bound(sizes[axis])
    old = m.fitted(call.buffer(_STATE), sizes).value if call.has(_STATE) else m.block(signal, axis, kept, 0)
    convolved, state = call.native({_STATE: old} if call.has(_STATE) else {})
    if not m.padded_axes(signal, [axis]):
        return [convolved, state]
    history = Buffer(m.b.Concat(old, signal.value, axis=axis), replaced(sizes, axis, kept + length))
    return [convolved, m.take(history, axis, kept, lambda position: position + length)]


def _word_embedding(call: OpCall) -> TensorType:
    return call.result([call.dims()[0], call.dims(1)[0]], call.dtype(1))


def _mask_word_embedding(call: MaskCall, m: Masks) -> Masked:
    """Each row is a word."""
    m.require_exact(call.buffer(), [1])
    for slot in call.slots[1:]:
        m.require_exact(call.buffer(slot))
    return call.native({0: m.fill_all(call.buffer(), 0)})


def _unfolded_axis(call: OpCall) -> int:
    return axis_in(call.attrs.get("dim", -1), len(call.dims()))


def _unfold(call: OpCall) -> TensorType:
    dims, axis, width = call.dims(), _unfolded_axis(call), call.attrs["size"]
    call.require(at_most(width, dims[axis]), otherwise="the window does not fit in {0}")
    return call.result([*replaced(dims, axis, floor_div(dims[axis] - width, call.attrs.get("step", 1)) + 1), width])


def _reach_of_causal_conv(call: ReachCall) -> Reaches:
    return same_axes(call, [0], (0, _STATE)) if _is_plain(call) else everything(call)


def _reach_of_unfold(call: ReachCall) -> Reaches:
    axis, stencil = _unfolded_axis(call), Stencil(call.attrs.get("step", 1), 0, call.attrs["size"] - 1)
    return same_axes(call, call.result_axes[:-1]) | {axis: [Reach(0, axis, stencil)]}


OPERATORS = {
    "com.microsoft.CausalConvWithState": Operator(
        _causal_conv, measurable=True, mask=_mask_causal_conv, reach=_reach_of_causal_conv
    ),
    "com.microsoft.WordConvEmbedding": Operator(
        _word_embedding, measurable=True, mask=_mask_word_embedding, reach=by_first_axis
    ),
    "com.microsoft.UnfoldTensor": Operator(_unfold, measurable=True, mask=unchanged, reach=_reach_of_unfold),
}
