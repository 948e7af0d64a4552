"""The one-file output: a root that picks the gear by the input shapes, and the gears in branches beneath it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from graphgear.compiler.analysis.cost import tally_of_file
from graphgear.compiler.emit.one_file.branches import add_branches
from graphgear.compiler.emit.one_file.dispatch import Dispatch
from graphgear.compiler.emit.one_file.results import Unmasking
from graphgear.compiler.emit.runtime_quirks import (
    OUR_LABEL,
    hide_branch_sizes,
    hoist_weights_of_float_products,
    spell_failures,
)
from graphgear.core.graph import Constant, Graph, Parameter, Value
from graphgear.core.program import Program
from graphgear.core.types import TensorType, Type
from graphgear.ir.builder import Builder
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.onnx_io.writer import encode_program, model_fields, write_model
from graphgear.passes.masking.sections import Section
from graphgear.plan.schema import METADATA_KEY, Plan


def write_one_file(
    target: Path, plan: Plan, gears: Sequence[Program], sections: Sequence[Sequence[Section]], *, require_static: bool
) -> int:
    tally = tally_of_file(plan, sections[: len(plan.gears)])
    if require_static:
        tally.require_static()
    plan = msgspec.structs.replace(plan, report=msgspec.structs.replace(plan.report, work=tally.work))
    is_one_exact_gear = len(gears) == 1 and not (plan.padding or plan.masking or plan.gears[0].switches)
    program = clone(gears[0]) if is_one_exact_gear else _under_root(plan, gears, sections)
    spell_failures(program)
    hoist_weights_of_float_products(program)
    hide_branch_sizes(program)
    encoded = encode_program(program)
    text = msgspec.json.encode(_with_default_shapes(plan, program.main)).decode()
    fields = model_fields(program, encoded.domains, {METADATA_KEY: text})
    return write_model(target, fields, encoded, program.sources)


def _with_default_shapes(plan: Plan, main: Graph) -> Plan:
    inputs = [
        msgspec.structs.replace(entry, default_shape=list(parameter.default.tensor.shape))
        if isinstance(parameter.default, Constant)
        else entry
        for entry, parameter in zip(plan.inputs, main.parameters)
    ]
    return msgspec.structs.replace(plan, inputs=inputs)


def _under_root(plan: Plan, gears: Sequence[Program], sections: Sequence[Sequence[Section]]) -> Program:
    first, opset = gears[0].main, gears[0].opsets[""]
    root = Builder(first.name).labelled(OUR_LABEL)
    root.graph.notes = first.notes
    for entry, parameter in zip(plan.inputs, first.parameters):
        added = root.graph.add_parameter(parameter.name, _declared(parameter.type, entry.dims), parameter.notes)
        Edit().set_default(added, parameter.default)
    ports = [
        port._replace(type=_declared(port.type, _output_dims(plan, slot)))
        for slot, port in enumerate(first.ports[: len(plan.outputs)])
    ]
    dispatch = Dispatch(root, plan, opset)
    bypassed = _bypassed([gear.main for gear in gears], root.graph, are_masked=plan.masking is not None)
    values = add_branches(root, dispatch, sections, opset, bypassed)
    cropped = dispatch.cropped
    if plan.masking is not None:
        cropped = Unmasking(root, dispatch, plan, opset, _inner_numbers(plan, gears, values)).cropped
    names = dict.fromkeys(port.name for port in ports)  # An output may be listed twice.
    outputs = {name: bypassed.get(name) or cropped(values[name], name) for name in names}
    root.graph.finish([outputs[port.name] for port in ports], ports)
    return dataclasses.replace(gears[0], main=root.graph)


def _inner_numbers(plan: Plan, gears: Sequence[Program], values: Mapping[str, Value]) -> dict[str, Value]:
    return {
        inner.name: values[port.name]
        for entry, gear in zip(plan.gears, gears)
        for inner, port in zip(entry.masks.inner if entry.masks else (), gear.main.ports[len(plan.outputs) :])
    }


def _bypassed(graphs: Sequence[Graph], root: Graph, *, are_masked: bool) -> dict[str, Value]:
    """The outputs that are just an input, or the same constant in every gear."""
    inputs = {new: old for graph in graphs for new, old in zip(graph.parameters, root.parameters)}
    found: dict[str, Value] = {}
    for port, column in zip(graphs[0].ports, zip(*(graph.outputs for graph in graphs))):
        sources = {inputs.get(value, value) if isinstance(value, Parameter) else value for value in column}
        if len(sources) == 1 and isinstance(source := sources.pop(), Parameter | Constant):
            found[port.name] = source
    if not are_masked and any(port.name not in found for port in graphs[0].ports):
        return found
    # Something should depend on the choice of gear, or a runtime could drop the check for an unlisted shape, and a
    # masked output must be cropped. But an output that has an input's name can only be that input.
    return {name: value for name, value in found.items() if isinstance(value, Parameter) and value.name == name}


def _declared(type_: Type | None, dims: Sequence[int | str | None] | None) -> Type | None:
    return TensorType(type_.dtype, None if dims is None else tuple(dims)) if isinstance(type_, TensorType) else type_


def _output_dims(plan: Plan, slot: int) -> Sequence[int | str | None] | None:
    """ONNX's checker wants a rank even where the gears differ in it, as after a Squeeze. The highest is declared."""
    output = plan.outputs[slot]
    if output.dims is not None:
        return output.dims
    shapes = [gear.outputs[output.name].shape for gear in plan.gears]
    ranks = [len(shape) for shape in shapes if shape is not None]
    return [None] * max(ranks) if ranks else None
