"""The value of a size at many bindings of its symbols at once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphgear.sizes.expressions import Atom, Size, terms_of

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": np.floor_divide,
    "%": np.remainder,
    "min": np.minimum,
    "max": np.maximum,
}


def evaluate(size: Size, values: Mapping[Atom, Any]) -> Any:
    """`values` holds an array of int64 for each symbol. The arrays broadcast. A division by 0 gives 0."""
    if isinstance(size, int):
        return np.int64(size)
    known = dict(values)

    def of_atom(atom: Atom) -> Any:
        if atom not in known:
            known[atom] = _OPERATIONS[atom.kind](*map(of_size, atom.operands))
        return known[atom]

    def of_size(part: Size) -> Any:
        total = np.int64(0)
        for monomial, coefficient in terms_of(part).items():
            term = np.int64(coefficient)
            for atom in monomial:
                term = term * of_atom(atom)
            total = total + term
        return total

    with np.errstate(divide="ignore"):
        return of_size(size)
