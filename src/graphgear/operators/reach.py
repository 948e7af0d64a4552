"""What a reach rule sees and says: which elements of a node's operands an element of its result reads."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from graphgear.core.graph import Node
from graphgear.operators.call import OpCall, Sizes


class Stencil(NamedTuple):
    """Position i reads the positions from `stride * i + first` to `stride * i + last`, as far as they exist.

    Where an axis grows, these are fractions.
    """

    stride: int | Fraction
    first: int | Fraction
    last: int | Fraction

    def through(self, inner: "Stencil") -> "Stencil":
        """The stencil on what `inner` reads, where this one reads the result of `inner`."""
        scale = inner.stride
        return Stencil(scale * self.stride, scale * self.first + inner.first, scale * self.last + inner.last)


ONE_POSITION = Stencil(1, 0, 0)


class Reach(NamedTuple):
    """The axis of an operand that an axis of the result follows."""

    slot: int
    axis: int
    stencil: Stencil | None = None
    """None for the same place. Even a stencil of one position differs from that, as it may treat the borders apart."""


Reaches: TypeAlias = Mapping[int, Sequence[Reach]]
"""By axis of a result, the operands that it follows. Whatever is not listed is taken to be read whole.

Listing an axis also promises that its positions are all treated alike, however many there are. So the axis of a Range
is not listed, and one that follows no operand holds the same at each position.
"""


class ReachCall(OpCall):
    """A node whose operands have known ranks, and the one of its results that is asked about."""

    __slots__ = ("result_dims", "result_slot")

    def __init__(self, node: Node, result_slot: int, opset: int) -> None:
        super().__init__(node.op, node.inputs, may_assume=True, opset=opset)
        type_: Any = node.outputs[result_slot].type
        self.result_slot = result_slot
        self.result_dims: Sizes = type_.dims

    @property
    def result_axes(self) -> range:
        return range(len(self.result_dims))


ReachRule: TypeAlias = Callable[[ReachCall], Reaches]


def same_place(call: OpCall, axes: Mapping[int, int]) -> list[Reach]:
    """On these axes, by slot. An operand that is absent, or that is broadcast along its axis, is left out."""
    return [
        Reach(slot, axis)
        for slot, axis in axes.items()
        if call.has(slot) and 0 <= axis < len(call.dims(slot)) and call.dims(slot)[axis] != 1
    ]


def same_axes(call: OpCall, axes: Iterable[int], slots: Collection[int] = (0,)) -> dict[int, list[Reach]]:
    """Each of these axes of the result follows the axis of the same number."""
    return {axis: same_place(call, dict.fromkeys(slots, axis)) for axis in axes}


def broadcasting(call: ReachCall, slots: Iterable[int]) -> dict[int, list[Reach]]:
    """Each axis of the result follows the axis that is as far from the end."""
    missing = {slot: len(call.result_dims) - len(call.dims(slot)) for slot in slots if call.has(slot)}
    return {axis: same_place(call, {slot: axis - missing[slot] for slot in missing}) for axis in call.result_axes}


def apart_from(axes: Collection[int], reaches: Reaches) -> dict[int, Sequence[Reach]]:
    return {axis: followed for axis, followed in reaches.items() if axis not in axes}


def pointwise(call: ReachCall) -> Reaches:
    return broadcasting(call, range(len(call.inputs)))


def all_axes_but(call: ReachCall, axes: Collection[int]) -> Reaches:
    """For an operator that works along some axes of its first operand, and keeps the others in their places."""
    return apart_from(axes, same_axes(call, call.result_axes))


def along_last_axis(call: ReachCall) -> Reaches:
    return same_axes(call, call.result_axes[:-1])


def by_first_axis(call: ReachCall) -> Reaches:
    """For an operator that takes a batch. A vector is one sample to it."""
    return same_axes(call, [0]) if len(call.dims()) > 1 else {}


def everything(call: ReachCall) -> Reaches:
    """Unlike the lack of a rule, it says that all of each operand is really read."""
    return {}
