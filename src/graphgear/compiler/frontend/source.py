"""From what the user hands in to a program of our own that is ready to be specialised."""

import os

import onnx

from graphgear.compiler.analysis.dynamic_sizes import count_operators, weight_bytes
from graphgear.core.graph import Constant
from graphgear.core.program import Program
from graphgear.core.types import TensorType, TupleType
from graphgear.errors import GearError
from graphgear.ir.clones import clone
from graphgear.ir.verifier import verify
from graphgear.onnx_io.loading import load
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser import require_inlinable
from graphgear.passes.tail_calls import loop_tail_calls
from graphgear.passes.tuples import flatten_tuples
from graphgear.plan.schema import Report

Model = str | os.PathLike[str] | onnx.ModelProto | Program


def own_copy(model: Model) -> Program:
    if not isinstance(model, Program):
        return load(model)
    verify(model, types=False)
    program = clone(model)
    if any(isinstance(parameter.type, TupleType) for parameter in program.main.parameters):
        flatten_tuples(program, program.main)  # ONNX has no tuples to be fed.
    return program


def start_report(source: Program) -> Report:
    graphs = source.graphs
    report = Report(source.main.name, count_operators(graphs), {}, weight_bytes(graphs), [], [], [])
    header = onnx.ModelProto.FromString(source.header)
    if header.training_info:
        header.ClearField("training_info")
        source.header = header.SerializeToString()
        report.warnings.append("the model's training_info is left out, as the gears are for inference")
    return report


def prepare(source: Program) -> None:
    """After: every input has a type, no node is dead, and tail recursion is a Loop."""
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
