"""What can be proved about the order of two sizes. False always means "not proved"."""

from graphgear.sizes.expressions import Atom, Expr, Size, bounds, example_of, polynomial

_DEPTH = 4


def is_at_most(small: Size, large: Size) -> bool:
    """Whether `small <= large` for all values of the symbols."""
    if type(small) is int and type(large) is int:
        return small <= large
    (small_low, small_high), (large_low, large_high) = bounds(small), bounds(large)
    if small_high <= large_low or small_low > large_high:
        return small_high <= large_low
    if example_of(small) > example_of(large):
        return False
    gap = large - small
    return gap >= 0 if isinstance(gap, int) else _is_never_negative(gap, _DEPTH)


def is_less(small: Size, large: Size) -> bool:
    if isinstance(large, int):
        return is_at_most(small, large - 1)  # Adding to a number is quicker.
    return is_at_most(small + 1, large)


def differ(one: Size, other: Size) -> bool:
    """Whether the two are unequal for all values of the symbols."""
    first, second = example_of(one), example_of(other)
    return first != second and is_at_most(1, one - other if first > second else other - one)


def _is_never_negative(size: Size, depth: int) -> bool:
    """Bounds alone miss that `n - min(n, 4)` is never negative. So one atom at a time gives way to its operands."""
    low, high = bounds(size)
    if low >= 0 or high < 0 or depth == 0 or example_of(size) < 0:
        return low >= 0
    assert isinstance(size, Expr)
    compound = [monomial[0] for monomial in size.terms if len(monomial) == 1 and _can_be_opened(monomial[0])]
    if not compound:
        return False
    atom = max(compound, key=lambda atom: (atom.length, atom.text))
    factor = size.terms[(atom,)]
    rest = size - polynomial({(atom,): factor})
    left, right = atom.operands
    if atom.kind == "//":
        # Times its divisor, a quotient is the dividend less a remainder.
        worst_dividend = left - right + 1 if factor > 0 else left
        return _is_never_negative(right * rest + factor * worst_dividend + right - 1, depth - 1)
    cases = (_is_never_negative(rest + factor * operand, depth - 1) for operand in (left, right))
    takes_the_smaller_case = (atom.kind == "min") == (factor > 0)
    return all(cases) if takes_the_smaller_case else any(cases)


def _can_be_opened(atom: Atom) -> bool:
    return atom.kind in ("min", "max") or (atom.kind == "//" and isinstance(atom.operands[1], int))
