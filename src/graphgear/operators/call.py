"""What a type rule sees of a node, and how it objects."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import Array, Dim, Elements, TensorType, is_static, is_tracked, known_elements, show_dims
from graphgear.sizes.arithmetic import maximum, minimum
from graphgear.sizes.conditions import Comparison, Requirement, at_most, equal
from graphgear.sizes.expressions import INT64_RANGE, Size, bounds
from graphgear.sizes.ordering import differ

Sizes: TypeAlias = tuple[Size, ...]

RANGES: dict[int, tuple[int, int]] = {
    TensorProto.INT64: INT64_RANGE,
    TensorProto.INT32: (-(2**31), 2**31 - 1),
    TensorProto.BOOL: (0, 1),
}
MAX_OPERAND_BYTES = 1 << 23


class Clash(Exception):
    """A node cannot run on inputs of these types."""


class AskOnnx(Exception):
    """An operand that a rule needs is not known."""


class AskKernel(Exception):
    """onnx's inference and the real kernel may disagree here, so both are asked."""


class OpCall:
    """An op with its operands. Each of their sizes is a number or an expression."""

    __slots__ = ("attrs", "holds_for_numbers", "inputs", "may_assume", "op", "opset", "requirements", "types")

    def __init__(self, op: Op, inputs: Sequence[Value], *, may_assume: bool = False, opset: int = 0) -> None:
        self.op = op
        self.opset = opset
        """That of the standard operators, or 0 if it is not known."""
        self.may_assume = may_assume
        self.attrs = op.attrs
        self.inputs = inputs
        self.types: list[Any] = [value.type for value in inputs]
        self.requirements: list[Requirement] = []
        """What the rule asked of the sizes, and the bounds of their symbols left open."""
        self.holds_for_numbers = True
        """False if the types that were found for expressions may not be those that numbers in their place give."""

    @property
    def is_symbolic(self) -> bool:
        """Whether the result is never declared in a file, so that a rule may give the runtime's size against onnx's."""
        if not self.may_assume or all(type_ is None or is_static(type_) for type_ in self.types):
            return False
        self.holds_for_numbers = False
        return True

    def has(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not ABSENT

    def dtype(self, slot: int = 0) -> int:
        dtype: int = self.types[slot].dtype
        return dtype

    def dims(self, slot: int = 0) -> Sizes:
        dims: Sizes = self.types[slot].dims
        return dims

    def wrapping_elements(self, slot: int) -> Elements:
        """One entry an element of a small integer tensor. An expression here is right but for overflow."""
        type_: TensorType = self.types[slot]
        if type_.elements is not None:
            return type_.elements
        if not is_tracked(type_):
            raise AskOnnx
        return (None,) * math.prod(type_.shape or ())

    def elements(self, slot: int) -> Elements:
        """The same, with None for an expression that may overflow."""
        return tuple([fitting(element, self.dtype(slot)) for element in self.wrapping_elements(slot)])

    def size_elements(self, slot: int) -> Elements:
        """Those of an operand that sets sizes. Where sizes may be assumed, so is that x[k:k + 3] does not overflow."""
        return self.wrapping_elements(slot) if self.may_assume else self.elements(slot)

    def integers(self, name: str, slot: int) -> tuple[int, ...] | None:
        """A list that old opsets give as an attribute and new ones as an input. None if it is left out."""
        if not self.has(slot):
            return self.attrs.get(name)
        known = known_elements(self.types[slot])
        if known is None:
            raise AskOnnx
        return known

    def array(self, slot: int) -> Array:
        """The values of an operand that the operator's record lists as sizing."""
        value = self.inputs[slot]
        if not isinstance(value, Constant) or value.tensor.nbytes > MAX_OPERAND_BYTES:
            raise AskOnnx
        return value.numpy()

    def result(self, dims: Iterable[Dim], dtype: int = 0) -> TensorType:
        """By default with the element type of the first operand."""
        return TensorType(dtype or self.types[0].dtype, tuple(dims))

    def require(self, *any_of: Comparison, otherwise: str) -> None:
        """Raise `Clash` if none can hold. In the message, {0} stands for the first operand's sizes, and so on."""
        for comparison in any_of:
            if comparison.always_holds:
                return
        possible = tuple([comparison for comparison in any_of if not comparison.never_holds])
        if not possible:
            raise self.clash(otherwise)
        self.requirements.append(Requirement(possible, otherwise))

    def assume(self, *any_of: Comparison, otherwise: str) -> bool:
        """Whether one of these may be taken to hold. The node might run without, in some odd way, on an empty tensor.

        Where the caller can refuse requests, it is better to refuse those than to lose track of a size for all others.
        """
        if any(comparison.always_holds for comparison in any_of):
            return True
        if not self.may_assume or all(comparison.never_holds for comparison in any_of):
            return False
        self.require(*any_of, otherwise=otherwise)
        return True

    def clash(self, message: str) -> Clash:
        shown = [show_dims(type_.dims or ()) if isinstance(type_, TensorType) else "" for type_ in self.types]
        return Clash(message.format(*shown))

    def broadcast(self, left: Sequence[Dim], right: Sequence[Dim]) -> tuple[Dim, ...]:
        if left == right or not right or (left and right == (1,)):
            return tuple(left)
        rank = max(len(left), len(right))
        pairs = zip(with_rank(left, rank), with_rank(right, rank))
        try:
            return tuple([one if other in (1, one) else self._broadcast_size(one, other) for one, other in pairs])
        except Clash:
            raise Clash(f"cannot broadcast {show_dims(tuple(left))} with {show_dims(tuple(right))}") from None

    def _broadcast_size(self, one: Any, other: Any) -> Dim:
        if one == 1:
            return other  # type: ignore[no-any-return]
        if one is None or other is None:
            known = other if one is None else one
            return known if known is not None and differ(known, 1) else None
        self.require(equal(one, other), equal(one, 1), equal(other, 1), otherwise="cannot broadcast {0} with {1}")
        never_one = [size for size in (one, other) if differ(size, 1)]
        if never_one:
            return min(never_one, key=lambda size: getattr(size, "length", 0))  # type: ignore[no-any-return]
        # Against a 1, a 0 wins although it is smaller.
        message = "an empty axis of {0} or {1} is broadcast against a 1"
        short, long = sorted((one, other), key=lambda size: bounds(size)[1])
        if bounds(long)[1] <= 1:
            return minimum(one, other)
        if bounds(short)[1] <= 1 and self.assume(equal(short, 1), equal(one, other), otherwise=message):
            return long  # type: ignore[no-any-return]
        if all(self.assume(at_most(1, size), equal(one, other), otherwise=message) for size in (one, other)):
            return maximum(one, other)
        return None


def with_rank(dims: Sequence[Any], rank: int) -> tuple[Any, ...]:
    """With leading 1s, as broadcasting adds them."""
    return (1,) * (rank - len(dims)) + tuple(dims)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Clash(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def replaced(dims: Sequence[Any], axis: int, size: Any) -> tuple[Any, ...]:
    return (*dims[:axis], size, *dims[axis + 1 :])


def fitting(element: Size | None, dtype: int) -> Size | None:
    """Overflow is left to the real kernel."""
    if element is None:
        return None
    (low, high), (least, most) = bounds(element), RANGES[dtype]
    return element if least <= low and high <= most else None


def element_array(elements: Elements, shape: Sequence[Any]) -> Array:
    array = np.empty(len(elements), object)
    array[:] = elements
    return array.reshape(shape)


def with_elements(type_: TensorType, elements: Iterable[Size | None]) -> TensorType:
    known = tuple(elements)
    is_useful = is_tracked(type_) and (not known or known.count(None) < len(known))
    return TensorType(type_.dtype, type_.dims, known) if is_useful else type_


def like_first(call: OpCall) -> TensorType:
    return call.result(call.dims())


def no_longer(call: OpCall, axis: int) -> Size:
    """For an operator that takes a part of its first operand."""
    return call.dims()[axis]
