"""What a dimension's name says about its size: nothing, that it is a size of its own, or how it follows from others."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from graphgear.sizes.expressions import Expr, Size, symbol, symbols_in
from graphgear.sizes.formulas import evaluate_formula

_PLACEHOLDER = re.compile(r"[?*_.\s-]*|-\d+|none|null|nan|unk|unknown|undefined|dynamic|any", re.IGNORECASE)
_CACHE_PLUS_ONE = re.compile(r"(?P<cached>past_?(?P<new>\w*)) *\+ *1")


@dataclass(frozen=True)
class Formula:
    text: str
    """For `evaluate_formula`."""
    operands: tuple[str, ...]
    """The dimensions that its value depends on. None of them has a formula itself."""
    is_binding: bool = True
    """False where exporters are known to write it loosely. It then only gives the size if nothing else does."""
    literal: "Formula | None" = None
    """If `text` is the loose reading of a name, the name as it stands."""

    @property
    def readings(self) -> list["Formula"]:
        return [self] if self.literal is None else [self, self.literal]

    def size(self, sizes: Mapping[str, int]) -> int | None:
        """None if an operand is missing, or if it divides by zero."""
        size = evaluate_formula(self.text, sizes)
        return size if isinstance(size, int) else None

    def allows(self, size: int, sizes: Mapping[str, int]) -> bool:
        """A name such as "n/2" does not say which way it rounds."""
        if not self.is_binding or self.size(sizes) in (size, None):
            return True
        return size == evaluate_formula(f"ceil({self.text})", sizes)


def is_placeholder(name: str) -> bool:
    """Whether the name only means "unknown", so that two axes which have it need not be equal."""
    return _PLACEHOLDER.fullmatch(name.strip()) is not None


def find_formulas(names: Collection[str]) -> dict[str, Formula]:
    """The dimensions that follow from others among `names`."""
    symbols = {name: symbol(name) for name in names if name.isidentifier() and not is_placeholder(name)}
    formulas = {}
    for name in names:
        if name.strip().isidentifier():
            continue
        # Older decoder exports call the mask's length "past_sequence_length + 1" even if they take many new tokens.
        loose = _CACHE_PLUS_ONE.fullmatch(name)
        formula = _formula(name, symbols, is_binding=loose is None)
        if formula is not None and loose and loose["new"] in symbols:
            formula = _formula(f"{loose['cached']} + {loose['new']}", symbols, is_binding=False, literal=formula)
        if formula is not None:
            formulas[name] = formula
    return formulas


def _formula(
    text: str, symbols: Mapping[str, Size], *, is_binding: bool, literal: Formula | None = None
) -> Formula | None:
    size = evaluate_formula(text, symbols)
    if not isinstance(size, Expr):
        return None
    return Formula(text, tuple(sorted(atom.text for atom in symbols_in(size))), is_binding, literal)
