"""`--carry`: the outputs that a state feeds back as the next step's inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence

from graphgear.base.name_groups import list_names
from graphgear.core.graph import Graph, Parameter, Value
from graphgear.core.types import TensorType, Type
from graphgear.errors import UsageError
from graphgear.operators.table import operator_of
from graphgear.plan.routes import Place


def resolve_carry(main: Graph, patterns: Mapping[str, str]) -> dict[str, str]:
    """From each carried output to its input. A `*` stands for the part that the two names share."""
    inputs = {parameter.name: parameter.type for parameter in main.parameters}
    outputs = {port.name: port.type for port in main.ports}
    carry: dict[str, str] = {}
    for output_pattern, input_pattern in patterns.items():
        for output, name in _matches(output_pattern, input_pattern, list(outputs)).items():
            if name not in inputs:
                raise UsageError(
                    f'the output "{output}" is to be carried to "{name}", which is no input',
                    fix=f"Write it as OUTPUT=INPUT. The inputs are: {list_names(inputs)}.",
                )
            if name in carry.values() or output in carry:
                raise UsageError(f'"{output}" or "{name}" is carried twice', fix="Give each pair once.")
            if not _may_be_fed(outputs[output], inputs[name]):
                raise UsageError(
                    f'"{output}" is {outputs[output]}, and cannot be fed as "{name}", which is {inputs[name]}',
                    fix="Carry a tensor to an input of the same element type and rank.",
                )
            carry[output] = name
    return carry


def extended_inputs(main: Graph, value: Value, switches: dict[str, bool]) -> Iterator[tuple[Place, dict[str, bool]]]:
    """Each input that a value may be with more rows, with their axis and the switches under which it is."""
    node = value.producer
    if node is None:
        return
    slot, operator = node.outputs.index(value), operator_of(node.op)
    if node.kind == "Identity":
        yield from extended_inputs(main, node.inputs[0], switches)
    elif node.kind == "If" and isinstance(switch := node.arguments[0], Parameter):
        for is_on, arm in zip((True, False), node.bodies):
            if isinstance(arm, Graph):
                yield from extended_inputs(main, arm.outputs[slot], switches | {switch.name: is_on})
    elif (rule := operator.appends or operator.updates) and (extended := rule(node.op, slot)):
        operand, axis = extended
        old = node.inputs[operand] if operand < len(node.inputs) else None
        if old in main.parameters and (dims := getattr(old.type, "dims", None)) and not isinstance(dims[axis], int):
            yield (old.name, axis % len(dims)), switches


def _matches(output_pattern: str, input_pattern: str, outputs: Sequence[str]) -> dict[str, str]:
    if output_pattern in outputs:
        return {output_pattern: input_pattern}
    if output_pattern.count("*") != input_pattern.count("*"):
        raise UsageError(
            f'"{output_pattern}" and "{input_pattern}" differ in their number of stars',
            fix='A star stands for what the two names share, as in --carry "present.*=past_key_values.*".',
        )
    expression = "(.*)".join(map(re.escape, output_pattern.split("*")))
    found = {}
    for output in outputs:
        if match := re.fullmatch(expression, output, re.DOTALL):
            first, *others = input_pattern.split("*")
            found[output] = first + "".join(shared + text for shared, text in zip(match.groups(), others))
    if not found:
        raise UsageError(
            f'no output is called "{output_pattern}"',
            fix=f"Write it as OUTPUT=INPUT. The outputs are: {list_names(outputs)}.",
        )
    return found


def _may_be_fed(given: Type | None, taken: Type | None) -> bool:
    if not isinstance(taken, TensorType) or not isinstance(given, TensorType | None):
        return False
    if given is None:
        return True
    has_other_rank = given.dims is not None and taken.dims is not None and len(given.dims) != len(taken.dims)
    return given.dtype in (0, taken.dtype) and not has_other_rank
