"""A value of any size inside a tensor of a fixed one."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from graphgear.core.graph import Constant, Value, element_type
from graphgear.core.types import TensorType, numpy_dtype
from graphgear.operators.call import Sizes


class NoMaskRule(Exception):
    """The padding of a node's operands cannot be kept out of its result. The text says why, if there is more to say."""


class Buffer(NamedTuple):
    value: Value
    """Its shape is static. The real elements are its leading corner, and all others are padding."""
    sizes: Sizes
    """The real size of each axis."""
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

    @property
    def is_dequantised(self) -> bool:
        """Whether it is integers times constants. Even its padding is then finite."""
        node = self.value.producer
        if node is None or node.kind != "DequantizeLinear" or not isinstance(node.inputs[1], Constant):
            return False
        return numpy_dtype(element_type(node.inputs[0])).kind in "iu"

    @property
    def is_finite(self) -> bool:
        """Whether that is proved. A request may hold an infinity and any sum may overflow, so it seldom is."""
        if numpy_dtype(self.dtype).kind in "biu":
            return True
        producer = self.value.producer
        source = producer.inputs[0] if producer is not None and producer.kind == "Gather" else self.value
        return isinstance(source, Constant) and bool(np.isfinite(source.numpy()).all())

    def holding_only(self, axes: range | list[int]) -> "Buffer":
        return self._replace(holds={axis: number for axis, number in self.holds.items() if axis in axes})
