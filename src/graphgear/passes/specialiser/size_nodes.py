"""Computing symbolic sizes at run time."""

from collections.abc import Callable
from functools import reduce

from graphgear.core.graph import Value
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.sizes.expressions import Atom, Expr, Monomial, Size, bounds

_FIRST_OPSET_WITH_INTEGER_EXTREMES = 12


class SizeNodes:
    """Writes an expression as nodes on int64 scalars. `read` gives the value of a symbol."""

    def __init__(self, out: Emitter, read: Callable[[Atom], Value]) -> None:
        self._out = out
        self._read = read
        self._made: dict[Expr | Atom, Value] = {}

    def scalar(self, size: Size) -> Value:
        if isinstance(size, int):
            return self._out.constant(size)
        if size not in self._made:
            terms = [self._term(monomial, coefficient) for monomial, coefficient in size.terms.items()]
            self._made[size] = reduce(self._out.Add, terms)
        return self._made[size]

    def vector(self, sizes: list[Size]) -> Value:
        return self._out.stack(list(map(self.scalar, sizes)), 0) if sizes else self._out.constant([])

    def _term(self, monomial: Monomial, coefficient: int) -> Value:
        factors = [*map(self._atom, monomial), self._out.constant(coefficient)]
        return reduce(self._out.Mul, factors)

    def _atom(self, atom: Atom) -> Value:
        if atom not in self._made:
            if atom.kind == "symbol":
                self._made[atom] = self._read(atom)
            elif atom.kind in ("min", "max"):
                self._made[atom] = self._extreme(atom.kind, *map(self.scalar, atom.operands))
            else:
                self._made[atom] = self._divided(atom.kind, *atom.operands)
        return self._made[atom]

    def _extreme(self, kind: str, one: Value, other: Value) -> Value:
        b = self._out
        if b.knowledge.opset >= _FIRST_OPSET_WITH_INTEGER_EXTREMES:
            made: Value = b.op(kind.title(), one, other)
        else:
            made = b.Div(b.op("Add" if kind == "max" else "Sub", b.Add(one, other), b.Abs(b.Sub(one, other))), 2)
        return made

    def _divided(self, kind: str, dividend: Size, divisor: Size) -> Value:
        """Div rounds towards 0, and a division by 0 may kill the process even where its result is never used."""
        b, top, bottom = self._out, self.scalar(dividend), self.scalar(divisor)
        if bounds(divisor)[0] <= 0:
            bottom = self._extreme("max", bottom, b.constant(1))
        if bounds(dividend)[0] < 0:
            is_negative = self._extreme("max", self._extreme("min", b.Neg(top), b.constant(1)), b.constant(0))
            quotient: Value = b.Div(b.Sub(top, b.Mul(is_negative, b.Sub(bottom, 1))), bottom)
        else:
            quotient = b.Div(top, bottom)
        result: Value = quotient if kind == "//" else b.Sub(top, b.Mul(quotient, bottom))
        return result
