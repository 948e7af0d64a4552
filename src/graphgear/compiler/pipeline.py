"""`compile`: what is done once for all gears, and then one walk a gear."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT
from graphgear.compiler.compiled import Compiled
from graphgear.compiler.emit.plan import describe_plan
from graphgear.compiler.frontend.carry import resolve_carry
from graphgear.compiler.frontend.gear_list import list_gears
from graphgear.compiler.frontend.gear_shapes import GivenShapes, expand_dims, inner_gears
from graphgear.compiler.frontend.options import (
    GearOptions,
    MissOptions,
    as_names,
    check_policy,
    fold_options,
    given_shapes,
)
from graphgear.compiler.frontend.override_proof import Serving
from graphgear.compiler.frontend.shape_override import follow_sizes
from graphgear.compiler.frontend.shared_program import OnProgress, Pass, run_passes, share
from graphgear.compiler.frontend.source import Model, own_copy, prepare, start_report
from graphgear.compiler.frontend.stage_dumps import DumpOptions, StageDumper
from graphgear.compiler.frontend.subgraph import choose_inputs
from graphgear.compiler.gears.policies import GearMaker
from graphgear.compiler.partition.blocks import lowered
from graphgear.core.program import DEFAULT_OPSET
from graphgear.errors import GraphgearWarning, UsageError
from graphgear.passes.declared_shapes import check_declared_shapes, forget_uncheckable_shapes
from graphgear.passes.extraction import choose_outputs
from graphgear.passes.masking.decompositions import elementwise_axes
from graphgear.passes.masking.old_opsets import raise_opset
from graphgear.passes.masking.primitives import lower_primitives
from graphgear.passes.opsets import convert_opset
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.schema import OnMiss
from graphgear.targets.built_in import find_target
from graphgear.targets.fit import fit_programs
from graphgear.targets.target import Target


def compile(
    model: Model,
    gears: Sequence[GivenShapes] | None = None,
    *,
    dims: Mapping[str, int | Sequence[int]] | Sequence[Mapping[str, int]] | None = None,
    override_shape: bool = False,
    pin: Mapping[str, Any] | None = None,
    freeze_defaults: bool = False,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    opset: int | None = None,
    fold_limit: int = DEFAULT_FOLD_LIMIT,
    no_fold: Iterable[str] = (),
    unroll_limit: int = DEFAULT_UNROLL_LIMIT,
    on_miss: OnMiss = "error",
    pad_values: Mapping[str, int | float | str] | None = None,
    pad_anyway: bool = False,
    inner_dims: Sequence[int] | Mapping[str | None, Sequence[int]] | None = None,
    exact: Collection[str] = (),
    on_host: Collection[str] = (),
    elementwise: Mapping[str, Collection[int] | None] | Collection[str] = (),
    carry: Mapping[str, str] | None = None,
    target: str | Target | None = None,
    require_static: bool = False,
    sample: Mapping[str, Any] | None = None,
    passes: Sequence[Pass] = (),
    dump: DumpOptions | str | os.PathLike[str] | None = None,
    progress: OnProgress | None = None,
) -> Compiled:
    """Specialise a model for each gear. A `Program` that is passed in is not changed. docs/python.md has the details.

    `gears` gives input shapes, and `dims` sizes for named dimensions: a list for each, which gives their product, or
    a list of rows. `passes` are functions that change the typed program in place, once for all gears.
    """
    rows = [{}] if dims is None else expand_dims(dims) if isinstance(dims, Mapping) else dims
    asked = GearOptions(given_shapes(gears), rows, pin or {}, freeze_defaults, override_shape, as_names(exact))
    miss = MissOptions(
        on_miss, pad_values or {}, pad_anyway, inner_gears(inner_dims), as_names(on_host), elementwise_axes(elementwise)
    )
    check_policy(miss, asked, require_static=require_static)
    chosen_target = None if target is None else find_target(target)
    folding = fold_options(fold_limit, no_fold, unroll_limit)
    stage, step = StageDumper(dump), progress or (lambda what, done, total: None)

    step("reading the model", 0, 1)
    source = own_copy(model)
    stage("imported", source)
    report = start_report(source)
    if outputs is not None:
        choose_outputs(source.main, as_names(outputs))
    if inputs:
        report.new_inputs = choose_inputs(source, as_names(inputs))
    listed = list_gears(source, asked)
    if listed.has_switches and on_miss == "pad":
        raise UsageError("a pin that differs by gear cannot be combined with padding", fix="Use --on-miss mask.")
    carried = resolve_carry(source.main, carry or {})

    prepare(source)
    has_declared_shapes = forget_uncheckable_shapes(source)
    if on_miss == "mask":
        raise_opset(source)
    specialiser = Specialiser(source.opsets, folding)
    if listed.overridden:
        step("following the overridden sizes", 0, 1)
        serving = Serving(on_miss, listed.exact, miss.elementwise)
        source = follow_sizes(source, listed.overridden, listed.shapes, specialiser, serving)
        report.overridden = list(listed.overridden)
    stage("prepared", source)

    shared, settled = share(source, listed.shapes, specialiser, stage, only_the_gears=on_miss == "error")
    written_for = dict(shared.opsets)
    if opset is None and chosen_target is not None:
        opset = chosen_target.opset_for(written_for.get("", DEFAULT_OPSET))
    if opset is not None:
        convert_opset(shared, opset)
    run_passes(shared, passes)
    if shared.opsets != written_for:
        specialiser = Specialiser(shared.opsets, folding)
    stage("shared", shared)

    settled = None if passes or opset else settled
    maker = GearMaker(source, shared, settled, specialiser, listed, step, keeps_opset=opset is not None)
    made = maker.make(miss, carried, report)
    knowledge = made.masks.knowledge if made.masks else specialiser.knowledge  # Masks may have raised the opset.
    if chosen_target is not None:
        step(f"rewriting for {chosen_target.name}", 0, 1)
        fit_programs(made.static_programs, chosen_target, knowledge)
    for program in made.static_programs if made.masks else ():
        lower_primitives(program, knowledge)
    if has_declared_shapes or passes:
        for program in {each.main: each for each in (*made.static_programs, *made.programs)}.values():
            check_declared_shapes(program, miss.elementwise)
    for number, program in enumerate(made.programs[: len(listed.shapes)], 1):
        stage("gear", program, f"-{number}")
        stage("lowered", partial(lowered, program), f"-{number}")
    plan = describe_plan(source, listed, made, carried, report)
    plan.target = chosen_target.name if chosen_target else None
    for warning in report.warnings:
        warnings.warn(warning, GraphgearWarning, 2)
    return Compiled(plan, made.programs, made.sections, require_static, chosen_target)
