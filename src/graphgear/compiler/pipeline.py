"""`compile`: what is done once for all gears, and then one walk a gear."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, get_args

import onnx

from graphgear.base.headroom import headroom
from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT, MAX_TOTAL_NODES
from graphgear.compiler import interface
from graphgear.compiler.compiled import Compiled
from graphgear.compiler.crops import Measure
from graphgear.compiler.cutting import lowered
from graphgear.compiler.describing import describe_gear, describe_ports
from graphgear.compiler.dimensions import confirmed_dimensions
from graphgear.compiler.findings import Findings, count_operators, weight_bytes
from graphgear.compiler.gears import GearShapes, GivenShapes, expand_dims, name_gear, resolve_gears
from graphgear.compiler.padding import PadOptions, check_padding
from graphgear.compiler.stages import DumpOptions, StageDumper
from graphgear.core.analyses import is_recursive
from graphgear.core.graph import Constant
from graphgear.core.program import Program
from graphgear.core.types import Array, Dims, TensorType, Type, join
from graphgear.errors import GearError, GraphgearWarning, InvariantError, LimitError, ShapeError, UsageError
from graphgear.ir.clones import clone
from graphgear.ir.verifier import verify
from graphgear.onnx_io.loading import load
from graphgear.passes.conv_fusion import fuse_into_conv
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser import FoldOptions, Specialiser, require_inlinable
from graphgear.passes.tail_calls import loop_tail_calls
from graphgear.passes.weight_folding import fold_weights
from graphgear.plan.data import written_out
from graphgear.plan.schema import FORMAT, OnMiss, Padding, Plan, Report

Pass = Callable[[Program], object]
OnProgress = Callable[[str, int, int], None]


def compile(
    model: str | os.PathLike[str] | onnx.ModelProto | Program,
    gears: Sequence[GivenShapes] | None = None,
    *,
    dims: Mapping[str, int | Sequence[int]] | Sequence[Mapping[str, int]] | None = None,
    pin: Mapping[str, Any] | None = None,
    freeze_defaults: bool = False,
    outputs: Sequence[str] | None = None,
    fold_limit: int = DEFAULT_FOLD_LIMIT,
    no_fold: Iterable[str] = (),
    unroll_limit: int = DEFAULT_UNROLL_LIMIT,
    on_miss: OnMiss = "error",
    pad_values: Mapping[str, int | float | str] | None = None,
    pad_anyway: bool = False,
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
    given = list(gears) if gears is not None else [{}]
    if isinstance(gears, Mapping) or not all(isinstance(gear, Mapping) for gear in given):
        raise GearError("gears must be a list of mappings", fix='Give one such as [{"x": [1, 16]}].')
    options, stage = _fold_options(fold_limit, no_fold, unroll_limit), StageDumper(dump)
    step = progress or (lambda what, done, total: None)
    with headroom():
        step("reading the model", 0, 1)
        source = _own_copy(model)
        stage("imported", source)
        report = _start_report(source)
        pins = interface.pin_inputs(source.main, pin or {}, given)
        gone = {*pins, *(interface.freeze_defaults(source.main) if freeze_defaults else ())}
        if outputs is not None:
            interface.choose_outputs(source.main, [outputs] if isinstance(outputs, str) else outputs)
        rows = [{}] if dims is None else expand_dims(dims) if isinstance(dims, Mapping) else dims
        shapes = resolve_gears(source.main, [_without(gear, gone) for gear in given], rows)
        _prepare(source)
        stage("prepared", source)

        specialiser = Specialiser(source.opsets, options)
        shared = _share(source, shapes, on_miss, specialiser, stage)
        _run_passes(shared, passes)
        stage("shared", shared)
        programs = _specialise_gears(shared, shapes, specialiser, stage, step)
        if on_miss == "dynamic":
            programs.append(specialiser.run(shared, {}))
    padding = None
    if on_miss == "pad":
        pad_options = PadOptions(pad_values or {}, pad_anyway, sample and _without(sample, gone))
        padding = check_padding(source, shapes, _measurer(shared, specialiser), pad_options, step)
    with headroom():
        plan = _describe(source, shapes, programs, on_miss, pins, padding, report)
    for warning in report.warnings:
        warnings.warn(warning, GraphgearWarning, 2)
    return Compiled(plan, programs)


def _fold_options(fold_limit: int, no_fold: Iterable[str], unroll_limit: int) -> FoldOptions:
    if min(fold_limit, unroll_limit) < 0:
        raise UsageError("the fold limit and the unroll limit cannot be negative")
    names = [no_fold] if isinstance(no_fold, str) else list(no_fold)
    known = {schema.name.casefold(): schema.name for schema in onnx.defs.get_all_schemas()} if names else {}
    if unknown := [name for name in names if name.casefold() not in known]:
        raise UsageError(f'there is no operator "{unknown[0]}" to keep from folding', fix="Give a name such as Expand.")
    return FoldOptions(fold_limit, frozenset(known[name.casefold()] for name in names), unroll_limit)


def _without(by_input: Mapping[str, Any], gone: set[str]) -> dict[str, Any]:
    return {name: value for name, value in by_input.items() if name not in gone}


def _own_copy(model: str | os.PathLike[str] | onnx.ModelProto | Program) -> Program:
    if not isinstance(model, Program):
        return load(model)
    verify(model)
    return clone(model)


def _start_report(source: Program) -> Report:
    graphs = source.graphs
    report = Report(source.main.name, count_operators(graphs), {}, weight_bytes(graphs), [], [], [])
    header = onnx.ModelProto.FromString(source.header)
    if header.training_info:
        header.ClearField("training_info")
        source.header = header.SerializeToString()
        report.warnings.append("the model's training_info is left out, as the gears are for inference")
    return report


def _prepare(source: Program) -> None:
    for parameter in source.main.parameters:
        if parameter.type is None and isinstance(parameter.default, Constant):
            parameter.type = TensorType(parameter.default.type.dtype)
        if parameter.type is None:
            raise GearError(
                f'the input "{parameter.name}" has no type', fix="Give it one, such as ir.tensor_type(...)."
            )
    remove_dead_code(source)
    require_inlinable(source)
    loop_tail_calls(source)


def _share(
    source: Program, gears: list[GearShapes], on_miss: OnMiss, specialiser: Specialiser, stage: StageDumper
) -> Program:
    """Do all that needs no gear's shapes. Weights that are made here are made once."""
    if any(graph.is_used and is_recursive(graph) for graph in source.graphs if graph.parent is None):
        return source  # Only a gear's shapes may end the recursion.
    rows = [_input_types(source, gear) for gear in gears]
    common = {name: reduce(join, [row[name] for row in rows]) or rows[0][name] for name in rows[0]}  # type: ignore[arg-type]
    try:
        shared = specialiser.run(source, common if on_miss == "error" else {})
    except ShapeError as error:
        error.where["gear"] = name_gear(gears, 0) + (", and every other" if len(gears) > 1 else "")
        raise
    stage("simplified", shared)
    fold_weights(shared, specialiser.knowledge.options, specialiser.knowledge.kernels)
    fuse_into_conv(shared)
    return shared


def _run_passes(program: Program, passes: Sequence[Pass]) -> None:
    for run in passes:
        run(program)
        try:
            verify(program)
        except InvariantError as error:
            error.where["pass"] = getattr(run, "__name__", repr(run))
            raise


def _specialise_gears(
    shared: Program, gears: list[GearShapes], specialiser: Specialiser, stage: StageDumper, step: OnProgress
) -> list[Program]:
    programs = []
    for index, gear in enumerate(gears):
        step("specialising gears", index, len(gears))
        try:
            programs.append(specialiser.run(shared, _input_types(shared, gear)))
        except ShapeError as error:
            error.where["gear"] = name_gear(gears, index)
            raise
        if index == 0 and programs[0].node_count * len(gears) > MAX_TOTAL_NODES:
            raise LimitError(
                f"{len(gears)} gears of {programs[0].node_count:,} nodes pass the limit of {MAX_TOTAL_NODES:,} in all",
                fix="List fewer gears, or lower --unroll-limit.",
            )
        stage("gear", programs[-1], f"-{index + 1}")
        stage("lowered", partial(lowered, programs[-1]), f"-{index + 1}")
    return programs


def _measurer(shared: Program, specialiser: Specialiser) -> Measure:
    known: dict[object, dict[str, Dims] | None] = {}

    def measure(shapes: GearShapes) -> dict[str, Dims] | None:
        key = tuple(shapes.values())
        if key not in known:
            try:
                ports = specialiser.run(shared, _input_types(shared, shapes)).main.ports
                known[key] = {port.name: port.type.dims or () for port in ports if isinstance(port.type, TensorType)}
            except ShapeError:
                known[key] = None
        return known[key]

    return measure


def _input_types(program: Program, gear: GearShapes) -> dict[str, Type]:
    types = {parameter.name: parameter.type for parameter in program.main.parameters}
    return {name: TensorType(type_.dtype, gear[name]) for name, type_ in types.items() if isinstance(type_, TensorType)}


def _describe(
    source: Program,
    gears: list[GearShapes],
    programs: list[Program],
    on_miss: OnMiss,
    pins: dict[str, Array],
    padding: Padding | None,
    report: Report,
) -> Plan:
    findings, described = Findings(), []
    for index, program in enumerate(programs):
        graphs = program.graphs
        described.append(describe_gear(program.main, sum(graph.node_count for graph in graphs)))
        if index < len(gears):
            findings.add_gear(index, graphs)
        if index == 0:
            report.operators_after = count_operators(graphs)
    report.dynamic, report.branches = list(findings.dynamic.values()), list(findings.branches)
    report.warnings += findings.warnings()
    report.warnings += [
        f"padded although the test failed: {a.finding}"
        for a in (padding.axes if padding else [])
        if a.verdict == "failed"
    ]
    inputs, outputs = describe_ports(source.main, [program.main for program in programs], padding)
    return Plan(
        FORMAT,
        inputs,
        outputs,
        confirmed_dimensions(source.main, gears).independent,
        described[: len(gears)],
        on_miss,
        {name: written_out(array) for name, array in pins.items()},
        report,
        padding,
        described[-1] if on_miss == "dynamic" else None,
    )
