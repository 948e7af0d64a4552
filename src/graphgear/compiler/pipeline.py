"""`compile`: what is done once for all gears, and then one walk a gear."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, get_args

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT
from graphgear.compiler import interface
from graphgear.compiler.carrying import describe_carry, resolve_carry
from graphgear.compiler.compiled import Compiled
from graphgear.compiler.describing import describe_plan
from graphgear.compiler.gears import GivenShapes, expand_dims, inner_gears, resolve_gears
from graphgear.compiler.masking import Bounds, MaskCompiler
from graphgear.compiler.overriding import follow_sizes, free_fixed_axes
from graphgear.compiler.padding import PadOptions, check_padding
from graphgear.compiler.preparing import Model, fold_options, own_copy, prepare, start_report
from graphgear.compiler.specialising import OnProgress, Pass, exact_gear, make_gears, run_passes, share
from graphgear.compiler.stages import DumpOptions, StageDumper
from graphgear.compiler.switches import inputs_read, take_switches, with_setting
from graphgear.compiler.tails import choose_inputs
from graphgear.errors import GearError, GraphgearWarning, UsageError
from graphgear.passes.masking.old_opsets import raise_opset
from graphgear.passes.masking.spelling import elementwise_axes
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.schema import FORMAT, OnMiss

_NOTHING_TO_MASK = (
    "no axis is masked, so only the gears' own shapes are served: an axis is exact where its size is 1, and where "
    "--input-shape gives it as a number. Give the largest size with --dim, or write -1 there and use --dynamic-dims"
)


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
    if on_miss not in get_args(OnMiss):
        raise UsageError(f'on_miss cannot be "{on_miss}"', fix=f"Choose from: {', '.join(get_args(OnMiss))}.")
    if on_miss != "pad" and (pad_values or pad_anyway):
        raise UsageError("pad values and --pad-anyway have no effect without padding", fix="Add --on-miss pad.")
    if on_miss != "mask" and (exact or on_host or inner_dims is not None):
        raise UsageError(
            "--inner-dim, --on-host and exact dimensions have no effect without masks", fix="Add --on-miss mask."
        )
    if on_miss == "dynamic" and require_static:
        raise UsageError("--require-static rules out the fallback of --on-miss dynamic", fix="Use --on-miss mask.")
    given = list(gears) if gears is not None else [{}]
    if isinstance(gears, Mapping) or not all(isinstance(gear, Mapping) for gear in given):
        raise GearError("gears must be a list of mappings", fix='Give one such as [{"x": [1, 16]}].')
    options, stage = fold_options(fold_limit, no_fold, unroll_limit), StageDumper(dump)
    step = progress or (lambda what, done, total: None)
    step("reading the model", 0, 1)
    source = own_copy(model)
    stage("imported", source)
    report = start_report(source)
    if outputs is not None:
        interface.choose_outputs(source.main, [outputs] if isinstance(outputs, str) else outputs)
    if inputs:
        report.new_inputs = choose_inputs(source, [inputs] if isinstance(inputs, str) else inputs)
    named = [{}] if dims is None else expand_dims(dims) if isinstance(dims, Mapping) else dims
    pin, rows, settings = take_switches(source.main, pin or {}, named)
    if any(settings) and on_miss == "pad":
        raise UsageError("a pin that differs by gear cannot be combined with padding", fix="Use --on-miss mask.")
    pins = interface.pin_inputs(source.main, pin, given)
    gone = {*pins, *(interface.freeze_defaults(source.main) if freeze_defaults else ())}
    given, sample = [_without(gear, gone) for gear in given], sample and _without(sample, gone)
    exact = [name for name in ([exact] if isinstance(exact, str) else exact) if name.rpartition(":")[0] not in gone]
    carried = resolve_carry(source.main, carry or {})
    overridden = free_fixed_axes(source.main, given, rows) if override_shape else {}
    shapes = resolve_gears(source.main, given, rows, settings)
    settings *= len(given)
    prepare(source)
    if on_miss == "mask":
        raise_opset(source)
    specialiser = Specialiser(source.opsets, options)
    if overridden:
        step("following the overridden sizes", 0, 1)
        source = follow_sizes(source, overridden, shapes, specialiser, sample)
        report.overridden = list(overridden)
    stage("prepared", source)

    shared, settled = share(source, shapes, specialiser, stage, only_the_gears=on_miss == "error")
    run_passes(shared, passes)
    stage("shared", shared)
    masks = None
    if on_miss == "mask":
        own, hosted = elementwise_axes(elementwise), [on_host] if isinstance(on_host, str) else on_host
        masks = MaskCompiler(
            shared,
            Bounds(source.main, shapes, exact, inputs_read(shared, settings, specialiser)),
            specialiser,
            own,
            inner_gears(inner_dims),
            hosted,
            carried,
        )
        make = masks.make
        programs = make_gears(shapes, lambda index: make(shapes[index], None, settings[index]), stage, step)
        masks.require_inner_gears_used()
        if not any(gear.symbolic.symbols or gear.symbolic.inner for gear in masks.gears):
            report.warnings.append(_NOTHING_TO_MASK)
            on_miss, masks = "error", None
    if masks is None:
        reusable = None if passes or any(settings) else settled
        programs = make_gears(
            shapes,
            lambda index: exact_gear(with_setting(shared, settings[index]), reusable, specialiser, shapes[index]),
            stage,
            step,
        )
    if on_miss == "dynamic":
        programs.append(specialiser.run(shared, {}))
    padding = None
    if on_miss == "pad":
        pad_options = PadOptions(pad_values or {}, pad_anyway, sample, elementwise_axes(elementwise))
        padding = check_padding(source, shared, specialiser, shapes, programs, pad_options, step)
    plan = describe_plan(source, shapes, programs, on_miss, pins, report, padding, masks)
    describe_carry(plan, carried)
    for entry, setting in zip(plan.gears, settings):
        entry.switches = setting
    if carried or any(settings):
        plan.format = FORMAT
    for warning in report.warnings:
        warnings.warn(warning, GraphgearWarning, 2)
    return Compiled(plan, programs, [gear.masked.sections for gear in masks.gears] if masks else (), require_static)


def _without(by_input: Mapping[str, Any], gone: set[str]) -> dict[str, Any]:
    return {name: value for name, value in by_input.items() if name not in gone}
