"""`--on-miss mask`: which dimensions are bounds, one analysis for the gears that agree on the others, and the gears."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphgear.base.limits import LARGEST_SPLIT
from graphgear.compiler.dimensions import DimensionIndex, InputDimensions, Place, confirmed_dimensions, place_name
from graphgear.compiler.gears import GearShapes
from graphgear.compiler.specialising import input_types
from graphgear.compiler.switches import Setting, untied, with_setting
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GearError, MaskError
from graphgear.passes.masking.analysis import Symbolic, analyse
from graphgear.passes.masking.gear import GearMasker, MaskedGear
from graphgear.passes.masking.inner_sizes import InnerGears
from graphgear.passes.masking.spelling import ElementwiseAxes
from graphgear.passes.reach.analysis import row_axis
from graphgear.passes.reach.tracks import Track
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.routes import sizes_by_place
from graphgear.plan.schema import Dimension
from graphgear.sizes.expressions import Size
from graphgear.sizes.formulas import evaluate_formula


class Bounds:
    """The gears' sizes on the dimensions that the model leaves free."""

    def __init__(
        self, main: Graph, gears: list[GearShapes], exact: Collection[str] = (), read_together: Sequence[set[str]] = ()
    ) -> None:
        self.gears = gears
        confirmed = confirmed_dimensions(main, gears)
        independent = confirmed.independent
        if read_together:
            independent = [part for dimension in independent for part in untied(dimension, read_together)]
        self.dimensions = InputDimensions(independent + _of_unranked(main, gears[0]), confirmed.derived)
        self.exact = _places(main, gears[0], exact)
        self.batches = {dimension.name for dimension in self.dimensions.independent if is_batch(dimension)}
        """The dimensions that are analysed far past their bounds, to learn whether they may be split."""
        self.never_empty: set[str] = set()

    def sizes(self, gear: GearShapes) -> dict[str, int]:
        return {each.name: gear[each.places[0][0]][each.places[0][1]] for each in self.dimensions.independent}

    def masked(self, gear: GearShapes) -> list[Dimension]:
        sizes = self.sizes(gear)
        return [d for d in self.dimensions.independent if sizes[d.name] > 1 and self.exact.isdisjoint(d.places)]

    def shapes(self, gear: GearShapes, sizes: Mapping[str, Size]) -> dict[str, tuple[Size, ...]]:
        """The gear's shapes, with other sizes for some dimensions."""
        every = {**self.sizes(gear), **sizes}
        at: dict[Place, Size] = {place: every[d.name] for d in self.dimensions.independent for place in d.places}
        for derived in self.dimensions.derived:
            if (size := evaluate_formula(derived.formula.text, every)) is not None:
                at |= dict.fromkeys(derived.places, size)
        return {
            name: tuple(at.get((name, axis), size) for axis, size in enumerate(shape)) for name, shape in gear.items()
        }

    def family(self, gear: GearShapes) -> object:
        """Gears of one family differ only in their bounds."""
        names = tuple(dimension.name for dimension in self.masked(gear))
        return names, tuple(self.shapes(gear, dict.fromkeys(names, LARGEST_SPLIT)).values())


class AnalysedGear(NamedTuple):
    symbolic: Symbolic
    masked: MaskedGear


class MaskCompiler:
    def __init__(
        self,
        shared: Program,
        bounds: Bounds,
        specialiser: Specialiser,
        own: ElementwiseAxes,
        inner_gears: InnerGears | None = None,
        on_host: Collection[str] = (),
        carry: Mapping[str, str] | None = None,
    ) -> None:
        self._shared = shared
        self.bounds = bounds
        self.knowledge = specialiser.knowledge
        self._own = own
        self._masker = GearMasker(specialiser.knowledge, own, on_host)
        self._inner_gears = inner_gears or {}
        self._carry = carry or {}
        self._analyses: dict[object, Symbolic] = {}
        self.gears: list[AnalysedGear] = []
        """What is known of each gear that was made so far."""

    def make(
        self, gear: GearShapes, fillers: Mapping[str, float] | None = None, setting: Setting | None = None
    ) -> Program:
        """With `fillers`, only what is learnt on the way is of use, as `GearMasker.run` says."""
        try:
            self.gears.append(self._analysed(gear, fillers, setting or {}, may_split=True))
        except MaskError:
            if not any(dimension.name in self.bounds.batches for dimension in self.bounds.masked(gear)):
                raise
            # Arithmetic on sizes in a narrow type may be exact only for batches as small as the gears'.
            self.gears.append(self._analysed(gear, fillers, setting or {}, may_split=False))
        return self.gears[-1].masked.program

    def require_inner_gears_used(self) -> None:
        inner = {atom.text: each for gear in self.gears for atom, each in gear.symbolic.inner.items()}
        listed = f"Its inner sizes are: {', '.join(inner)}." if inner else "It has none, so leave --inner-dim out."
        for name, gears in self._inner_gears.items():
            if name is None and not any(each.gears == tuple(gears) for each in inner.values()):
                raise GearError("no inner size of the model lacks a bound, so --inner-dim needs a name", fix=listed)
            if name is not None and not any(name in (text, text.rpartition(":")[0]) for text in inner):
                raise GearError(f'the model has no inner size "{name}"', fix=listed)

    def _analysed(
        self, gear: GearShapes, fillers: Mapping[str, float] | None, setting: Setting, *, may_split: bool
    ) -> AnalysedGear:
        bounds, family = self.bounds, self.bounds.family(gear)
        key = (family, may_split, *setting.values())
        if key not in self._analyses:
            rows = [bounds.sizes(other) for other in bounds.gears if bounds.family(other) == family]
            largest = {
                dimension.name: max(
                    LARGEST_SPLIT if may_split and dimension.name in bounds.batches else 0,
                    *(row[dimension.name] for row in rows),
                )
                for dimension in bounds.masked(gear)
            }
            inputs_for = partial(self._input_types, gear)
            self._analyses[key] = analyse(
                with_setting(self._shared, setting),
                inputs_for,
                largest,
                self.knowledge.options,
                self._own,
                self._inner_gears,
                self._carry,
                bounds.never_empty,
            )
        symbolic = self._analyses[key]
        return AnalysedGear(symbolic, self._masker.run(symbolic, bounds.sizes(gear), gear, fillers))

    def _input_types(self, gear: GearShapes, sizes: Mapping[str, Size]) -> dict[str, TensorType]:
        return input_types(self._shared, self.bounds.shapes(gear, sizes))


def is_batch(dimension: Dimension) -> bool:
    """Whether splitting is worth looking into. The analysis decides whether it is right."""
    return "batch" in dimension.name.casefold() or all(axis == 0 for _, axis in dimension.places)


def independent_rows(gear: AnalysedGear, name: str) -> dict[str, int] | None:
    """If each position on a dimension gives its own part of every output, the axis on which each output has it."""
    atom, masked = gear.symbolic.symbols[name], gear.masked
    if atom.high < LARGEST_SPLIT or atom.low > 1:
        return None
    any_batch = masked.domain.with_values(atom, np.arange(1, LARGEST_SPLIT + 1))
    for requirements in gear.symbolic.requirements.values():
        if not all(any_batch.proves(each) for each in requirements if atom in each.symbols and any_batch.decides(each)):
            return None
    main, axes = gear.symbolic.program.main, {}
    for port, output, dependence in zip(main.ports, main.outputs, gear.symbolic.trace(atom)):
        axis = row_axis(output, dependence, atom)
        if axis is None or not isinstance(dependence, Track) or dependence.run != 1:
            return None
        axes[port.name] = axis
    return axes


def _places(main: Graph, gear: GearShapes, names: Collection[str]) -> set[Place]:
    """The axes that are named by their dimensions, or as INPUT:AXIS."""
    index, by_place = DimensionIndex(main), {place_name(place): place for place in sizes_by_place(gear)}
    places: set[Place] = set()
    for name in names:
        places.update([by_place[name]] if name in by_place else index.places[index.spelling(name)])
    return places


def _of_unranked(main: Graph, gear: GearShapes) -> list[Dimension]:
    """An input that declares no shape leaves every axis free."""
    return [
        Dimension(place_name((parameter.name, axis)), [(parameter.name, axis)])
        for parameter in main.parameters
        if isinstance(parameter.type, TensorType) and parameter.type.dims is None and parameter.default is None
        for axis in range(len(gear[parameter.name]))
    ]
