"""The arithmetic of quantisation: a range of reals, and the evenly spaced numbers that integers give it."""

from typing import NamedTuple

import numpy as np

from graphgear.core.types import Array

NARROW = 8
WIDE = 16

_HEADROOM = 2
"""Sixteen bits can spare one for values that no request showed."""
_SMALLEST_SPAN = 1e-12


class Range(NamedTuple):
    low: float
    high: float
    is_certain: bool = False
    """Whether no value lies outside it, whatever the request."""

    @classmethod
    def of(cls, array: Array) -> "Range":
        return cls(float(array.min(initial=0)), float(array.max(initial=0)), is_certain=True)


class Grid(NamedTuple):
    """The unsigned integer `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int
    bits: int

    @classmethod
    def over(cls, range_: Range, bits: int) -> "Grid":
        """Zero is always on it, since padding is zero."""
        room = _HEADROOM if bits == WIDE and not range_.is_certain else 1
        low, high = room * min(range_.low, 0), room * max(range_.high, 0)
        scale = float(np.float32((high - low if high - low > _SMALLEST_SPAN else 1) / (2**bits - 1)))
        return cls(scale, round(-low / scale), bits)

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return np.dtype(f"uint{self.bits}")

    def integers(self, array: Array) -> Array:
        return np.asarray(self._steps(array) + self.zero_point, self.dtype)

    def rounded(self, array: Array) -> Array:
        """What a QuantizeLinear and a DequantizeLinear make of an array."""
        return np.asarray(self._steps(array) * np.float32(self.scale))

    def _steps(self, array: Array) -> Array:
        with np.errstate(over="ignore"):
            steps = np.rint(array / np.float32(self.scale))
        return np.asarray(steps.clip(-self.zero_point, 2**self.bits - 1 - self.zero_point))
