"""Fourier transforms, and their windows and filters."""

from graphgear.core.types import TensorType
from graphgear.operators.call import AskKernel, OpCall, axis_in, replaced
from graphgear.operators.masks.call import MaskCall, Masked, exact_but
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, all_axes_but, by_first_axis, same_axes
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size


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


def _dft(call: OpCall) -> TensorType | None:
    is_one_sided = bool(call.attrs.get("onesided"))
    if call.types[0].shape is not None or (is_one_sided and call.attrs.get("inverse")):
        return None
    call.holds_for_numbers = False
    dims, axis = call.dims(), dft_axis(call)
    (length,) = call.elements(1) if call.has(1) else (dims[axis],)
    return call.result([*replaced(dims, axis, None if length is None else _bins(length, is_one_sided))[:-1], 2])


_mask_stft = exact_but(lambda call: {0: (0, 1)})
"""A real frame lies wholly in the real signal."""


def _mask_dft(call: MaskCall, m: Masks) -> Masked:
    """With a fixed length, a shorter signal is padded with zeros anyway."""
    signal, axis = call.buffer(), dft_axis(call)
    m.require_exact(signal, signal.axes[-1:] if isinstance(call.result_sizes()[axis], int) else (axis, -1))
    return call.native({0: m.fill(signal, [axis], 0)})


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
