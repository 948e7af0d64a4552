"""`verify`: every gear against the original model."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from graphgear.compiler.gears import resolve_gears
from graphgear.compiler.interface import choose_outputs, pin_inputs
from graphgear.compiler.overriding import follow_sizes, free_fixed_axes
from graphgear.core.program import Program
from graphgear.errors import RunError, UsageError
from graphgear.interpreting.interpreter import Interpreter
from graphgear.ir.clones import clone
from graphgear.onnx_io.files import read_model
from graphgear.onnx_io.loading import load
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.plan.data import to_array
from graphgear.plan.reading import read_plan
from graphgear.plan.schema import Plan, gear_shapes, show_shapes
from graphgear.probing.comparing import Difference, Expected, compare
from graphgear.probing.probes import Probes
from graphgear.probing.reference import Run, random_outputs, run_as_written, run_program
from graphgear.reports.compiled_runs import CompiledRuns


@dataclass(frozen=True)
class OutputCheck:
    """One output of one gear, on the request at which it did worst."""

    gear: int
    output: str
    verdict: Literal["same", "random", "differs"]
    largest_error: float | None
    """None if it is not a finite number, or if the output is random."""
    tolerance: float | None
    note: str


@dataclass(frozen=True)
class Verification:
    passed: bool
    outputs: list[OutputCheck]
    unreached: list[str]
    """The branches and loop bodies that no request ran."""


def verify(
    original: str | os.PathLike[str] | onnx.ModelProto,
    compiled: str | os.PathLike[str],
    *,
    sample: Mapping[str, Any] | None = None,
    seed: int = 0,
    backend: str = "onnxruntime",
    progress: Callable[[str, int, int], None] | None = None,
) -> Verification:
    """Run each gear of a bundle or compiled file beside the original, with onnxruntime's optimiser off for both.

    Inputs come from `sample`, cut or repeated to fit each gear. Those that it lacks are made up from `seed`.
    """
    plan, program = read_plan(Path(compiled).expanduser()), load(original)
    reference = _reference(original, program, plan, sample)
    gears = CompiledRuns(Path(compiled).expanduser(), backend)
    pins = {name: to_array(data) for name, data in plan.pins.items()}
    taken = [port.name for port in plan.inputs]
    probes = Probes(program.main, {name: v for name, v in sample.items() if name not in pins} if sample else None, seed)
    tracer, random_names = Interpreter(program), random_outputs(program.main)
    checks: list[OutputCheck] = []
    for index, gear in enumerate(plan.gears):
        if progress is not None:
            progress("verifying gears", index, len(plan.gears))
        results: list[dict[str, Difference]] = []
        for expected in _answers(reference, probes, gear_shapes(gear), pins):
            feeds = {name: value for name, value in expected.feeds.items() if name in taken}
            results.append(_differences(gears.run, feeds, expected, reference, random_names))
            if _unreached(program, plan, tracer):
                with suppress(RunError):  # What it reached before it failed still counts.
                    tracer.run(expected.feeds)
        for name in results[0]:
            checks.append(_worst(index, name, [result[name] for result in results], name in random_names))
    return Verification(all(check.verdict != "differs" for check in checks), checks, _unreached(program, plan, tracer))


def _reference(
    original: str | os.PathLike[str] | onnx.ModelProto, program: Program, plan: Plan, sample: Mapping[str, Any] | None
) -> Run:
    """Also cuts `program` at the plan's outputs."""
    main, outputs = program.main, [port.name for port in plan.outputs]
    given = {*plan.pins, *(port.name for port in plan.inputs)}
    if not {p.name for p in main.parameters if p.default is None} <= given <= {p.name for p in main.parameters}:
        raise UsageError(
            "the compiled model was not made from this original: their inputs differ",
            fix="Give the original first, and then what was compiled from it.",
        )
    is_cut = not set(outputs) <= {port.name for port in main.ports}
    choose_outputs(main, outputs)
    if plan.report.overridden:
        return _with_overridden_sizes(program, plan, sample)
    if is_cut:
        return run_program(program)
    if isinstance(original, onnx.ModelProto):
        return run_as_written(original, outputs)
    path = Path(original).expanduser()
    return run_as_written(read_model(path) if path.suffix.lower() == ".onnxtxt" else path, outputs)


def _with_overridden_sizes(program: Program, plan: Plan, sample: Mapping[str, Any] | None) -> Run:
    """The original cannot run at these gears. Its stand-in is checked against it row by row, as in the compile."""
    gears = [gear_shapes(gear) for gear in plan.gears]
    changed = clone(program)
    pin_inputs(changed.main, {name: to_array(data) for name, data in plan.pins.items()}, [])
    fixed = free_fixed_axes(changed.main, gears, [])
    unpinned = sample and {name: value for name, value in sample.items() if name not in plan.pins}
    gears = resolve_gears(changed.main, gears, [{}])
    run = run_program(follow_sizes(changed, fixed, gears, Specialiser(changed.opsets, FoldOptions()), unpinned))
    return lambda feeds: run({name: value for name, value in feeds.items() if name not in plan.pins})


def _answers(
    reference: Run, probes: Probes, shapes: dict[str, tuple[int, ...]], pins: dict[str, Any]
) -> list[Expected]:
    answers, refusal = [], ""
    for feeds in probes.at(shapes):
        try:
            answers.append(Expected(reference, feeds | pins))
        except RunError as error:
            refusal = error.cause
    if not answers:
        raise UsageError(
            f"the original model refuses the inputs at {show_shapes(shapes)}: {refusal}",
            fix="Give inputs that it runs on with --sample.",
        )
    return answers


def _differences(
    compiled: Run, feeds: dict[str, Any], expected: Expected, reference: Run, random_names: set[str]
) -> dict[str, Difference]:
    try:
        outputs = compiled(feeds)
        wanted_again, got_again = (reference(expected.feeds), compiled(feeds)) if random_names else ({}, {})
    except RunError as error:
        return dict.fromkeys(expected.outputs, Difference(math.inf, 0.0, False, error.cause))
    return {
        name: _as_random([expected.outputs[name], wanted_again[name]], [got, got_again[name]])
        if name in random_names
        else expected.compare(name, got)
        for name, got in outputs.items()
    }


def _as_random(wanted: list[Any], got: list[Any]) -> Difference:
    """Given two runs of each model: the types must agree, and what varies in the original must still vary."""
    kinds = [
        (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value) for value in (wanted[0], got[0])
    ]
    if kinds[0] != kinds[1]:
        return Difference(math.inf, 0.0, False, "the element type or the rank differs")
    # A few coin tosses may well repeat, and real numbers do not.
    must_vary = isinstance(got[0], np.ndarray) and len(np.unique(wanted[0])) > 2 and not compare(*wanted).is_rounding
    if must_vary and np.array_equal(*got):
        return Difference(math.inf, 0.0, False, "it is no longer random")
    return Difference(0.0, 0.0, True, "only its type is compared, and that it varies")


def _worst(gear: int, name: str, differences: list[Difference], is_random: bool) -> OutputCheck:
    worst = max(differences, key=lambda difference: difference.severity)
    if is_random or not math.isfinite(worst.error):
        return OutputCheck(gear, name, "random" if worst.is_rounding else "differs", None, None, worst.note)
    return OutputCheck(gear, name, "same" if worst.is_rounding else "differs", worst.error, worst.tolerance, worst.note)


def _unreached(program: Program, plan: Plan, tracer: Interpreter) -> list[str]:
    """Only what is still decided at run time counts. A gear has no arm that its shapes rule out."""
    reached: dict[str, bool] = {}
    for graph in program.graphs if plan.report.branches else ():
        for node in graph.nodes:
            if node.op.bodies and node.label.source_name in plan.report.branches:
                for role, body in zip(node.op.bodies, node.bodies):
                    name = f"the {role} of {node.describe()}"
                    reached[name] = reached.get(name, False) or body in tracer.entered
    return [name for name, is_reached in reached.items() if not is_reached]
