"""How a size grows with a dimension: so many positions for each of its own, in a pattern that repeats."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Atom, Size, symbols_in, terms_of


class Growth(NamedTuple):
    scale: Fraction
    period: int
    """A dimension that is longer by this makes the size longer by `scale * period`, a whole number."""
    settled_from: int = 0
    """That holds from this size of the dimension on."""


@lru_cache(1024)
def growth_of(size: Size, dimension: Atom) -> Growth | None:
    """None if it does not grow evenly, or depends on another symbol."""
    if not symbols_in(size) <= {dimension}:
        return None
    scale, period, settled_from = Fraction(0), 1, 0
    for monomial, coefficient in terms_of(size).items():
        if monomial:
            if len(monomial) > 1 or (part := _of_atom(monomial[0], dimension)) is None:
                return None
            scale += coefficient * part.scale
            period, settled_from = math.lcm(period, part.period), max(settled_from, part.settled_from)
    return Growth(scale, period, settled_from)


@lru_cache(1024)
def least_surplus(size: Size, dimension: Atom) -> Fraction:
    """The least by which a size that grows evenly exceeds `scale` times the dimension. It is often negative."""
    growth = growth_of(size, dimension)
    assert growth is not None
    return _surpluses(size, dimension, growth)[0]


def _surpluses(size: Size, dimension: Atom, growth: Growth) -> tuple[Fraction, Fraction]:
    lengths, scale = growth.settled_from + np.arange(growth.period), growth.scale
    found = evaluate(size, {dimension: lengths}) * scale.denominator - lengths * scale.numerator
    return Fraction(int(found.min()), scale.denominator), Fraction(int(found.max()), scale.denominator)


def _of_atom(atom: Atom, dimension: Atom) -> Growth | None:
    if atom.kind == "symbol":
        return Growth(Fraction(1), 1)
    left, right = atom.operands
    one, other = growth_of(left, dimension), growth_of(right, dimension)
    if one is None or other is None:
        return None
    if atom.kind in ("//", "%"):
        if not isinstance(right, int) or right <= 0:
            return None
        period = one.period * (one.scale * one.period / right).denominator
        return Growth(one.scale / right if atom.kind == "//" else Fraction(0), period, one.settled_from)
    period, settled_from = math.lcm(one.period, other.period), max(one.settled_from, other.settled_from)
    if one.scale != other.scale:  # The one that grows faster overtakes the other for good.
        (slow, slow_size), (fast, fast_size) = sorted([(one, left), (other, right)], key=lambda pair: pair[0].scale)
        lead = _surpluses(slow_size, dimension, slow)[1] - _surpluses(fast_size, dimension, fast)[0]
        settled_from = max(settled_from, math.ceil(lead / (fast.scale - slow.scale)))
    return Growth((max if atom.kind == "max" else min)(one.scale, other.scale), period, settled_from)
