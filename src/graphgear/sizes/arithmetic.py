"""Division, remainder, minimum and maximum of sizes, simplified as far as is cheap. Division rounds down."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

from graphgear.sizes.expressions import (
    Atom,
    AtomKind,
    Expr,
    Monomial,
    Size,
    application,
    bounds,
    polynomial,
    terms_of,
)
from graphgear.sizes.ordering import differ, is_at_most


def floor_div(dividend: Size, divisor: Size) -> Size:
    """The result holds wherever the divisor is not 0."""
    if isinstance(divisor, int):
        if isinstance(dividend, int):
            return dividend // divisor
        if divisor == 1:
            return dividend
        return _divided_by_number(-dividend, -divisor) if divisor < 0 else _divided_by_number(dividend, divisor)
    if (exact := _exact_quotient(dividend, divisor)) is not None:
        return exact
    if cancelled := _cancelled(dividend, divisor):
        return floor_div(cancelled.dividend, cancelled.divisor)
    low, high = bounds(dividend)
    if low >= 0 and divisor.low >= 0:
        return application("//", dividend, divisor, low // divisor.high, high // max(divisor.low, 1))
    largest = max(-low, high)
    return application("//", dividend, divisor, -largest, largest)


def ceil_div(dividend: Size, divisor: Size) -> Size:
    """For a divisor above 0."""
    return floor_div(dividend + divisor - 1, divisor)


def remainder(dividend: Size, divisor: Size) -> Size:
    """It has the divisor's sign, as in Python."""
    if isinstance(divisor, Expr):
        if _exact_quotient(dividend, divisor) is not None:
            return 0
        if cancelled := _cancelled(dividend, divisor):
            return cancelled.factor * remainder(cancelled.dividend, cancelled.divisor)
        return application("%", dividend, divisor, min(divisor.low + 1, 0), max(divisor.high - 1, 0))
    if divisor < 0:
        return -remainder(-dividend, -divisor)
    rest = polynomial({monomial: _reduced(monomial, c, divisor) for monomial, c in terms_of(dividend).items()})
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return rest - low // divisor * divisor
    return application("%", rest, divisor, 0, divisor - 1)


def truncated_div(dividend: Size, divisor: Size) -> Size:
    """Rounding towards 0, as C does. For a divisor above 0."""
    if bounds(dividend)[0] >= 0:
        return floor_div(dividend, divisor)
    return floor_div(maximum(dividend, 0), divisor) - floor_div(maximum(-dividend, 0), divisor)


def absolute(size: Size) -> Size:
    return maximum(size, -size)


def one_if_less(small: Size, large: Size) -> Size:
    """And otherwise 0."""
    if bounds(small)[0] >= bounds(large)[1]:
        return 0
    return 1 if bounds(small)[1] < bounds(large)[0] else clamp(large - small, 0, 1)


def one_if_unequal(one: Size, other: Size) -> Size:
    if one == other or differ(one, other):
        return 0 if one == other else 1
    return minimum(absolute(one - other), 1)


def minimum(one: Size, other: Size) -> Size:
    if is_at_most(one, other):
        return one
    return other if is_at_most(other, one) else _extreme("min", min, one, other)


def maximum(one: Size, other: Size) -> Size:
    if is_at_most(other, one):
        return one
    return other if is_at_most(one, other) else _extreme("max", max, one, other)


def clamp(size: Size, low: Size, high: Size) -> Size:
    """`high` wins where the two cross."""
    return minimum(maximum(size, low), high)


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    """Put values, which keep to the symbols' bounds, in the place of symbols."""
    if isinstance(size, int):
        return size
    total: Size = 0
    for monomial, coefficient in size.terms.items():
        term: Size = coefficient
        for atom in monomial:
            term *= _substituted(atom, values)
        total += term
    return total


OPERATIONS: Mapping[str, Callable[[Size, Size], Size]] = {
    "//": floor_div,
    "%": remainder,
    "min": minimum,
    "max": maximum,
}


def _substituted(atom: Atom, values: Mapping[Atom, Size]) -> Size:
    if atom.kind == "symbol":
        return values[atom] if atom in values else polynomial({(atom,): 1})
    left, right = atom.operands
    return OPERATIONS[atom.kind](substitute(left, values), substitute(right, values))


def _extreme(kind: AtomKind, choose: Callable[[int, int], int], one: Size, other: Size) -> Size:
    left, right = sorted((one, other), key=lambda size: (isinstance(size, int), str(size)))
    if isinstance(right, int) and (inner := _as_limited(left)) and inner.kind == kind:
        return OPERATIONS[kind](inner.size, choose(inner.limit, right))
    if isinstance(right, int) and (number := terms_of(left).get((), 0)):
        return _extreme(kind, choose, left - number, right - number) + number
    (left_low, left_high), (right_low, right_high) = bounds(left), bounds(right)
    return application(kind, left, right, choose(left_low, right_low), choose(left_high, right_high))


class _Limited(NamedTuple):
    """The minimum or the maximum of a size and a number."""

    kind: AtomKind
    size: Size
    limit: int


def _as_limited(size: Size) -> _Limited | None:
    """Reads max(n, 2) + 1 as max(n + 1, 3). Keeping such limits outermost lets a chain of them become one."""
    number = terms_of(size).get((), 0)
    rest = size - number
    atom = rest.atom if isinstance(rest, Expr) else None
    if atom is None or atom.kind not in ("min", "max") or not isinstance(atom.operands[1], int):
        return None
    return _Limited(atom.kind, atom.operands[0] + number, atom.operands[1] + number)


def _reduced(monomial: Monomial, coefficient: int, divisor: int) -> int:
    """What stays of a term when multiples of the divisor are taken out. A symbol's term goes whole or not at all."""
    return coefficient % divisor if not monomial or coefficient % divisor == 0 else coefficient


def _divided_by_number(dividend: Size, divisor: int) -> Size:
    if limited := _as_limited(dividend):
        return OPERATIONS[limited.kind](floor_div(limited.size, divisor), limited.limit // divisor)
    rest = {monomial: _reduced(monomial, c, divisor) for monomial, c in terms_of(dividend).items()}
    whole = polynomial({monomial: (c - rest[monomial]) // divisor for monomial, c in terms_of(dividend).items()})
    common = math.gcd(divisor, *(coefficient for monomial, coefficient in rest.items() if monomial))
    left, divisor = polynomial({monomial: c // common for monomial, c in rest.items()}), divisor // common
    if isinstance(left, int):
        return whole + left // divisor
    for monomial, coefficient in left.terms.items():
        # Two divisions in a row are one: (a // 2 + b) // 3 is (a + 2 * b) // 6.
        if coefficient == 1 and len(monomial) == 1 and monomial[0].kind == "//":
            inner_dividend, inner_divisor = monomial[0].operands
            if isinstance(inner_divisor, int):
                others = left - polynomial({monomial: 1})
                return whole + floor_div(inner_dividend + inner_divisor * others, inner_divisor * divisor)
    return whole + application("//", left, divisor, left.low // divisor, left.high // divisor)


class _Cancelled(NamedTuple):
    factor: Size
    dividend: Size
    divisor: Size


def _cancelled(dividend: Size, divisor: Expr) -> _Cancelled | None:
    """Both without an expression that is a factor of each. So (batch * n) // (2 * batch) becomes n // 2."""
    number = math.gcd(*divisor.terms.values())
    without_number = polynomial({monomial: c // number for monomial, c in divisor.terms.items()})
    shared = reduce(operator.and_, map(Counter, [*divisor.terms, *terms_of(dividend)]))
    for factor in (without_number, polynomial({tuple(shared.elements()): 1})):
        if isinstance(factor, Expr):
            top, bottom = _exact_quotient(dividend, factor), _exact_quotient(divisor, factor)
            if top is not None and bottom is not None:
                return _Cancelled(factor, top, bottom)
    return None


def _exact_quotient(dividend: Size, divisor: Expr) -> Size | None:
    """Long division. None if it leaves a remainder."""
    quotient: Size = 0
    leading = max(divisor.terms, key=_degree_order)
    while dividend != 0:
        terms = terms_of(dividend)
        top = max(terms, key=_degree_order)
        atoms = list(top)
        for atom in leading:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        coefficient, left_over = divmod(terms[top], divisor.terms[leading])
        if left_over:
            return None
        step = polynomial({tuple(atoms): coefficient})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def _degree_order(monomial: Monomial) -> tuple[int, list[tuple[str, int, int]]]:
    return len(monomial), [(atom.text, atom.low, atom.high) for atom in monomial]
