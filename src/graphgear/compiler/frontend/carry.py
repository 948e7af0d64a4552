"""`--carry`: the outputs that a state feeds back as the next step's inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence

from graphgear.base.name_groups import list_names
from graphgear.core.graph import Constant, Graph, Value
from graphgear.core.types import TensorType, Type
from graphgear.errors import UsageError
from graphgear.plan.routes import Place
from graphgear.plan.schema import Carry, Plan, gear_shapes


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


def describe_carry(plan: Plan, source: Graph, carry: Mapping[str, str]) -> None:
    """Needs: calls are inlined.

    An output is a placeholder in a gear if the model gives an empty constant that its input could not take, as a
    merged decoder gives a batch of 0 for what it keeps of the encoder. Any other empty output is a value like the rest.
    """
    plan.carry = [Carry(output, name) for output, name in carry.items()]
    values = {port.name: value for port, value in zip(source.ports, source.outputs)}
    dictated = _dictated_places(plan, source)
    for output, name in carry.items():
        for shape in set(_constant_shapes(values[output])):
            empty_axes = [axis for axis, size in enumerate(shape) if size == 0]
            if not empty_axes or any((name, axis) not in dictated for axis in empty_axes):
                continue
            for gear in plan.gears:
                takes_rows = all(gear_shapes(gear)[name][axis] > 0 for axis in empty_axes)
                if takes_rows and gear.outputs[output].shape == list(shape):
                    gear.placeholders = [*gear.placeholders, output]


def _dictated_places(plan: Plan, source: Graph) -> set[Place]:
    """The input axes whose size is not a state's to choose: the model fixes it, or an input that is fed has it too."""
    carried = {each.input for each in plan.carry}
    fixed = {
        (parameter.name, axis)
        for parameter in source.parameters
        if isinstance(parameter.type, TensorType)
        for axis, size in enumerate(parameter.type.dims or ())
        if isinstance(size, int)
    }
    fed = [each for each in plan.dimensions if any(name not in carried for name, _ in each.places)]
    return fixed | {place for dimension in fed for place in dimension.places}


def _constant_shapes(value: Value) -> Iterator[tuple[int, ...]]:
    """Of the constants that a value may be, whichever way the branches go."""
    node = value.producer
    if isinstance(value, Constant):
        yield value.tensor.shape
    elif node is not None and node.kind == "Identity":
        yield from _constant_shapes(node.inputs[0])
    elif node is not None and node.kind == "If":
        for arm in node.bodies:
            if isinstance(arm, Graph):
                yield from _constant_shapes(arm.outputs[node.outputs.index(value)])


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
