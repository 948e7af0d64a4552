"""Elementwise operators on what is known of integers, which is how models compute shapes. Booleans are 0 and 1."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphgear.core.types import Elements, TensorType, is_tracked
from graphgear.operators.call import OpCall, element_array, fitting, with_elements
from graphgear.sizes import arithmetic
from graphgear.sizes.expressions import Expr, Size, bounds
from graphgear.sizes.ordering import is_at_most

_EXACT_IN_DOUBLE = 2**53


class OnIntegers(NamedTuple):
    function: Callable[..., Size | None]
    survives_overflow: bool = False
    """True of sums and products: they come out right if their result fits, however an operand wrapped around."""


def with_computed_elements(call: OpCall, result: TensorType, operation: OnIntegers | None) -> TensorType:
    if operation is None or not is_tracked(result) or not all(map(is_tracked, call.types)):
        return result
    read = call.wrapping_elements if operation.survives_overflow else call.elements
    columns = [_broadcast(read(slot), type_.dims, result.shape or ()) for slot, type_ in enumerate(call.types)]
    elements = [None if None in row else operation.function(*row) for row in zip(*columns)]
    return with_elements(result, [e if isinstance(e, Expr) else fitting(e, result.dtype) for e in elements])


def _broadcast(elements: Elements, shape: tuple[int, ...], target: tuple[int, ...]) -> Elements:
    count = math.prod(target)
    if len(elements) in (1, count):
        return elements * count if len(elements) == 1 else elements
    return tuple(np.broadcast_to(element_array(elements, shape), target).flat)


def divide(dividend: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    if is_at_most(0, divisor):
        return arithmetic.truncated_div(dividend, divisor)
    return -arithmetic.truncated_div(dividend, -divisor) if is_at_most(divisor, 0) else None


def remainder(dividend: Size, divisor: Size) -> Size | None:
    return None if divisor == 0 else arithmetic.remainder(dividend, divisor)


def c_remainder(dividend: Size, divisor: Size) -> Size | None:
    """It has the dividend's sign. onnxruntime works it out in floating point."""
    quotient = divide(dividend, divisor)
    is_exact = max(abs(end) for size in (dividend, divisor) for end in bounds(size)) < _EXACT_IN_DOUBLE
    return dividend - quotient * divisor if quotient is not None and is_exact else None


def choose(condition: Size, if_true: Size, if_false: Size) -> Size:
    return if_false + condition * (if_true - if_false)


def least(*sizes: Size) -> Size:
    return reduce(arithmetic.minimum, sizes)


def greatest(*sizes: Size) -> Size:
    return reduce(arithmetic.maximum, sizes)
