"""`--causal`: the input axes that a piece of a prompt changes."""

from collections.abc import Iterator, Mapping

from graphgear.compiler.frontend.bounds import Bounds, is_batch
from graphgear.compiler.frontend.dimensions import DimensionIndex
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.core.graph import Graph
from graphgear.core.types import dims_of
from graphgear.errors import UsageError
from graphgear.plan.routes import Place, sizes_by_place
from graphgear.plan.schema import Dimension


class CausalAxes:
    """`places` have the new positions, `pasts` the carried ones, and `totals` both, as an attention mask has."""

    def __init__(self, main: Graph, gears: list[GearShapes], carry: Mapping[str, str], given: str) -> None:
        index, self._bounds = DimensionIndex(main), Bounds(main, gears)
        dimensions, carried = self._bounds.dimensions.independent, set(carry.values())
        place = index.places[index.spelling(given)][0]
        own = next((each for each in dimensions if place in each.places), None)
        if own is None or any(name in carried for name, _ in own.places):
            raise UsageError(
                f'"{given}" cannot be cut into pieces, as a carried input has it or it follows from other sizes',
                fix="Give --causal the dimension of the new positions, such as sequence_length.",
            )
        self.name, self.places = own.name, own.places
        self._pasts = [each for each in dimensions if all(name in carried for name, _ in each.places)]
        self.pasts = [place for each in self._pasts for place in each.places]
        # A carried input with a default has no dimensions, and may grow on any axis.
        with_default = {each.name for each in main.parameters if each.default is not None} & carried
        self.pasts += [place for place in sizes_by_place(gears[0]) if place[0] in with_default]
        of_outputs = {size for port in main.ports if port.name in carry for size in dims_of(port.type) or ()}
        fed = [each for each in dimensions if each is not own and carried.isdisjoint(name for name, _ in each.places)]
        self._totals = [each for each in fed if each.name in of_outputs or self._is_a_sum(each)]
        self.totals = [place for each in self._totals for place in each.places] + self._derived_totals()
        sizes = list(map(self._bounds.sizes, gears))
        largest_past = max((row[each.name] for row in sizes for each in self._pasts), default=0)
        self.reach = largest_past + 2 * max(row[self.name] for row in sizes)
        """A length that fills the largest cache, and takes several pieces."""

    def prompt_shapes(self, gear: GearShapes, length: int) -> Iterator[GearShapes]:
        """First with one row and no past, and then with the gear's sizes, for a model that needs those."""
        own = self._bounds.sizes(gear)
        one_row = {each.name: 1 for each in self._bounds.dimensions.independent if is_batch(each)}
        for sizes in (own | one_row | {each.name: 0 for each in self._pasts}, own):
            past = max((sizes[each.name] for each in self._pasts), default=0)
            yield self._shapes(gear, sizes | {self.name: length} | {each.name: past + length for each in self._totals})

    def _shapes(self, gear: GearShapes, sizes: Mapping[str, int]) -> GearShapes:
        shapes = self._bounds.shapes(gear, sizes)
        return {name: tuple(size for size in shape if isinstance(size, int)) for name, shape in shapes.items()}

    def _is_a_sum(self, dimension: Dimension) -> bool:
        """Whether every gear gives it the size of a past and the new positions together."""
        rows = list(map(self._bounds.sizes, self._bounds.gears))
        return any(all(row[dimension.name] == row[past.name] + row[self.name] for row in rows) for past in self._pasts)

    def _derived_totals(self) -> list[Place]:
        """Whether such an axis really grows one for one is left to the check."""
        derived = self._bounds.dimensions.derived
        return [place for each in derived if self.name in each.formula.operands for place in each.places]
