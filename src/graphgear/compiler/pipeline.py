"""`compile`: the list of stages. docs/architecture.md follows a model through them."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT
from graphgear.base.progress import OnProgress, no_progress
from graphgear.compiler.compiled import Compiled
from graphgear.compiler.emit.plan import describe_plan
from graphgear.compiler.frontend.gear_shapes import GivenShapes
from graphgear.compiler.frontend.options import (
    Options,
    Pass,
    as_names,
    dimension_rows,
    fold_options,
    given_shapes,
    inner_gears,
)
from graphgear.compiler.frontend.quantised_program import quantise_shared
from graphgear.compiler.frontend.shared_program import share
from graphgear.compiler.frontend.source import Model, read_source
from graphgear.compiler.frontend.stage_dumps import DumpOptions, StageDumper
from graphgear.compiler.gears.finish import finish_gears
from graphgear.compiler.gears.policies import GearPrograms, make_gears
from graphgear.errors import GraphgearWarning
from graphgear.passes.masking.decompositions import elementwise_axes
from graphgear.plan.schema import OnMiss, Plan
from graphgear.quantisation.options import Quantisation
from graphgear.targets.built_in import find_target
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
    fallback: bool = False,
    pad_values: Mapping[str, int | float | str] | None = None,
    pad_anyway: bool = False,
    inner_dims: Sequence[int] | Mapping[str | None, Sequence[int]] | None = None,
    tile: bool = False,
    exact: Collection[str] = (),
    on_host: Collection[str] = (),
    elementwise: Mapping[str, Collection[int] | None] | Collection[str] = (),
    carry: Mapping[str, str] | None = None,
    causal: str | None = None,
    target: str | Target | None = None,
    quantise: Quantisation | None = None,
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
    options = Options(
        gears=given_shapes(gears),
        dims=dimension_rows(dims),
        override_shape=override_shape,
        pin=pin or {},
        freeze_defaults=freeze_defaults,
        inputs=as_names(inputs or ()),
        outputs=None if outputs is None else as_names(outputs),
        carry=carry or {},
        causal=causal,
        opset=opset,
        folding=fold_options(fold_limit, no_fold, unroll_limit),
        passes=passes,
        on_miss=on_miss,
        fallback=fallback,
        pad_values=pad_values or {},
        pad_anyway=pad_anyway,
        inner_dims=inner_gears(inner_dims),
        tile=tile,
        exact=as_names(exact),
        on_host=as_names(on_host),
        elementwise=elementwise_axes(elementwise),
        target=None if target is None else find_target(target),
        quantise=quantise,
        require_static=require_static,
        progress=progress or no_progress,
    )
    plan, made = _run_stages(model, options, StageDumper(dump))
    for warning in plan.report.warnings:
        warnings.warn(warning, GraphgearWarning, 2)
    return Compiled(plan, made.programs, made.sections, options.require_static, options.target, made.stages)


def _run_stages(model: Model, options: Options, dump: StageDumper) -> tuple[Plan, GearPrograms]:
    """The stages that depend on the form of the output, partition and emit, run in `Compiled.save`."""
    source = read_source(model, options, dump)
    shared = share(source, options, dump)
    shared = quantise_shared(source, shared, options, dump)
    gears = make_gears(source, shared, options)
    finish_gears(source, gears, options, dump)
    return describe_plan(source, gears, options), gears
