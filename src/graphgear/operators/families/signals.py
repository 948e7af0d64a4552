"""Fourier transforms, and their windows and filters."""

from graphgear.core.types import TensorType
from graphgear.operators.call import AskKernel, OpCall, axis_in, replaced
from graphgear.operators.families.padded_fourier import gives_real_signal, transformed
from graphgear.operators.masks.buffers import NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked, exact_but
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, all_axes_but, by_first_axis, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Expr, Size


def _bins(length: Size, is_one_sided: bool) -> Size:
    return floor_div(length, 2) + 1 if is_one_sided else length


def _stft(call: OpCall) -> TensorType | None:
    """onnx gets some of these sizes wrong, and then they cannot be declared. So numbers are left to the two."""
    if call.types[0].shape is not None:
        return None
    call.holds_for_numbers = False
    (batch, length, *_), (step,) = call.dims(), call.elements(1)
    (frame,) = call.elements(3) if call.has(3) else call.dims(2)
    if not isinstance(step, int) or step <= 0 or frame is None:
        raise AskKernel
    call.require(at_most(frame, length), otherwise="the signal {0} is shorter than a frame")
    frames = floor_div(length - frame, step) + 1
    return call.result([batch, frames, _bins(frame, call.attrs.get("onesided", 1)), 2])


def dft_axis(call: OpCall) -> int:
    """Raise `AskKernel` where the opset decides it."""
    rank = len(call.dims())
    given = call.integers("", 2) if call.has(2) else (call.attrs["axis"],) if "axis" in call.attrs else None
    if given is None and rank != 3:
        raise AskKernel
    return axis_in(given[0], rank) if given else 1


def _dft_length(call: OpCall) -> Size | None:
    if call.has(1):
        return call.elements(1)[0]
    size = call.dims()[dft_axis(call)]
    return 2 * (size - 1) if gives_real_signal(call) else size


def _dft(call: OpCall) -> TensorType | None:
    dims, axis, length = call.dims(), dft_axis(call), _dft_length(call)
    if not isinstance(length, Expr) and (call.types[0].shape is not None or gives_real_signal(call)):
        return None
    call.holds_for_numbers = False
    if isinstance(length, Expr):
        for size in (length, dims[axis]):
            call.assume(at_most(1, size), otherwise="the transform of {0} is empty")
    if gives_real_signal(call):
        return call.result([*replaced(dims, axis, length)[:-1], 1])
    bins = None if length is None else _bins(length, bool(call.attrs.get("onesided")))
    return call.result([*replaced(dims, axis, bins)[:-1], 2])


_mask_stft = exact_but(lambda call: {0: (0, 1)})
"""A real frame lies wholly in the real signal."""


def _mask_dft(call: MaskCall, m: Masks) -> Masked:
    """With a fixed length, a shorter signal is padded with zeros anyway."""
    signal, axis, length = call.buffer(), dft_axis(call), _dft_length(call)
    m.require_exact(signal, signal.axes[-1:])
    if length is None:
        raise NoMaskRule("data decides its length")
    if gives_real_signal(call) and _may_differ(m, signal.sizes[axis], _bins(length, is_one_sided=True)):
        # onnxruntime then does not just cut the spectrum or add zeros to it.
        m.require_exact(signal, [axis])
        if not isinstance(length, int):
            raise NoMaskRule("its rule needs as many bins as a signal of that length has")
    if m.domain.extremes(length)[0] < m.bound(length):
        return transformed(call, m, axis, length)
    fixed_length = {1: m.constant(m.bound(length), call.dtype(1))} if call.has(1) else {}
    return call.native({0: m.fill(signal, [axis], 0), **fixed_length})


def _may_differ(m: Masks, one: Size, other: Size) -> bool:
    return m.domain.is_possible(at_most(one + 1, other)) or m.domain.is_possible(at_most(other + 1, one))


def _reach_of_stft(call: ReachCall) -> Reaches:
    (step,), (frame,) = call.elements(1), call.elements(3) if call.has(3) else call.dims(2)
    if not isinstance(step, int) or not isinstance(frame, int):
        return by_first_axis(call)
    return same_axes(call, [0]) | {1: [Reach(0, 1, Stencil(step, 0, frame - 1))]}


def _reach_of_dft(call: ReachCall) -> Reaches:
    return all_axes_but(call, [dft_axis(call), len(call.dims()) - 1])


OPERATORS = {
    "STFT": Operator(_stft, sizing=(1, 3), measurable=True, distrusts_onnx=True, mask=_mask_stft, reach=_reach_of_stft),
    "DFT": Operator(_dft, sizing=(1, 2), measurable=True, distrusts_onnx=True, mask=_mask_dft, reach=_reach_of_dft),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), Operator(sizing=(0,))),
    "MelWeightMatrix": Operator(sizing=(0, 1)),
}
