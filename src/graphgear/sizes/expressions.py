"""Integer expressions as polynomials. Equal expressions are one object, and one that is a number is a plain `int`.

A polynomial's variables are *atoms*: symbols, and the quotients, remainders, minima and maxima that cannot be
multiplied out. `sizes.arithmetic` makes and simplifies those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Final, Literal, TypeAlias
from weakref import WeakValueDictionary

LARGEST_SIZE: Final = 2**31 - 1
"""No axis is taken to be longer."""
LARGEST_INT64: Final = 2**63 - 1
INT64_RANGE: Final = (-(2**63), LARGEST_INT64)

_MAX_TERMS = 256

Monomial: TypeAlias = tuple["Atom", ...]
"""A product of atoms, sorted. The empty one stands for 1."""
AtomKind: TypeAlias = Literal["symbol", "//", "%", "min", "max"]


class TooComplex(ArithmeticError):
    """Multiplying out would give more terms than are worth keeping."""


class Atom:
    """Its value lies between `low` and `high`, both included. A symbol has no operands, and its text is its name."""

    __slots__ = ("__weakref__", "example", "high", "kind", "length", "low", "operands", "text")

    def __init__(self, kind: AtomKind, operands: tuple[Size, ...], text: str, low: int, high: int) -> None:
        self.kind = kind
        self.operands = operands
        self.text = text
        self.low = low
        self.high = high
        self.length: int = 1 + sum(operand.length for operand in operands if isinstance(operand, Expr))
        self.example: int = _ON_NUMBERS[kind](*map(example_of, operands)) if operands else high


class Expr:
    """A size that is not a number. `+`, `-` and `*` work on it, and its value lies between `low` and `high`."""

    __slots__ = ("__weakref__", "_symbols", "example", "high", "length", "low", "terms")

    def __init__(self, terms: dict[Monomial, int], low: int, high: int) -> None:
        self.terms: Mapping[Monomial, int] = terms
        """Each monomial with its coefficient, which is never 0."""
        self.low = low
        self.high = high
        self.length: int = sum([atom.length for monomial in terms for atom in monomial])
        """How many atoms it takes to write it down."""
        self.example: int = sum([math.prod(map(_EXAMPLE, monomial), start=c) for monomial, c in terms.items()])
        """Its value where each symbol is at its largest. One example is enough to refute a claim about all values."""
        self._symbols: frozenset[Atom] | None = None

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return polynomial(terms)

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        terms: dict[Monomial, int] = {}
        for ours, our_coefficient in self.terms.items():
            for theirs, their_coefficient in terms_of(other).items():
                monomial = tuple(sorted(ours + theirs, key=_ATOM_ORDER)) if theirs else ours
                terms[monomial] = terms.get(monomial, 0) + our_coefficient * their_coefficient
        return polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return 0 if other is self else self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is one and nothing more."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def __str__(self) -> str:
        # What is added comes before what is taken away, and the number after the rest.
        terms = sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], [a.text for a in term[0]]))
        text = ""
        for monomial, coefficient in terms:
            sign = "-" if coefficient < 0 else "+"
            term = _show_term(monomial, abs(coefficient), is_negated=not text and coefficient < 0)
            text += f" {sign} {term}" if text else sign.strip("+") + term
        return text

    def __repr__(self) -> str:
        return str(self)


Size: TypeAlias = int | Expr

_ATOM_ORDER = attrgetter("text", "low", "high")
_EXAMPLE = attrgetter("example")
_ON_NUMBERS: Mapping[AtomKind, Callable[[int, int], int]] = {
    "//": lambda dividend, divisor: dividend // (divisor or 1),
    "%": lambda dividend, divisor: dividend % (divisor or 1),
    "min": min,
    "max": max,
}
_ATOMS: WeakValueDictionary[object, Atom] = WeakValueDictionary()
_EXPRESSIONS: WeakValueDictionary[object, Expr] = WeakValueDictionary()


def symbol(name: str, low: int = 0, high: int = LARGEST_SIZE) -> Size:
    """Symbols with the same name and bounds are the same."""
    return _atom_expression("symbol", (), name, low, high)


def application(kind: AtomKind, left: Size, right: Size, low: int, high: int) -> Size:
    """An operation as an atom, exactly as it is given."""
    text = f"{kind}({left}, {right})" if kind in ("min", "max") else f"{_grouped(left)} {kind} {_grouped(right)}"
    return _atom_expression(kind, (left, right), text, low, high)


def polynomial(terms: Mapping[Monomial, int]) -> Size:
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if not any(kept):
        return kept.get((), 0)
    if len(kept) > _MAX_TERMS:
        raise TooComplex
    key = frozenset(kept.items())
    expression = _EXPRESSIONS.get(key)
    if expression is None:
        low = high = 0
        for monomial, coefficient in kept.items():
            term_low, term_high = _term_bounds(monomial, coefficient)
            low, high = low + term_low, high + term_high
        expression = _EXPRESSIONS[key] = Expr(kept, low, high)
    return expression


def terms_of(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): size}


def bounds(size: Size) -> tuple[int, int]:
    return (size.low, size.high) if isinstance(size, Expr) else (size, size)


def example_of(size: Size) -> int:
    return size.example if isinstance(size, Expr) else size


def product(sizes: Iterable[Size]) -> Size:
    """The numbers are multiplied first, as each step with an expression makes a new one."""
    number, expressions = 1, []
    for size in sizes:
        if isinstance(size, Expr):
            expressions.append(size)
        else:
            number *= size
    return math.prod(expressions) * number


def have_equal_products(one: Iterable[Size], other: Iterable[Size]) -> bool:
    """Factors that both have need not be multiplied out."""
    only_one, only_other = [], list(other)
    for size in one:
        if size in only_other:
            only_other.remove(size)
        else:
            only_one.append(size)
    return product(only_one) == product(only_other)


def symbols_in(size: Size) -> frozenset[Atom]:
    if not isinstance(size, Expr):
        return frozenset()
    if size._symbols is None:
        atoms = {atom for monomial in size.terms for atom in monomial}
        inner = [symbols_in(operand) for atom in atoms for operand in atom.operands]
        size._symbols = frozenset(atom for atom in atoms if atom.kind == "symbol").union(*inner)
    return size._symbols


def _atom_expression(kind: AtomKind, operands: tuple[Size, ...], text: str, low: int, high: int) -> Size:
    if low == high:
        return low
    key = (kind, operands, text, low, high)
    atom = _ATOMS.get(key)
    if atom is None:
        atom = _ATOMS[key] = Atom(kind, operands, text, low, high)
    return polynomial({(atom,): 1})


def _term_bounds(monomial: Monomial, coefficient: int) -> tuple[int, int]:
    low = high = coefficient
    for atom in monomial:
        corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
        low, high = min(corners), max(corners)
    return low, high


def _show_term(monomial: Monomial, coefficient: int, *, is_negated: bool) -> str:
    numbers = [str(coefficient)] if coefficient != 1 or not monomial else []
    stands_alone = len(numbers) + len(monomial) == 1 and not is_negated
    atoms = [f"({atom.text})" if atom.kind in ("//", "%") and not stands_alone else atom.text for atom in monomial]
    return " * ".join(numbers + atoms)


def _grouped(size: Size) -> str:
    is_one_word = not isinstance(size, Expr) or (size.atom is not None and size.atom.kind not in ("//", "%"))
    return str(size) if is_one_word else f"({size})"
