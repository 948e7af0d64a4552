"""A value of any size inside a tensor of a fixed one."""

from collections.abc import Mapping
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

from graphgear.core.graph import Value
from graphgear.core.types import TensorType
from graphgear.operators.call import Sizes


class NoMaskRule(Exception):
    """The padding of a node's operands cannot be kept out of its result. The text says why, if there is more to say."""


class Content(IntEnum):
    """What is known of every element of a buffer, padding included, if the request's own numbers are finite.

    Where all is finite, a multiplication or an addition can do the work of a Where, in a fraction of the time.
    Sums and products are taken not to overflow.
    """

    INFINITE = 0
    """Even the real elements may be infinite or NaN, as those of an attention mask or of a logarithm are."""
    MAY_OVERFLOW = 1
    """The same, but only if an exponential has overflowed."""
    UNKNOWN = 2
    """The real elements are finite, and the padding may hold anything."""
    FINITE = 3
    NON_NEGATIVE = 4
    POSITIVE = 5


class Buffer(NamedTuple):
    value: Value
    """Its shape is static. The real elements are its leading corner, and all others are padding."""
    sizes: Sizes
    """The real size of each axis."""
    content: Content = Content.UNKNOWN
    holds: Mapping[int, float] = MappingProxyType({})
    """For some axes, the number that every element past the real size holds."""

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.value.type.shape if isinstance(self.value.type, TensorType) else None
        if shape is None:
            raise NoMaskRule("a size of one of its operands is not known")
        return shape

    @property
    def dtype(self) -> int:
        assert isinstance(self.value.type, TensorType)
        return self.value.type.dtype

    @property
    def axes(self) -> range:
        return range(len(self.sizes))

    def holding_only(self, axes: range | list[int]) -> "Buffer":
        return self._replace(holds={axis: number for axis, number in self.holds.items() if axis in axes})
