"""The part of the plan that tells a state which outputs to feed back, and which of them are placeholders."""

from collections.abc import Iterator, Mapping

from graphgear.compiler.frontend.carry import extended_inputs
from graphgear.core.graph import Constant, Graph, Value
from graphgear.core.types import TensorType
from graphgear.plan.routes import Place
from graphgear.plan.schema import Carry, Plan, gear_shapes


def describe_carry(plan: Plan, source: Graph, carry: Mapping[str, str]) -> None:
    """Needs: calls are inlined.

    An output is a placeholder in a gear if the model gives an empty constant that its input could not take, as a
    merged decoder gives a batch of 0 for what it keeps of the encoder. Any other empty output is a value like the rest.
    """
    values = {port.name: value for port, value in zip(source.ports, source.outputs)}
    plan.carry = [Carry(each, name, cache_axis=_cache_axis(source, values[each], name)) for each, name in carry.items()]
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


def _cache_axis(source: Graph, output: Value, name: str) -> int | None:
    return next((axis for (extended, axis), _ in extended_inputs(source, output, {}) if extended == name), None)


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
