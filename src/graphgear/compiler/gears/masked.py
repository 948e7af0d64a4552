"""`--on-miss mask`: one analysis for the gears that differ only in their bounds, and a masked program for each."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from graphgear.base.limits import LARGEST_SPLIT
from graphgear.compiler.frontend.bounds import Bounds
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.compiler.frontend.shared_program import input_types
from graphgear.compiler.frontend.switches import Setting, with_setting
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GearError, MaskError
from graphgear.passes.masking.analysis import Symbolic, analyse
from graphgear.passes.masking.decompositions import ElementwiseAxes
from graphgear.passes.masking.gear import GearMasker, MaskedGear
from graphgear.passes.masking.inner_sizes import InnerGears
from graphgear.passes.reach.analysis import row_axis
from graphgear.passes.reach.tracks import Track
from graphgear.passes.specialiser import Specialiser
from graphgear.sizes.expressions import Size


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
