"""Sizes as the plan writes them: a number, a dimension's name, or [operation, left, right]."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Literal

from graphgear.errors import NoGearError
from graphgear.plan.schema import Formula, Operation, Requirement
from graphgear.sizes.arithmetic import floor_div, maximum, minimum, remainder
from graphgear.sizes.expressions import Atom, Monomial, Size

_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda left, right: 0 if right == 0 else floor_div(left, right),
    "%": lambda left, right: 0 if right == 0 else remainder(left, right),
    "min": minimum,
    "max": maximum,
}


def as_formula(size: Size) -> Formula:
    if isinstance(size, int):
        return size
    return _folded("+", [_term(monomial, coefficient) for monomial, coefficient in size.terms.items()])


def value_of(formula: Formula, sizes: Mapping[str, Size]) -> Size:
    """A number, if the sizes are numbers. Raise `KeyError` if it names a size that is not given."""
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str):
        return sizes[formula]
    return _OPERATIONS[formula.name](value_of(formula.left, sizes), value_of(formula.right, sizes))


def number_of(formula: Formula, sizes: Mapping[str, int]) -> int:
    number = value_of(formula, sizes)
    assert isinstance(number, int)
    return number


def is_met(requirement: Requirement, sizes: Mapping[str, int]) -> bool:
    return any(
        (operator.eq if relation == "==" else operator.le)(number_of(left, sizes), number_of(right, sizes))
        for left, relation, right in requirement.any_of
    )


def require(requirements: Sequence[Requirement], real: Mapping[str, int], request: str) -> None:
    """Refuse a request whose sizes fail one of them."""
    for requirement in requirements:
        if not is_met(requirement, real):
            raise NoGearError(
                f"the model cannot run on {request}: {requirement.message}",
                node=requirement.node,
                fix="Give inputs that the original model takes.",
            )


def _term(monomial: Monomial, coefficient: int) -> Formula:
    numbers: list[Formula] = [coefficient] if coefficient != 1 or not monomial else []
    return _folded("*", [*numbers, *map(_atom, monomial)])


def _atom(atom: Atom) -> Formula:
    return atom.text if atom.kind == "symbol" else Operation(atom.kind, *map(as_formula, atom.operands))


def _folded(operation: Literal["+", "*"], operands: list[Formula]) -> Formula:
    return reduce(lambda left, right: Operation(operation, left, right), operands)
