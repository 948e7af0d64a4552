"""The value of a size at many bindings of its symbols at once."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from graphgear.sizes.expressions import Atom, Monomial, Size

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": np.floor_divide,
    "%": np.remainder,
    "min": np.minimum,
    "max": np.maximum,
}


def evaluate(size: Size, values: Mapping[Atom, Any]) -> Any:
    """`values` holds an array of int64 for each symbol. The arrays broadcast. A division by 0 gives 0."""
    known = dict(values)

    def of_atom(atom: Atom) -> Any:
        if atom not in known:
            known[atom] = _OPERATIONS[atom.kind](*map(of_size, atom.operands))
        return known[atom]

    def of_size(part: Size) -> Any:
        if isinstance(part, int):
            return np.int64(part)
        return reduce(np.add, map(of_term, part.terms.items()))

    def of_term(term: tuple[Monomial, int]) -> Any:
        monomial, coefficient = term
        factors = list(map(of_atom, monomial))
        if coefficient != 1 or not factors:
            factors.append(np.int64(coefficient))
        return reduce(np.multiply, factors)

    with np.errstate(divide="ignore"):
        return of_size(size)
