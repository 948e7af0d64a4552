"""What the type rules share.

A rule is a plain function from an op and its input types to its output types. An absent input is None, and every
other has a known rank. A rule returns None to leave the question to onnx, and raises `Clash` only if the node is
certain to fail.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from graphgear.core.op import Op
from graphgear.core.types import MAX_TRACKED_ELEMENTS, TRACKED_DTYPES, Dim, Dims, Elements, TensorType, show_dims

Inputs: TypeAlias = Sequence[Any]
Rule: TypeAlias = Callable[[Op, Inputs], TensorType | list[TensorType] | None]

RULES: dict[str, Rule] = {}


class Clash(Exception):
    """A node cannot run on inputs of these types."""


class Unknown(Exception):
    """An operand that a rule needs is not known, so the question goes to onnx."""


class Doubt(Exception):
    """onnx's inference and the real kernel may disagree here, so the kernel is asked too."""


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def tracked(dtype: int, dims: Dims, elements: Iterable[int | None] | None) -> TensorType:
    """A type with its elements, if it is of the kind whose elements are tracked."""
    if elements is None or len(dims) > 1 or dtype not in TRACKED_DTYPES:
        return TensorType(dtype, dims)
    known = tuple(elements)
    is_useful = len(known) <= MAX_TRACKED_ELEMENTS and (not known or known.count(None) < len(known))
    return TensorType(dtype, dims, known if is_useful else None)


def elements_of(type_: TensorType) -> Elements | None:
    """One entry an element, known or not, for a short vector or a scalar."""
    if type_.elements is not None or type_.dims is None or len(type_.dims) > 1:
        return type_.elements
    count = type_.dims[0] if type_.dims else 1
    return (None,) * count if isinstance(count, int) and count <= MAX_TRACKED_ELEMENTS else None


def integers(op: Op, inputs: Inputs, name: str, slot: int) -> tuple[int, ...] | None:
    """A list that old opsets give as an attribute and new ones as an input. None if it is left out."""
    if slot >= len(inputs) or inputs[slot] is None:
        return op.attrs.get(name)
    elements = inputs[slot].elements
    if elements is None or None in elements:
        raise Unknown
    return elements  # type: ignore[no-any-return]


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Clash(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def broadcast(left: Dims, right: Dims) -> Dims:
    if left == right or not right or (right == (1,) and left):
        return left
    if not left or left == (1,):
        return right
    extra = len(left) - len(right)
    result: list[Dim] = []
    for a, b in zip((1,) * -extra + left, (1,) * extra + right):
        if a == b or b == 1:
            result.append(a)
        elif a == 1 or a is None:
            result.append(b)
        elif b is None:
            result.append(a)
        else:
            raise Clash(f"cannot broadcast {show_dims(left)} with {show_dims(right)}")
    return tuple(result)


def differ(one: Dim, other: Dim) -> bool:
    return one != other and one is not None and other is not None


def product(dims: Iterable[Dim]) -> int | None:
    total = 1
    for size in dims:
        if not isinstance(size, int):
            return None
        total *= size
    return total
