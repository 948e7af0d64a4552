"""What an emulator is told of a block, as it reads no ONNX itself."""

from collections.abc import Sequence
from typing import NamedTuple


class Port(NamedTuple):
    name: str
    dtype: str | None
    """As numpy spells it. None if this is no tensor."""
    shape: tuple[int, ...] | None
    """None if it is not static."""


class Outline(NamedTuple):
    """The ports are in ONNX's order. The two counts only set the default time limits."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    nodes: int = 0
    multiply_adds: int = 0
