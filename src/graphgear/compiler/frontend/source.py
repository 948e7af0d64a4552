"""The first stage: from the model that the user hands in to a program of our own, and its list of gears."""

import os
from dataclasses import dataclass

import onnx

from graphgear.compiler.analysis.census import count_operators
from graphgear.compiler.frontend.carry import resolve_carry
from graphgear.compiler.frontend.causal import CausalAxes
from graphgear.compiler.frontend.gear_list import GearList, list_gears
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shape_override import follow_sizes
from graphgear.compiler.frontend.stage_dumps import StageDumper
from graphgear.compiler.frontend.subgraph import choose_inputs
from graphgear.core.analyses import weight_bytes
from graphgear.core.graph import Constant
from graphgear.core.program import Program
from graphgear.core.types import TensorType, TupleType
from graphgear.errors import GearError
from graphgear.ir.clones import clone
from graphgear.ir.verifier import verify
from graphgear.onnx_io.loading import load
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.declared_shapes import forget_uncheckable_shapes
from graphgear.passes.extraction import choose_outputs
from graphgear.passes.masking.least_opset import raise_opset
from graphgear.passes.specialiser import require_inlinable
from graphgear.passes.tail_calls import loop_tail_calls
from graphgear.passes.tuples import flatten_tuples
from graphgear.plan.findings import Report

Model = str | os.PathLike[str] | onnx.ModelProto | Program


@dataclass(frozen=True)
class Source:
    program: Program
    """Cut to the chosen inputs and outputs, with its pins bound and its overridden axes open. No gear has shaped it."""
    gears: GearList
    carry: dict[str, str]
    """From each carried output to its input."""
    has_declared_shapes: bool
    """Whether it has an unknown operator, whose shapes only the file tells."""
    report: Report
    """What there is to say of the model so far. The plan completes it."""
    causal: CausalAxes | None = None


def read_source(model: Model, options: Options, dump: StageDumper) -> Source:
    options.progress("reading the model", 0, 1)
    program = _own_copy(model)
    dump("imported", program)
    report = _start_report(program)

    if options.outputs is not None:
        choose_outputs(program.main, options.outputs)
    if options.inputs:
        report.new_inputs = choose_inputs(program, options.inputs)
    gears = list_gears(program, options)
    carry = resolve_carry(program.main, options.carry)
    causal = None if options.causal is None else CausalAxes(program.main, gears.shapes, carry, options.causal)

    _prepare(program)
    has_declared_shapes = forget_uncheckable_shapes(program)
    if options.on_miss == "mask":
        raise_opset(program)
    if gears.overridden:
        options.progress("following the overridden sizes", 0, 1)
        program = follow_sizes(program, gears.overridden, gears.shapes, options)
        report.overridden = list(gears.overridden)
    dump("prepared", program)
    return Source(program, gears, carry, has_declared_shapes, report, causal)


def _own_copy(model: Model) -> Program:
    if not isinstance(model, Program):
        return load(model)
    verify(model, types=False)
    program = clone(model)
    if any(isinstance(parameter.type, TupleType) for parameter in program.main.parameters):
        flatten_tuples(program, program.main)  # ONNX has no tuples to be fed.
    return program


def _start_report(program: Program) -> Report:
    graphs = program.graphs
    report = Report(program.main.name, count_operators(graphs), {}, weight_bytes(graphs), [], [], [])
    header = onnx.ModelProto.FromString(program.header)
    if header.training_info:
        header.ClearField("training_info")
        program.header = header.SerializeToString()
        report.warnings.append("the model's training_info is left out, as the gears are for inference")
    return report


def _prepare(program: Program) -> None:
    """After: every input has a type, no node is dead, and tail recursion is a Loop."""
    for parameter in program.main.parameters:
        if parameter.type is None and isinstance(parameter.default, Constant):
            parameter.type = TensorType(parameter.default.type.dtype)
        if parameter.type is None:
            raise GearError(
                f'the input "{parameter.name}" has no type', fix="Give it one, such as ir.tensor_type(...)."
            )
    remove_dead_code(program)
    require_inlinable(program)
    loop_tail_calls(program)
