"""From the shared program to one program a gear, under each policy for a request between the gears."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from graphgear.base.limits import MAX_TOTAL_NODES
from graphgear.compiler.frontend.bounds import Bounds
from graphgear.compiler.frontend.gear_list import GearList
from graphgear.compiler.frontend.gear_shapes import name_gear
from graphgear.compiler.frontend.options import MissOptions
from graphgear.compiler.frontend.shared_program import OnProgress, input_types
from graphgear.compiler.frontend.switches import inputs_read, with_setting
from graphgear.compiler.gears.masked import MaskCompiler
from graphgear.compiler.gears.plain_padding import PlainPadding
from graphgear.core.program import Program
from graphgear.errors import LimitError, MaskError, PaddingError, ShapeError, UsageError
from graphgear.passes.masking.old_opsets import at_masking_opset
from graphgear.passes.masking.sections import Section
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.specialiser.binding import Settled
from graphgear.plan.schema import OnMiss, Padding, Report

_NOTHING_TO_MASK = (
    "no axis is masked, so only the gears' own shapes are served: an axis is exact where its size is 1, and where "
    "--input-shape gives it as a number. Give the largest size with --dim, or write -1 there and use --dynamic-dims"
)
_WITHOUT_MASKS = "Use --on-miss dynamic, or list a gear for each size, or add --pad-anyway to pad without a proof."


@dataclass(frozen=True)
class MadeGears:
    on_miss: OnMiss
    programs: list[Program]
    """One for each gear, and then the fallback if there is one."""
    padding: Padding | None = None
    masks: MaskCompiler | None = None

    @property
    def sections(self) -> list[list[Section]]:
        return [gear.masked.sections for gear in self.masks.gears] if self.masks else []

    @property
    def static_programs(self) -> list[Program]:
        """The gears, and each variant of their sections, once each."""
        variants = [variant for row in self.sections for section in row for variant in section.variants.values()]
        gears = self.programs[:-1] if self.on_miss == "dynamic" else self.programs
        return list({program.main: program for program in (*gears, *variants)}.values())


@dataclass(frozen=True)
class GearMaker:
    source: Program
    shared: Program
    settled: Settled | None
    """What the shared walk found, if it still holds of `shared`."""
    specialiser: Specialiser
    gears: GearList
    step: OnProgress
    keeps_opset: bool
    """Whether the user or a target chose the opset, so that masks may not raise it."""

    def make(self, miss: MissOptions, carry: Mapping[str, str], report: Report) -> MadeGears:
        if miss.policy == "pad":
            return self._padded(miss, carry, report)
        if miss.policy == "mask":
            if masked := self._masked(miss, carry):
                return masked
            report.warnings.append(_NOTHING_TO_MASK)
        programs = self._each(self._exact_gear)
        if miss.policy == "dynamic":
            return MadeGears("dynamic", [*programs, self.specialiser.run(self.shared, {})])
        return MadeGears("error", programs)

    def _padded(self, miss: MissOptions, carry: Mapping[str, str], report: Report) -> MadeGears:
        """Plainly where that is proved right or the user insists, and otherwise under masks."""
        self.step("analysing the padding", 0, 1)
        plain = PlainPadding(
            self.source.main, self.shared, self.specialiser, self.gears.shapes, miss.pad_values, miss.elementwise
        )
        if plain.obstacles and not miss.pad_anyway:
            if masked := self._masked_instead(plain, miss, carry):
                report.why_masked = plain.obstacles
                return masked
            return MadeGears("error", self._each(self._exact_gear))  # No dimension is above 1, so none has a gap.
        programs = self._each(self._exact_gear)
        report.warnings += plain.warnings
        return MadeGears("pad", programs, plain.describe(programs))

    def _masked_instead(self, plain: PlainPadding, miss: MissOptions, carry: Mapping[str, str]) -> MadeGears | None:
        """Only the axes that would have been padded are masked, so the others need no mask rules."""
        maker = replace(self, gears=replace(self.gears, exact=plain.exact_axes))
        try:
            if not self.keeps_opset:
                shared, specialiser = at_masking_opset(self.shared, self.specialiser)
                maker = replace(maker, shared=shared, specialiser=specialiser)
            return maker._masked(miss, carry)
        except (MaskError, LimitError, UsageError) as error:
            name, obstacle = next(iter(plain.obstacles.items()))
            raise PaddingError(
                f'padding the axis "{name}" is not proved right, and masks cannot take its place',
                **{"padding": obstacle, "masks": error.cause, **error.where},
                fix=f"{_WITHOUT_MASKS} Or, with --on-miss mask: {error.fix}" if error.fix else _WITHOUT_MASKS,
            ) from None

    def _masked(self, miss: MissOptions, carry: Mapping[str, str]) -> MadeGears | None:
        """None if no gear has anything to mask."""
        shapes, settings = self.gears.shapes, self.gears.settings
        bounds = Bounds(
            self.source.main, shapes, self.gears.exact, inputs_read(self.shared, settings, self.specialiser)
        )
        masks = MaskCompiler(
            self.shared, bounds, self.specialiser, miss.elementwise, miss.inner_gears, miss.on_host, carry
        )
        programs = self._each(lambda index: masks.make(shapes[index], setting=settings[index]))
        masks.require_inner_gears_used()
        if not any(gear.symbolic.symbols or gear.symbolic.inner for gear in masks.gears):
            return None
        return MadeGears("mask", programs, masks=masks)

    def _exact_gear(self, index: int) -> Program:
        inputs = input_types(self.shared, self.gears.shapes[index])
        if self.settled is None or self.gears.has_switches:
            return self.specialiser.run(with_setting(self.shared, self.gears.settings[index]), inputs)
        return self.specialiser.bind(self.shared, self.settled, inputs)

    def _each(self, make: Callable[[int], Program]) -> list[Program]:
        programs, count = [], len(self.gears.shapes)
        for index in range(count):
            self.step("specialising gears", index, count)
            try:
                programs.append(make(index))
            except (ShapeError, MaskError) as error:
                error.where["gear"] = name_gear(self.gears.shapes, index)
                raise
            if index == 0 and programs[0].node_count * count > MAX_TOTAL_NODES:
                raise LimitError(
                    f"{count} gears of {programs[0].node_count:,} nodes pass the limit of {MAX_TOTAL_NODES:,} in all",
                    fix="List fewer gears, or lower --unroll-limit.",
                )
        return programs
