"""All that is known of one operator."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphgear.core.graph import Value
from graphgear.core.op import Op
from graphgear.core.types import Array, Type
from graphgear.operators.call import OpCall, Sizes
from graphgear.operators.masks.call import MaskRule
from graphgear.operators.reach import ReachRule
from graphgear.sizes.expressions import Size

TypeRule: TypeAlias = Callable[[OpCall], Type | list[Type] | None]
"""It gives the result's type or a list of types, of which those that the node does not ask for are dropped.

It returns None to leave the question to onnx, and raises `Clash` only if the node is certain to fail.
"""
Fold: TypeAlias = Callable[[Op, list[Any], tuple[int, ...]], Array | list[Array] | None]
"""From an op, its inputs as arrays and its first result's shape. It returns None to leave the work to the kernel."""
Operand: TypeAlias = Value | tuple[int, ...]
"""A tuple stands for a constant vector of int64."""
Rewritten: TypeAlias = Value | tuple[Op, Sequence[Operand]] | None
"""A value that stands in for the result, or another op with its inputs, or None to keep the node."""
RewriteRule: TypeAlias = Callable[[Op, list[Value], Type], Rewritten]

FIRST = (0,)
EVERY = range(1 << 31)


def never(*_: object) -> bool:
    return False


def always(*_: object) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Operator:
    """The defaults describe an operator of which only onnx knows anything."""

    infer: TypeRule | None = None
    takes_any_type: bool = False
    """Otherwise `infer` is asked only about tensors whose ranks and element types are known."""

    sizing: tuple[int, ...] = ()
    """The operands whose values, and not just their shapes, set the result's sizes."""
    sized_by_data: bool = False
    """Whether the values that it works on set them."""
    at_most: Callable[[OpCall, int], Size] | None = None
    """A limit for the size that data may give an axis of its results."""
    measurable: bool = False
    """Whether one run on zeros, with the real `sizing` operands, tells the results' shapes."""
    distrusts_onnx: bool = False
    """Whether onnx's inference is known to be wrong about it, or to accept inputs that cannot run."""

    multiply_adds: Callable[[OpCall, Sizes], Size] | None = None
    """Given the sizes of its first result. Only the heavy operators have it, which are what an accelerator is for."""

    is_random: Callable[[Sequence[Type | None]], bool] = never
    """Given the inputs' types, with None for an absent one."""
    quantises: bool = False
    """Such a node is never folded, as that would store weights as floats."""
    may_merge: bool = True
    """Whether two nodes that do the same may become one."""

    fold: Fold | None = None
    """Only for results that the standard specifies exactly."""
    cannot_crash: bool = False
    """Whether its kernel may run in this process, which spares a compile the start of the worker process."""
    moves: Container[int] = ()
    """The operands whose values it only moves or repeats. Its `fold` then works on symbolic elements too."""
    keeps_bytes: bool = False
    """Whether it changes the shape of its first operand and nothing else."""
    reads_only_shape: bool = False

    appends: Callable[[Op, int], tuple[int, int] | None] | None = None
    """For a result's slot, the operand that it begins with and the axis on which it goes on, if there is one."""
    updates: Callable[[Op, int], tuple[int, int] | None] | None = None
    """The same for a cache that it writes into, where data decides at which row."""

    reach: ReachRule | None = None
    """Which positions of its operands an element of a result reads along each axis. Without it: any of them."""
    sets_only_sizes: tuple[int, ...] = ()
    """The `sizing` operands that do nothing else. Unlike where a Slice ends, where it starts also moves elements."""
    picks: Callable[[OpCall], Mapping[int, Size | None]] | None = None
    """The axes of its first operand of which it reads only some positions, each with the last one if that is known."""

    commutes: bool = False
    """Whether the order of its operands does not matter."""
    is_identity: Callable[[OpCall, Type], bool] = never
    """Whether a node with a result of this type gives back its first operand, bit for bit."""
    rewrite: RewriteRule | None = None
    """A simpler form that leaves every bit of the result as it was."""

    mask: MaskRule | None = None
    """Writes the node for operands that are padded, so that the real part of its result is the original's."""
    ignores_sizing: Callable[[Op], bool] = never
    """Whether its `sizing` operands set no size after all. Where one is fed, `mask` is asked even without padding."""
    is_pointwise: bool = False
    """Whether each element of its one result comes of the same element of each operand, after broadcasting."""
    prefers_definition: Callable[[OpCall], bool] = never
    """Whether a node is to be masked as the nodes by which ONNX defines it, although there is a `mask`."""
