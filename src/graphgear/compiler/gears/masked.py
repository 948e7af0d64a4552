"""`--on-miss mask`: one analysis for the gears that differ only in their bounds, and a masked program for each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graphgear.base.limits import LARGEST_SPLIT
from graphgear.compiler.frontend.bounds import Bounds
from graphgear.compiler.frontend.dimensions import input_types
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.frontend.switches import Setting, inputs_read, with_setting
from graphgear.compiler.gears.exact import for_each_gear
from graphgear.compiler.gears.tiled import Tiles, tile_gear
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GearError, MaskError
from graphgear.ir.clones import clone
from graphgear.passes.masking.gear import GearMasker, MaskedGear
from graphgear.passes.masking.inner_sizes import InnerGears
from graphgear.passes.masking.least_opset import MASKING_OPSET, raise_opset
from graphgear.passes.masking.symbolic_program import Symbolic, analyse
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.tiling.norms import AS_REDUCTIONS
from graphgear.sizes.expressions import Size


class AnalysedGear(NamedTuple):
    symbolic: Symbolic
    masked: MaskedGear


class MaskedGears(NamedTuple):
    bounds: Bounds
    gears: list[AnalysedGear]
    tiles: Sequence[Tiles | None] = ()
    """Under `--tile`, for each gear. One that a larger gear covers has None."""


def masked_gears(source: Source, shared: SharedProgram, options: Options) -> MaskedGears:
    shapes, settings = source.gears.shapes, source.gears.settings
    read_together = inputs_read(shared.program, settings, shared.specialiser)
    bounds = Bounds(source.program.main, shapes, source.gears.exact, read_together)
    compiler = MaskCompiler(shared, bounds, options, source.carry)
    for_each_gear(lambda index: compiler.make(shapes[index], setting=settings[index]), source.gears, options)
    _require_inner_gears_used(compiler.gears, options.inner_dims)
    tiles = []
    for index in range(len(shapes)) if options.tile else ():
        options.progress("tiling", index, len(shapes))
        is_needed = _has_inner_gears(compiler.gears[index]) or not _is_covered(index, bounds, settings)
        tiles.append(compiler.tile(index, settings[index]) if is_needed else None)
    return MaskedGears(bounds, compiler.gears, tiles)


def _has_inner_gears(gear: AnalysedGear) -> bool:
    return any(each.gears for each in gear.symbolic.inner.values())


def _is_covered(index: int, bounds: Bounds, settings: Sequence[Setting]) -> bool:
    """Whether a gear of the same family is at least as large on every dimension."""
    gear, own = bounds.gears[index], bounds.sizes(bounds.gears[index])
    return any(
        (bounds.family(other), setting) == (bounds.family(gear), settings[index])
        and bounds.sizes(other) != own
        and all(size >= own[name] for name, size in bounds.sizes(other).items())
        for other, setting in zip(bounds.gears, settings)
    )


def at_masking_opset(shared: SharedProgram) -> SharedProgram:
    """The program itself if its opset will do, or else a raised copy."""
    if shared.program.opsets.get("", MASKING_OPSET) >= MASKING_OPSET:
        return shared
    raised = clone(shared.program)
    raise_opset(raised)
    specialiser = Specialiser(raised.opsets, shared.specialiser.knowledge.options)
    return replace(shared, program=raised, specialiser=specialiser, settled=None)


class MaskCompiler:
    """Masks one gear after another, and keeps each analysis for the gears that follow."""

    def __init__(self, shared: SharedProgram, bounds: Bounds, options: Options, carry: Mapping[str, str]) -> None:
        self._shared = shared.program
        self._bounds = bounds
        self._options = options
        self._carry = carry
        self._masker = GearMasker(shared.specialiser.knowledge, options.elementwise, options.on_host)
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
            if not any(dimension.name in self._bounds.batches for dimension in self._bounds.masked(gear)):
                raise
            # Arithmetic on sizes in a narrow type may be exact only for batches as small as the gears'.
            self.gears.append(self._analysed(gear, fillers, setting or {}, may_split=False))
        return self.gears[-1].masked.program

    def tile(self, index: int, setting: Setting) -> Tiles:
        """For a gear that has been made."""
        gear, narrow, options = self._bounds.gears[index], self.gears[index].symbolic, self._options
        sizes = self._bounds.sizes(gear)

        def widen(limits: Mapping[str, int]) -> Symbolic:
            inner = {atom.text: each.gears for atom, each in narrow.inner.items() if each.gears}
            return analyse(
                with_setting(self._shared, setting),
                partial(self._input_types, gear),
                {name: limits.get(name, max(sizes[name], atom.low + 1)) for name, atom in narrow.symbols.items()},
                options.folding,
                options.elementwise,
                {name: [limits.get(name, gears[-1])] for name, gears in inner.items()},
                least={name: atom.low for name, atom in narrow.symbols.items()},
                is_least_known=True,
                more_handlers=AS_REDUCTIONS,
            )

        return tile_gear(narrow, sizes, widen, self._masker, options)

    def _analysed(
        self, gear: GearShapes, fillers: Mapping[str, float] | None, setting: Setting, *, may_split: bool
    ) -> AnalysedGear:
        bounds, family = self._bounds, self._bounds.family(gear)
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
                self._options.folding,
                self._options.elementwise,
                self._options.inner_dims,
                self._carry,
                dict.fromkeys(bounds.never_empty, 1),
            )
        symbolic = self._analyses[key]
        return AnalysedGear(symbolic, self._masker.run(symbolic, bounds.sizes(gear), gear, fillers))

    def _input_types(self, gear: GearShapes, sizes: Mapping[str, Size]) -> dict[str, TensorType]:
        return input_types(self._shared, self._bounds.shapes(gear, sizes))


def _require_inner_gears_used(gears: Sequence[AnalysedGear], given: InnerGears) -> None:
    inner = {atom.text: each for gear in gears for atom, each in gear.symbolic.inner.items()}
    if not inner:
        return  # The flag can do no harm then, and gets only a warning.
    listed = f"Its inner sizes are: {', '.join(inner)}."
    for name, sizes in given.items():
        if name is None and not any(each.gears == tuple(sizes) for each in inner.values()):
            raise GearError("no inner size of the model lacks a bound, so --inner-dim needs a name", fix=listed)
        if name is not None and not any(name in (text, text.rpartition(":")[0]) for text in inner):
            raise GearError(f'the model has no inner size "{name}"', fix=listed)
