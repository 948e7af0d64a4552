"""The sizes that a gear serves. They are few enough to try them all, which tells more than interval bounds do."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from graphgear.sizes.conditions import Comparison, Requirement
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Atom, Size, bounds, polynomial, symbols_in, terms_of

_MAX_COMBINATIONS = 1 << 16


class Domain:
    def __init__(self, values: Mapping[Atom, Any]) -> None:
        self.values = dict(values)
        """For each symbol, an ascending array of the values that it may have."""
        self._extremes: dict[Size, tuple[int, int]] = {}
        self._possible: dict[tuple[Comparison, ...], bool] = {}
        self._covered: dict[Size, bool] = {}

    @classmethod
    def up_to(cls, bounds: Mapping[Atom, int]) -> "Domain":
        return cls({symbol: np.arange(symbol.low, bound + 1) for symbol, bound in bounds.items()})

    def covers(self, size: Size) -> bool:
        if size not in self._covered:
            self._covered[size] = symbols_in(size) <= self.values.keys()
        return self._covered[size]

    def decides(self, requirement: Requirement) -> bool:
        return requirement.symbols <= self.values.keys()

    def with_values(self, symbol: Atom, values: Any) -> "Domain":
        return Domain({**self.values, symbol: values})

    def extremes(self, size: Size) -> tuple[int, int]:
        """No value lies outside these. They are the least and the greatest, unless there are too many to try."""
        if isinstance(size, int):
            return size, size
        if size not in self._extremes:
            grid = self._grid(symbols_in(size))
            values = None if grid is None else evaluate(size, grid)
            self._extremes[size] = self._by_terms(size) if values is None else (int(values.min()), int(values.max()))
        return self._extremes[size]

    def is_possible(self, *all_of: Comparison) -> bool:
        """False only if they never hold together."""
        if all_of not in self._possible:
            grid = self._grid(_symbols(all_of))
            if grid is None:
                self._possible[all_of] = all(map(self._may_hold, all_of))
            else:
                self._possible[all_of] = bool(reduce(np.logical_and, [_holds(each, grid) for each in all_of]).any())
        return self._possible[all_of]

    def proves(self, requirement: Requirement) -> bool:
        grid = self._grid(requirement.symbols)
        if grid is not None:
            return bool(meets(requirement, grid).all())
        gaps = [(relation, self.extremes(right - left)) for left, relation, right in requirement.any_of]
        return any(low >= 0 and (relation == "<=" or high == 0) for relation, (low, high) in gaps)

    def under(self, requirement: Requirement) -> "Domain":
        """Without the values that fail a requirement on one symbol. One on several leaves the domain as it is."""
        symbols = requirement.symbols
        if len(symbols) != 1 or not self.decides(requirement):
            return self
        (symbol,) = symbols
        values = self.values[symbol]
        return self.with_values(symbol, values[meets(requirement, {symbol: values})])

    @property
    def is_empty(self) -> bool:
        return not all(values.size for values in self.values.values())

    def _grid(self, symbols: Iterable[Atom]) -> dict[Atom, Any] | None:
        """None if there are too many combinations, or if the values of a symbol are not known."""
        if not self.values.keys() >= (wanted := set(symbols)):
            return None
        columns = {symbol: self.values[symbol] for symbol in wanted}
        if len(columns) > 1 and math.prod(column.size for column in columns.values()) > _MAX_COMBINATIONS:
            return None
        return dict(zip(columns, np.ix_(*columns.values())))

    def _may_hold(self, comparison: Comparison) -> bool:
        low, high = self.extremes(comparison.right - comparison.left)
        return high >= 0 and (comparison.relation == "<=" or low <= 0)

    def _by_terms(self, size: Size) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in terms_of(size).items():
            ends = [coefficient]
            for atom in monomial:
                ends = [end * factor for end in (min(ends), max(ends)) for factor in self._of_atom(atom)]
            low, high = low + min(ends), high + max(ends)
        return max(low, bounds(size)[0]), min(high, bounds(size)[1])

    def _of_atom(self, atom: Atom) -> tuple[int, int]:
        alone = polynomial({(atom,): 1})
        if self._grid(symbols_in(alone)) is not None:
            return self.extremes(alone)
        if atom.kind == "symbol":
            return atom.low, atom.high
        (left_low, left_high), (right_low, right_high) = map(self.extremes, atom.operands)
        if atom.kind in ("min", "max"):
            choose = min if atom.kind == "min" else max
            return choose(left_low, right_low), choose(left_high, right_high)
        if right_low < 0 or left_low < 0:
            return atom.low, atom.high
        if atom.kind == "%":
            return 0, max(min(left_high, right_high - 1), 0)
        return left_low // max(right_high, 1), left_high // max(right_low, 1)


def _symbols(comparisons: Iterable[Comparison]) -> set[Atom]:
    return {symbol for left, _, right in comparisons for size in (left, right) for symbol in symbols_in(size)}


def _holds(comparison: Comparison, grid: Mapping[Atom, Any]) -> Any:
    left, right = evaluate(comparison.left, grid), evaluate(comparison.right, grid)
    return left == right if comparison.relation == "==" else left <= right


def meets(requirement: Requirement, grid: Mapping[Atom, Any]) -> Any:
    return reduce(np.logical_or, [_holds(comparison, grid) for comparison in requirement.any_of])
