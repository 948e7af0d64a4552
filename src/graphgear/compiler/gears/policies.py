"""The third stage: one program a gear, made as `on_miss` asks for the requests between the gears."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.gears.exact import exact_gears
from graphgear.compiler.gears.masked import MaskedGears, at_masking_opset, masked_gears
from graphgear.compiler.gears.plain_padding import PlainPadding
from graphgear.compiler.gears.rows import batches_by_row
from graphgear.core.program import Program
from graphgear.errors import LimitError, MaskError, PaddingError, UsageError
from graphgear.passes.masking.sections import Section
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.plan.schema import OnMiss, Padding, RowByRow

_NO_INNER_SIZE = "--inner-dim has no effect, as data decides no size of the model"
_NOTHING_TO_MASK = (
    "no axis is masked, so only the gears' own shapes are served: an axis is exact where its size is 1, and where "
    "--input-shape gives it as a number. Give the largest size with --dim, or write -1 there and use --dynamic-dims"
)
_WITHOUT_MASKS = "Use --on-miss dynamic, or list a gear for each size, or add --pad-anyway to pad without a proof."


@dataclass(frozen=True)
class GearPrograms:
    on_miss: OnMiss
    """The policy that they follow, which need not be the one that was asked for."""
    programs: list[Program]
    """One for each gear, and then the fallback if there is one."""
    knowledge: Knowledge
    """What was learnt in making them, at their opset. Later rewrites use it, and so share their constants."""
    padding: Padding | None = None
    masks: MaskedGears | None = None
    why_masked: dict[str, str] = field(default_factory=dict)
    """If masks took the place of plain padding, the axes that had no proof, each with the reason."""
    warnings: Sequence[str] = ()
    row_by_row: Sequence[RowByRow] = ()
    has_fallback: bool = False

    @property
    def sections(self) -> list[list[Section]]:
        return [gear.masked.sections for gear in self.masks.gears] if self.masks else []

    @property
    def stages(self) -> list[Program]:
        """Those of all gears that have tiles."""
        tiled = [tiles.gear for tiles in self.masks.tiles if tiles and tiles.gear] if self.masks else []
        return [program for gear in tiled for program in gear.programs]

    @property
    def static_programs(self) -> list[Program]:
        """The gears, and each variant of their sections and each stage, once each."""
        variants = [variant for row in self.sections for section in row for variant in section.variants.values()]
        gears = self.programs[:-1] if self.has_fallback else self.programs
        return list({program.main: program for program in (*gears, *variants, *self.stages)}.values())


def make_gears(source: Source, shared: SharedProgram, options: Options) -> GearPrograms:
    if options.on_miss == "pad":
        return _padded(source, shared, options)
    gears = _within_bounds(source, shared, options) if options.on_miss == "mask" else _exact(source, shared, options)
    if options.on_miss != "dynamic" and not options.fallback:
        return gears
    programs = [*gears.programs, shared.specialiser.run(shared.program, {})]
    return replace(gears, on_miss="mask" if gears.masks else "dynamic", programs=programs, has_fallback=True)


def _within_bounds(source: Source, shared: SharedProgram, options: Options) -> GearPrograms:
    masks = masked_gears(source, shared, options)
    rows = batches_by_row(shared, masks, source.gears.settings, options)
    if masked := _masked(masks, shared, options):
        return replace(masked, row_by_row=rows)
    serves_all = options.fallback or 0 < len(rows) == len(masks.bounds.dimensions.independent)
    return replace(_exact(source, shared, options), row_by_row=rows, warnings=[] if serves_all else [_NOTHING_TO_MASK])


def _exact(source: Source, shared: SharedProgram, options: Options) -> GearPrograms:
    return GearPrograms("error", exact_gears(shared, source.gears, options), shared.specialiser.knowledge)


def _masked(masks: MaskedGears, shared: SharedProgram, options: Options) -> GearPrograms | None:
    """None if no gear has anything to mask."""
    if not any(gear.symbolic.symbols or gear.symbolic.inner for gear in masks.gears):
        return None
    is_idle = options.inner_dims and not any(gear.symbolic.inner for gear in masks.gears)
    programs, warnings = [gear.masked.program for gear in masks.gears], [_NO_INNER_SIZE] if is_idle else []
    return GearPrograms("mask", programs, shared.specialiser.knowledge, masks=masks, warnings=warnings)


def _padded(source: Source, shared: SharedProgram, options: Options) -> GearPrograms:
    """Plainly where that is proved right or the user insists, and otherwise under masks."""
    options.progress("analysing the padding", 0, 1)
    plain = PlainPadding(source, shared, options)
    if plain.obstacles and not options.pad_anyway:
        if masked := _masked_instead(plain, source, shared, options):
            return replace(masked, why_masked=plain.obstacles)
        return _exact(source, shared, options)  # No dimension is above 1, so none has a gap.
    exact = _exact(source, shared, options)
    return replace(exact, on_miss="pad", padding=plain.describe(exact.programs), warnings=plain.warnings)


def _masked_instead(
    plain: PlainPadding, source: Source, shared: SharedProgram, options: Options
) -> GearPrograms | None:
    """Only the axes that would have been padded are masked, so the others need no mask rules."""
    source = replace(source, gears=replace(source.gears, exact=plain.exact_axes))
    try:
        raised = shared if shared.keeps_opset else at_masking_opset(shared)
        return _masked(masked_gears(source, raised, options), raised, options)
    except (MaskError, LimitError, UsageError) as error:
        name, obstacle = next(iter(plain.obstacles.items()))
        raise PaddingError(
            f'padding the axis "{name}" is not proved right, and masks cannot take its place',
            **{"padding": obstacle, "masks": error.cause, **error.where},
            fix=f"{_WITHOUT_MASKS} Or, with --on-miss mask: {error.fix}" if error.fix else _WITHOUT_MASKS,
        ) from None
