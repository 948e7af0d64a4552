"""How the window of a convolution or a pool slides along each axis."""

from collections.abc import Sequence
from typing import NamedTuple

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import Type
from graphgear.operators.record import Rewritten
from graphgear.sizes.expressions import Size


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
