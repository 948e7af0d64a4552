"""How the window of a convolution or a pool slides along each axis."""

from collections.abc import Sequence
from typing import NamedTuple

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import Type
from graphgear.operators.call import replaced
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.masks.call import MaskCall
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import Reach, ReachCall, Reaches, Stencil, same_axes
from graphgear.operators.record import Rewritten
from graphgear.sizes.arithmetic import floor_div, maximum
from graphgear.sizes.conditions import at_most
from graphgear.sizes.expressions import Size
from graphgear.sizes.ordering import is_at_most


class Window(NamedTuple):
    width: Size
    stride: int
    dilation: int
    before: int
    """The explicit pads. `auto_pad` overrides them."""
    after: int

    @property
    def reach(self) -> Size:
        """From its first element to its last."""
        return (self.width - 1) * self.dilation + 1

    def room(self, size: Size) -> Size:
        """How far it can slide. Negative if it does not fit."""
        return size + (self.before + self.after - self.reach)


def auto_pad(op: Op) -> str:
    return op.attrs.get("auto_pad") or "NOTSET"


def pads_to_same_size(op: Op) -> bool:
    return auto_pad(op).startswith("SAME")


def without_ignored_pads(op: Op, inputs: list[Value], result: Type) -> Rewritten:
    """onnxruntime ignores explicit pads beside `auto_pad`, and onnx's inference does not."""
    return (op.with_attrs(pads=None), inputs) if "pads" in op.attrs and auto_pad(op) != "NOTSET" else None


def windows(op: Op, kernel: tuple[Size, ...]) -> Sequence[Window]:
    attrs, rank = op.attrs, len(kernel)
    pads = (attrs.get("pads") if auto_pad(op) == "NOTSET" else None) or (0,) * 2 * rank
    strides, dilations = attrs.get("strides") or (1,) * rank, attrs.get("dilations") or (1,) * rank
    return [Window(kernel[a], strides[a], dilations[a], pads[a], pads[a + rank]) for a in range(rank)]


def real_pads(op: Op, window: Window, size: Size, count: Size) -> tuple[Size, Size]:
    """With SAME padding and a stride, where the first window starts depends on the real size."""
    if not pads_to_same_size(op):
        return window.before, window.after
    missing, lower = (count - 1) * window.stride + window.reach - size, int(auto_pad(op) == "SAME_LOWER")
    total = maximum(missing, 0)
    before = floor_div(total + lower, 2)
    if is_at_most(window.stride, window.reach):
        return before, total - before
    # Where elements are left over, onnxruntime skips about half of them at the start: one less in a convolution.
    skipped = floor_div(maximum(-missing - lower - ("Conv" in op.name), 0), 2)
    return before - skipped, total - before


def sliding_reach(call: ReachCall, slides: Sequence[Window]) -> Reaches:
    """For a convolution or a pool: the batch, and each axis along which the window slides."""
    reaches = same_axes(call, [0])
    for axis, window in enumerate(slides, 1 if call.attrs.get("channels_last") else 2):
        span, stride = window.reach, window.stride
        if (span, stride, window.before, window.after) == (1, 1, 0, 0):
            reaches[axis] = [Reach(0, axis)]
        elif isinstance(span, int) and not pads_to_same_size(call.op):
            reaches[axis] = [Reach(0, axis, Stencil(stride, -window.before, span - 1 - window.before))]
        elif isinstance(span, int) and window.dilation == 1:  # The pads are not the same at all sizes.
            least_pad = (span - stride) // 2
            reaches[axis] = [Reach(0, axis, Stencil(stride, -(span // 2), span - 1 - least_pad))]
    return reaches


def under_windows(call: MaskCall, m: Masks, slides: Sequence[Window], filler: float | Value) -> tuple[Buffer, Op]:
    """The image with `filler` wherever a real window can see padding, and the op with pads that suit its buffer."""
    image, counts = call.buffer(), call.result_sizes()
    befores, afters, seen = [], [], []
    for axis, window in enumerate(slides, 2):
        size, count, reach = image.sizes[axis], counts[axis], m.bound(window.reach)
        before, after = real_pads(call.op, window, size, count)
        least, most = m.domain.extremes(before)
        span = (max(m.bound(count), 1) - 1) * window.stride + reach
        missing = span - most - image.shape[axis]
        # A pool takes no pad that is as wide as its window, however far the window is dilated.
        too_wide = reach if "Conv" in call.op.name else m.bound(window.width)
        if least != most or most < 0 or missing >= too_wide:
            image = m.shifted(image, axis, before, span, filler)._replace(sizes=replaced(image.sizes, axis, span))
            befores.append(0)
            afters.append(0)
            continue
        overhang = (count * window.stride - size) + (reach - window.stride - before)  # Of the last real window.
        if m.domain.is_possible(at_most(1, overhang)):
            seen.append(axis)
        befores.append(most)
        afters.append(after if isinstance(after, int) and 0 <= after - missing < window.stride else max(missing, 0))
    return m.fill(image, seen, filler), _with_pads(call.op, (*befores, *afters))


def _with_pads(op: Op, pads: tuple[int, ...]) -> Op:
    """These pads alone decide where its windows lie."""
    if op.attrs.get("pads") == pads and auto_pad(op) == "NOTSET" and not op.attrs.get("ceil_mode"):
        return op
    return op.with_attrs(auto_pad=None, ceil_mode=None, pads=pads)
