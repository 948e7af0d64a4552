"""The fourth stage: the last changes to the gears, after which no walk may run on them."""

from functools import partial

from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.frontend.stage_dumps import StageDumper
from graphgear.compiler.gears.policies import GearPrograms
from graphgear.compiler.partition.routines import lowered
from graphgear.passes.declared_shapes import check_declared_shapes
from graphgear.passes.masking.primitives import lower_primitives
from graphgear.passes.qdq.groups import IntegerForms, has_groups, restore_groups, unshare_dequantisers
from graphgear.targets.fit import fit_programs
from graphgear.targets.target import Target


def finish_gears(source: Source, gears: GearPrograms, options: Options, dump: StageDumper) -> None:
    """Change the programs in place. The target comes first, so that it may lower fills and means in its own way."""
    static_programs = gears.static_programs
    is_rewritten = gears.masks is not None or options.target is not None
    quantised = list(filter(has_groups, static_programs)) if is_rewritten else []
    forms = _integer_forms(options.target)
    for program in quantised:  # The target's rewrites then see groups, and only the fills that stay floats.
        restore_groups(program, gears.knowledge, forms)

    if options.target is not None:
        options.progress(f"rewriting for {options.target.name}", 0, 1)
        fit_programs(static_programs, options.target, gears.knowledge)
        for program in quantised:
            restore_groups(program, gears.knowledge, forms)

    if gears.masks is not None:
        for program in static_programs:
            lower_primitives(program, gears.knowledge)

    for program in quantised:
        unshare_dequantisers(program, gears.knowledge)

    if source.has_declared_shapes or options.passes:  # A pass may have added an unknown operator.
        for program in {each.main: each for each in (*static_programs, *gears.programs)}.values():
            check_declared_shapes(program, options.elementwise)

    for number, program in enumerate(gears.programs[: len(source.gears.shapes)], 1):
        dump("gear", program, f"-{number}")
        dump("lowered", partial(lowered, program), f"-{number}")


def _integer_forms(target: Target | None) -> IntegerForms:
    """A CPU is quicker and more exact with floats for these."""
    if target is None:
        return IntegerForms()
    return IntegerForms(
        softmaxes="ReduceMax" not in {*target.on_cpu, *target.lacks}, means=16 in target.activation_bits
    )
