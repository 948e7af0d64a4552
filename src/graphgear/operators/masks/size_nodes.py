"""Computing symbolic sizes at run time."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphgear.core.graph import Value
from graphgear.core.opsets import FIRST_OPSET_WITH_INTEGER_EXTREMES
from graphgear.sizes.arithmetic import one_if_less, one_if_unequal
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.expressions import Atom, Expr, Monomial, Size, bounds, product


class SizeNodes:
    """Writes an expression as nodes on int64, with the `ir.Builder` that it is given.

    `read` gives the value of a symbol. That may be any tensor, and the result is then computed for each element.
    """

    def __init__(self, builder: Any, opset: int, read: Callable[[Atom], Value]) -> None:
        self._b = builder
        self._opset = opset
        self._read = read
        self._made: dict[Expr | Atom, Value] = {}

    def of(self, size: Size) -> Value:
        if isinstance(size, int):
            number: Value = self._b.value(size)
            return number
        if size not in self._made:
            terms = [self._term(monomial, coefficient) for monomial, coefficient in size.terms.items()]
            self._made[size] = reduce(self._b.Add, terms)
        return self._made[size]

    def vector(self, sizes: Sequence[Size]) -> Value:
        b = self._b
        if all(isinstance(size, int) for size in sizes):
            made: Value = b.value(np.array(sizes, np.int64))
        else:
            made = b.Concat(*(b.Reshape(self.of(size), [1]) for size in sizes), axis=0)
        return made

    def _term(self, monomial: Monomial, coefficient: int) -> Value:
        factors = [self._atom(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self.of(coefficient))
        return reduce(self._b.Mul, factors)

    def _atom(self, atom: Atom) -> Value:
        if atom not in self._made:
            if atom.kind == "symbol":
                self._made[atom] = self._read(atom)
            elif atom.kind in ("min", "max"):
                self._made[atom] = self._extreme(atom.kind, *map(self.of, atom.operands))
            else:
                self._made[atom] = self._divided(atom.kind, *atom.operands)
        return self._made[atom]

    def _extreme(self, kind: str, one: Value, other: Value) -> Value:
        b = self._b
        if self._opset >= FIRST_OPSET_WITH_INTEGER_EXTREMES:
            made: Value = b.op(kind.title(), one, other)
        else:
            made = b.Div(b.op("Add" if kind == "max" else "Sub", b.Add(one, other), b.Abs(b.Sub(one, other))), 2)
        return made

    def _divided(self, kind: str, dividend: Size, divisor: Size) -> Value:
        """Div rounds towards 0, and a division by 0 may kill the process even where its result is never used."""
        b, top, bottom = self._b, self.of(dividend), self.of(divisor)
        if bounds(divisor)[0] <= 0:
            bottom = self._extreme("max", bottom, self.of(1))
        if bounds(dividend)[0] < 0:
            is_negative = self._extreme("max", self._extreme("min", b.Neg(top), self.of(1)), self.of(0))
            quotient = b.Div(b.Sub(top, b.Mul(is_negative, b.Sub(bottom, 1))), bottom)
        else:
            quotient = b.Div(top, bottom)
        result: Value = quotient if kind == "//" else b.Sub(top, b.Mul(quotient, bottom))
        return result


def one_if_unmet(requirement: Requirement) -> Size:
    return product(
        one_if_unequal(left, right) if relation == "==" else one_if_less(right, left)
        for left, relation, right in requirement.any_of
    )
