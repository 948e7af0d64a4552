"""`verify`: every gear against the original model."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from graphgear.compiler.frontend.gear_shapes import resolve_gears
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.pins import pin_inputs
from graphgear.compiler.frontend.shape_override import follow_sizes, free_fixed_axes
from graphgear.compiler.frontend.subgraph import choose_inputs
from graphgear.core.program import Program
from graphgear.errors import NoGearError, RunError, UsageError
from graphgear.files.request_files import Feeds, Requests, request_readers
from graphgear.interpreting.interpreter import Interpreter
from graphgear.ir.clones import clone
from graphgear.onnx_io.files import is_text, read_model
from graphgear.onnx_io.loading import load
from graphgear.passes.extraction import choose_outputs
from graphgear.passes.opsets import convert_opset
from graphgear.passes.qdq.formats.conversion import convert_to_qdq, opset_for_qdq
from graphgear.passes.type_inference import infer_types
from graphgear.plan.data import to_array
from graphgear.plan.reader import changed_files, read_plan
from graphgear.plan.schema import Plan, gear_shapes, show_shapes
from graphgear.probing.choices import chosen_outputs
from graphgear.probing.comparison import Difference
from graphgear.probing.judge import checked_tolerance
from graphgear.probing.probes import Probes
from graphgear.probing.reference import Run, random_outputs, run_as_written, run_program
from graphgear.verification.compiled_runs import CompiledRuns
from graphgear.verification.inner_tiles import InnerTiles
from graphgear.verification.quantised import QuantisedJudge
from graphgear.verification.side_by_side import Finding, SideBySide
from graphgear.verification.trials import Trial, can_reach_fallback, choose_trials

_NEVER_RUN = "each size that was tried is refused, or goes to another gear. Leave this gear out."
_TOO_LARGE = "each request needs more than the largest gear of an inner size. Give a --sample that fits."
_ALWAYS_EMPTY = "it was empty for each request that was compared. Give a --sample for which it has elements."
_ONLY_GEARS = "the original ran on no request that misses the gears. Give a --sample whose shapes no gear has."


@dataclass(frozen=True)
class OutputCheck:
    """One output of one gear, on the request at which it did worst."""

    gear: int
    output: str
    verdict: Literal["same", "random", "unmeasured", "differs", "untried"]
    """An "unmeasured" output of a quantised model passed all checks but that of its error, which could not be made."""
    largest_error: float | None
    """None if it is not a finite number, or if no numbers were compared."""
    tolerance: float | None
    note: str


@dataclass(frozen=True)
class ShapeCheck:
    """Input shapes that were tried. "refused" means by both models.

    "skipped" means that an axis was empty, or that each request was past the largest gear of an inner size.
    """

    gear: int
    shapes: dict[str, tuple[int, ...]]
    verdict: Literal["same", "refused", "skipped", "differs"]


@dataclass(frozen=True)
class Verification:
    passed: bool
    """Whether each output of each gear was compared, and none differs."""
    outputs: list[OutputCheck]
    unreached: list[str]
    """The branches, loop bodies and tiles of an inner size that no request ran."""
    shapes: list[ShapeCheck] = field(default_factory=list)
    untried: list[int] = field(default_factory=list)
    """The gears with an output of which no element could be compared. Its note says why."""
    changed_files: list[str] = field(default_factory=list)
    """The files of a bundle that do not have the checksums with which they were written. Then nothing is run."""
    fallback: int | None = None
    """The number that stands for the dynamic fallback among the gears of `outputs`, if there is one."""


def verify(
    original: str | os.PathLike[str] | onnx.ModelProto,
    compiled: str | os.PathLike[str],
    *,
    sample: Mapping[str, Any] | None = None,
    requests: Requests | None = None,
    seed: int = 0,
    backend: str = "onnxruntime",
    python: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Verification:
    """Run each gear of a bundle or compiled file beside the original, with onnxruntime's optimiser off for both.

    Inputs come from `sample`, cut or repeated to fit each gear. Those that it lacks are made up from `seed`.
    `requests` are run as they are. If the compile has quantised the model, only they and a whole sample show its error.
    Masked gears are also run at sizes below their own, where they must refuse what the original refuses.
    A build for RKNN or nncase runs on the simulator, under the `python` that has the toolchain.
    An output of a build may be off by `tolerance` times its largest element. By default it is the build's own.
    """
    plan, program = read_plan(Path(compiled).expanduser()), load(original)
    if changed := changed_files(Path(compiled).expanduser(), plan):
        return Verification(False, [], [], changed_files=changed)
    reference = _reference(original, program, plan)
    if plan.target and (converted := _in_qdq_form(program)):
        program, reference = converted, run_program(converted)
    gears = CompiledRuns(Path(compiled).expanduser(), backend, python)
    probes = Probes(program.main, {name: v for name, v in (sample or {}).items() if name not in plan.pins}, seed)
    tracer, random_names = Interpreter(program), random_outputs(program.main)
    if tolerance is None and plan.report.checked:
        tolerance = plan.report.checked.tolerance
    if plan.built_by or tolerance is not None:
        tolerance = checked_tolerance(tolerance)
    quantised, readers = None, [*request_readers(requests)]
    if plan.report.quantised:
        unmeasured = {*chosen_outputs(program), *(each.output for each in plan.carry)}
        quantised = QuantisedJudge(plan.report.quantised, gears, unmeasured, tolerance)
        if sample and {port.name for port in plan.inputs if not port.overridable} <= {*sample, *plan.pins}:
            readers.append(dict(sample).copy)
    tiles = InnerTiles(plan, gears)
    both = SideBySide(plan, reference, gears.run, probes, random_names, program, tiles, tolerance, quantised)
    real = _real_findings(readers, program, plan, gears, both, progress)
    trials = choose_trials(plan, seed, sample or {})
    outputs: list[OutputCheck] = []
    shapes: list[ShapeCheck] = []
    fallback = len(plan.gears) if can_reach_fallback(plan) else None
    for gear in range(len(plan.gears) if fallback is None else fallback + 1):
        findings = [(trial, finding) for trial, finding in real if trial.gear == gear]
        shapes += [_shape_check(*each) for each in findings]
        for trial in (trial for trial in trials if trial.gear == gear):
            if progress is not None:
                progress("verifying gears", len(shapes), len(real) + len(trials))
            finding = both.run(trial, len(shapes))
            for feeds in finding.answered:
                if _unreached(program, plan, tracer):
                    with suppress(RunError):  # What it reached before it failed still counts.
                        tracer.run(feeds)
            findings.append((trial, finding._replace(answered=[])))
            shapes.append(_shape_check(trial, finding))
        outputs += _output_checks(plan, gear, findings, random_names, quantised)
    untried = sorted({check.gear for check in outputs if check.verdict == "untried"})
    passed = all(check.verdict in ("same", "random", "unmeasured") for check in outputs)
    unreached = [*_unreached(program, plan, tracer), *tiles.unreached()]
    return Verification(passed, outputs, unreached, shapes, untried, [], fallback)


def _reference(original: str | os.PathLike[str] | onnx.ModelProto, program: Program, plan: Plan) -> Run:
    """Also cuts `program` at the plan's inputs and outputs."""
    main, outputs = program.main, [port.name for port in plan.outputs]
    is_cut = bool(plan.report.new_inputs) or not set(outputs) <= {port.name for port in main.ports}
    if plan.report.new_inputs:
        choose_outputs(main, outputs)
        choose_inputs(program, plan.report.new_inputs)
    given = {*plan.pins, *(port.name for port in plan.inputs)}
    if not {p.name for p in main.parameters if p.default is None} <= given <= {p.name for p in main.parameters}:
        raise UsageError(
            "the compiled model was not made from this original: their inputs differ",
            fix="Give the original first, and then what was compiled from it.",
        )
    choose_outputs(main, outputs)
    if plan.report.overridden:
        return _with_overridden_sizes(program, plan)
    if is_cut:
        return run_program(program)
    if isinstance(original, onnx.ModelProto):
        return run_as_written(original, outputs)
    path = Path(original).expanduser()
    return run_as_written(read_model(path) if is_text(path) else path, outputs)


def _in_qdq_form(program: Program) -> Program | None:
    """As a target has it. onnxruntime's own kernels for the other formats saturate on some CPUs."""
    if (needed := opset_for_qdq(program)) is None:
        return None
    converted = clone(program)
    infer_types(converted)
    if needed > converted.opsets.get("", 0):
        convert_opset(converted, needed)
    convert_to_qdq(converted)
    return converted


def _real_findings(
    readers: Sequence[Callable[[], Feeds]],
    program: Program,
    plan: Plan,
    gears: CompiledRuns,
    both: SideBySide,
    progress: Callable[[str, int, int], None] | None,
) -> list[tuple[Trial, Finding]]:
    """A request that no gear serves is passed over."""
    found = []
    for done, read in enumerate(readers):
        if progress is not None:
            progress("verifying requests", done, len(readers))
        given = {name: value for name, value in read().items() if name not in plan.pins}
        shapes = gear_shapes(plan.gears[0]) | {name: np.shape(value) for name, value in given.items()}
        request = next(Probes(program.main, given).at(shapes))
        try:
            gear = gears.gear_for({name: value for name, value in request.items() if name not in plan.pins})
            trial = Trial(len(plan.gears) if gear is None else gear, shapes)
            found.append((trial, both.run_real(request, trial.gear)._replace(answered=[])))
        except NoGearError:
            continue
        except RunError as error:
            error.where["request"] = f"number {done + 1}"
            raise
    return found


def _with_overridden_sizes(program: Program, plan: Plan) -> Run:
    """The original cannot run at these gears. Its stand-in is made and proved as in the compile."""
    gears = [gear_shapes(gear) for gear in plan.gears]
    changed = clone(program)
    pin_inputs(changed, {name: to_array(data) for name, data in plan.pins.items()}, [])
    fixed = free_fixed_axes(changed.main, gears, [])
    gears = resolve_gears(changed.main, gears, [{}])
    run = run_program(follow_sizes(changed, fixed, gears, Options()))
    return lambda feeds: run({name: value for name, value in feeds.items() if name not in plan.pins})


def _output_checks(
    plan: Plan,
    gear: int,
    findings: list[tuple[Trial, Finding]],
    random_names: set[str],
    quantised: QuantisedJudge | None,
) -> list[OutputCheck]:
    compared = [(trial, by_output) for trial, finding in findings for by_output in finding.differences]
    if not compared and any(finding.is_too_large for _, finding in findings):
        return [OutputCheck(gear, port.name, "untried", None, None, _TOO_LARGE) for port in plan.outputs]
    if not compared:
        for trial, finding in findings:
            if trial.is_served and gear < len(plan.gears):
                raise UsageError(
                    f"the original model refuses the inputs at {show_shapes(trial.shapes)}: {finding.refusal}",
                    fix="Give inputs that it runs on with --sample.",
                )
        note = _NEVER_RUN if gear < len(plan.gears) else _ONLY_GEARS
        return [OutputCheck(gear, port.name, "untried", None, None, note) for port in plan.outputs]
    checks, buffers = [], [*plan.gears, *filter(None, [plan.fallback])][gear].outputs
    for port in plan.outputs:
        trial, by_output = max(compared, key=lambda pair: pair[1][port.name].severity)
        worst = by_output[port.name]
        had_elements = any(port.name in finding.with_elements for _, finding in findings)
        if worst.is_rounding and not had_elements and 0 not in (buffers[port.name].shape or ()):
            checks.append(OutputCheck(gear, port.name, "untried", None, None, _ALWAYS_EMPTY))
            continue
        if (plan.masking or plan.padding) and not worst.is_rounding:
            worst = worst._replace(note=": ".join(filter(None, [f"at {show_shapes(trial.shapes)}", worst.note])))
        if quantised and worst.is_rounding and port.name not in random_names:
            if reason := quantised.why_unmeasured(port.name):
                checks.append(OutputCheck(gear, port.name, "unmeasured", None, None, reason))
                continue
            worst = quantised.accuracy(gear, port.name)
        checks.append(_output_check(gear, port.name, worst, port.name in random_names))
    return checks


def _shape_check(trial: Trial, finding: Finding) -> ShapeCheck:
    if not finding.differences:
        return ShapeCheck(trial.gear, trial.shapes, "skipped" if finding.is_skipped else "refused")
    agrees = all(each.is_rounding for by_output in finding.differences for each in by_output.values())
    return ShapeCheck(trial.gear, trial.shapes, "same" if agrees else "differs")


def _output_check(gear: int, name: str, worst: Difference, is_random: bool) -> OutputCheck:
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
