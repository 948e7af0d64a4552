"""What a node asks of its sizes in order to run."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from graphgear.sizes.expressions import Atom, Size, symbols_in
from graphgear.sizes.ordering import differ, is_at_most, is_less


class Comparison(NamedTuple):
    left: Size
    relation: Literal["==", "<="]
    right: Size

    @property
    def always_holds(self) -> bool:
        return self.left == self.right or (self.relation == "<=" and is_at_most(self.left, self.right))

    @property
    def never_holds(self) -> bool:
        return differ(self.left, self.right) if self.relation == "==" else is_less(self.right, self.left)


def equal(left: Size, right: Size) -> Comparison:
    return Comparison(left, "==", right)


def at_most(small: Size, large: Size) -> Comparison:
    return Comparison(small, "<=", large)


class Requirement(NamedTuple):
    """A node runs only if one of these holds."""

    any_of: tuple[Comparison, ...]
    message: str
    """In it, {0} stands for the sizes of the node's first operand, and so on."""

    @property
    def symbols(self) -> set[Atom]:
        return {atom for left, _, right in self.any_of for size in (left, right) for atom in symbols_in(size)}

    def holds(self, number: Callable[[Size], Size]) -> bool:
        """`number` gives the value of a size."""
        return any(
            Comparison(number(left), relation, number(right)).always_holds for left, relation, right in self.any_of
        )
