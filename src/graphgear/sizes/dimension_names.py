"""What a dimension's name says about its size: nothing, that it is a size of its own, or how it follows from others."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from graphgear.sizes.expressions import Expr, symbol, symbols_in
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
        text = f"{loose['cached']} + {loose['new']}" if loose and loose["new"] in symbols else name
        size = evaluate_formula(text, symbols)
        if isinstance(size, Expr):
            operands = tuple(sorted(atom.text for atom in symbols_in(size)))
            formulas[name] = Formula(text, operands, is_binding=loose is None)
    return formulas
