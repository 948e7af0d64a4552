"""The one-file output: a root that picks the gear by the input shapes, and one If a gear beneath it.

The Ifs stand side by side, because onnxruntime shares packed weights between siblings but not down a nest. Each passes
on the result of the one before it when its own gear is not chosen.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from graphgear.compiler.dispatch import Dispatch
from graphgear.compiler.runtime_quirks import hide_branch_sizes, hoist_weights_of_float_products, spell_failures
from graphgear.core.graph import Constant, Graph, Parameter, Value, constant
from graphgear.core.labels import Port
from graphgear.core.program import Program
from graphgear.core.types import SequenceType, TensorType, Type, is_static, join, loosen, numpy_dtype
from graphgear.errors import ModelError
from graphgear.ir.builder import Builder
from graphgear.ir.clones import append_body, clone
from graphgear.ir.edits import Edit
from graphgear.onnx_io.writer import encode_program, model_fields, write_model
from graphgear.plan.schema import METADATA_KEY, Plan

_FIRST_OPSET_WITH_SEQUENCE_IDENTITY = 14


def write_one_file(target: Path, plan: Plan, gears: Sequence[Program]) -> int:
    is_one_exact_gear = len(gears) == 1 and plan.padding is None and plan.masking is None
    program = clone(gears[0]) if is_one_exact_gear else _under_root(plan, gears)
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


def _under_root(plan: Plan, gears: Sequence[Program]) -> Program:
    first, graphs, opset = gears[0].main, [gear.main for gear in gears], gears[0].opsets[""]
    root = Builder(first.name)
    root.graph.notes = first.notes
    for entry, parameter in zip(plan.inputs, first.parameters):
        added = root.graph.add_parameter(parameter.name, _declared(parameter.type, entry.dims), parameter.notes)
        Edit().set_default(added, parameter.default)
    dispatch = Dispatch(root, plan, opset)
    values = _bypassed(graphs, root.graph, are_masked=plan.masking is not None)
    routed = {port.name: slot for slot, port in enumerate(first.ports) if port.name not in values}
    results: list[Value] = []
    # Small outputs first, as each If that is not chosen copies the one before it.
    for index in sorted(range(len(graphs)), key=lambda index: _output_bytes(graphs[index])) if routed else ():
        chosen, other = Graph(f"gear{index + 1}", root.graph), root.nested(f"not_gear{index + 1}")
        outputs = append_body(graphs[index], chosen, _sized_inputs(chosen, dispatch.inputs, graphs[index]))
        ports = [graphs[index].ports[slot] for slot in routed.values()]
        whole = {name: outputs[slot] for name, slot in routed.items()}
        made_here = dispatch.unmasked(Builder.extending(chosen), index, whole) if plan.masking else [*whole.values()]
        types = [_result_type(port.type, old, new) for port, old, new in zip(ports, whole.values(), made_here)]
        chosen.finish(made_here, [Port(port.name, type_) for port, type_ in zip(ports, types)])
        passed = results or [_placeholder(other, port, opset) for port in ports]
        other.graph.finish(passed)
        made = root.op("If", dispatch.is_chosen(index), results=len(routed), then_branch=chosen, else_branch=other)
        results = made if isinstance(made, list) else [made]
        for value, earlier, type_ in zip(results, passed, types):
            value.type = loosen(join(type_, earlier.type), keep_sizes=False)
    values |= {name: dispatch.cropped(value, name) for name, value in zip(routed, results)}
    ports = [
        port._replace(type=_declared(port.type, _output_dims(plan, slot))) for slot, port in enumerate(first.ports)
    ]
    root.graph.finish([values[port.name] for port in ports], ports)
    return dataclasses.replace(gears[0], main=root.graph)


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


def _sized_inputs(branch: Graph, inputs: Sequence[Value], gear: Graph) -> list[Value]:
    """The root's inputs, declared with a gear's sizes. From free sizes, ONNX infers 0 for some of Attention's."""
    b, sized = Builder.extending(branch), []
    for value, parameter in zip(inputs, gear.parameters):
        if parameter.is_used and is_static(parameter.type) and not is_static(value.type):
            value = b.Identity(value)
            value.name, value.type = parameter.name, parameter.type
        sized.append(value)
    return sized


def _declared(type_: Type | None, dims: Sequence[int | str | None] | None) -> Type | None:
    return TensorType(type_.dtype, None if dims is None else tuple(dims)) if isinstance(type_, TensorType) else type_


def _result_type(declared: Type | None, whole: Value, cropped: Value) -> Type | None:
    """A rank that only the model's declaration gives need not hold for every request."""
    has_rank = isinstance(whole.type, TensorType) and whole.type.dims is not None
    if isinstance(declared, TensorType) and not has_rank:
        return TensorType(declared.dtype)
    if cropped is not whole:
        cropped.type = loosen(declared, keep_sizes=False)
        return cropped.type
    return declared


def _output_dims(plan: Plan, slot: int) -> Sequence[int | str | None] | None:
    """ONNX's checker wants a rank even where the gears differ in it, as after a Squeeze. The highest is declared."""
    output = plan.outputs[slot]
    if output.dims is not None:
        return output.dims
    shapes = [gear.outputs[output.name].shape for gear in plan.gears]
    ranks = [len(shape) for shape in shapes if shape is not None]
    return [None] * max(ranks) if ranks else None


def _output_bytes(graph: Graph) -> int:
    return sum(port.type.nbytes or 0 for port in graph.ports if isinstance(port.type, TensorType))


def _placeholder(builder: Builder, port: Port, opset: int) -> Value:
    """What the first If gives when it is not chosen. OpenVINO needs it to have the right rank, and an element."""
    type_ = port.type
    if isinstance(type_, TensorType) and type_.dtype:
        dtype = numpy_dtype(type_.dtype)
        return constant(np.full((1,) * len(type_.dims or ()), "" if dtype.hasobject else 0, dtype))
    item = type_.item if isinstance(type_, SequenceType) else None
    if isinstance(item, TensorType) and opset >= _FIRST_OPSET_WITH_SEQUENCE_IDENTITY:
        empty: Value = builder.SequenceEmpty(dtype=item.dtype)
        empty.type = SequenceType(TensorType(item.dtype))
        return empty
    raise ModelError(
        f'the output "{port.name}" is a {type_}, which an If cannot pass on at opset {opset}',
        fix="Write a bundle or one gear a file, or choose other outputs with --out-nodes.",
    )
