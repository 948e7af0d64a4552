"""Checking the gears against a model's inputs, and filling in what they leave out."""

import itertools
import math
import operator
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from graphgear.base.limits import MAX_GEARS
from graphgear.core.graph import Constant, Graph, Parameter
from graphgear.core.types import TensorType, show_dims
from graphgear.errors import GearError, LimitError
from graphgear.plan.schema import Dimension, show_shapes

GearShapes: TypeAlias = dict[str, tuple[int, ...]]
GivenShapes: TypeAlias = Mapping[str, Sequence[int | None]]

_MAX_SIZE = 2**31 - 1


def free_dimensions(graph: Graph) -> list[Dimension]:
    """The sizes that a model leaves open. One that has no name is called INPUT:AXIS."""
    places: dict[str, list[tuple[str, int]]] = {}
    for parameter in graph.parameters:
        if isinstance(parameter.type, TensorType) and parameter.default is None:
            for axis, size in enumerate(parameter.type.dims or ()):
                if not isinstance(size, int):
                    name = f"{parameter.name}:{axis}" if size in (None, "?") else str(size)
                    places.setdefault(name, []).append((parameter.name, axis))
    return [Dimension(name, found) for name, found in places.items()]


def expand_dims(dims: Mapping[str, int | Sequence[int]]) -> list[dict[str, int]]:
    """Each combination of the sizes given for named dimensions."""
    lists = {name: list(sizes) if isinstance(sizes, Iterable) else [sizes] for name, sizes in dims.items()}
    require_few_gears(math.prod(map(len, lists.values())))
    return [dict(zip(lists, sizes)) for sizes in itertools.product(*lists.values())]


def resolve_gears(graph: Graph, given: Sequence[GivenShapes], named: Sequence[Mapping[str, int]]) -> list[GearShapes]:
    """Every given gear with every row of named sizes, as full shapes for all tensor inputs."""
    if not given or not named:
        raise GearError("the list of gears or of sizes is empty", fix="Give at least one, or leave the argument out.")
    require_few_gears(len(given) * len(named))
    dimensions = free_dimensions(graph)
    rows = [sizes_by_place(row, dimensions) for row in named]
    gears = [_resolve(graph, shapes, row, dimensions) for shapes in given for row in rows]
    firsts: dict[object, int] = {}
    for index, gear in enumerate(gears):
        first = firsts.setdefault(tuple(gear.values()), index)
        if first != index:
            raise GearError(
                f"gears {first + 1} and {index + 1} are duplicates: both are {show_shapes(gear)}",
                fix="List each gear once.",
            )
        for name, shape in gear.items():
            if len(shape) != len(gears[0][name]):
                raise GearError(f'the input "{name}" changes its rank between gears', fix="Compile each rank apart.")
    return gears


def require_few_gears(count: int) -> None:
    if count > MAX_GEARS:
        raise LimitError(
            f"{count:,} gears are past the limit of {MAX_GEARS:,}",
            fix="List fewer sizes, and serve those between with --on-miss pad. `graphgear plan` chooses them.",
        )


def unknown_input(name: str, graph: Graph) -> GearError:
    names = ", ".join(parameter.name for parameter in graph.parameters) or "none"
    return GearError(f'the model has no input "{name}"', fix=f"Its inputs are: {names}.")


def sizes_by_place(row: Mapping[str, int], dimensions: list[Dimension]) -> dict[tuple[str, int], int]:
    known = {dimension.name: dimension.places for dimension in dimensions}
    known |= {f"{name}:{axis}": [(name, axis)] for places in known.values() for name, axis in places}
    sizes: dict[tuple[str, int], int] = {}
    for name, size in row.items():
        alike = [other for other in known if other.casefold() == name.casefold()]
        if name not in known and len(alike) != 1:
            listed = ", ".join(dimension.name for dimension in dimensions) or "none"
            raise GearError(f'the model has no free dimension "{name}"', fix=f"Its free dimensions are: {listed}.")
        sizes |= dict.fromkeys(known[name if name in known else alike[0]], _size(size, name))
    return sizes


def _resolve(
    graph: Graph, given: GivenShapes, named: dict[tuple[str, int], int], dimensions: list[Dimension]
) -> GearShapes:
    inputs = {parameter.name: parameter for parameter in graph.parameters}
    for name in given:
        if name not in inputs:
            raise unknown_input(name, graph)
        if not isinstance(inputs[name].type, TensorType | None):
            raise GearError(f'the input "{name}" is a {inputs[name].type}, which has no shape', fix="Leave it out.")
    shapes = {
        name: _partial_shape(p, given.get(name), named)
        for name, p in inputs.items()
        if isinstance(p.type, TensorType | None)
    }
    labels = {place: dimension.name for dimension in dimensions for place in dimension.places}
    for dimension in dimensions:  # A size given for one input holds for others that name the same dimension.
        sizes = {shapes[name][axis] for name, axis in dimension.places} - {None}
        for name, axis in dimension.places:
            if shapes[name][axis] is None and len(sizes) == 1:
                shapes[name][axis] = next(iter(sizes))
    free: dict[str, str] = {}
    for name, shape in shapes.items():
        for axis in (axis for axis, size in enumerate(shape) if size is None):
            label = labels.get((name, axis), f"{name}:{axis}")
            free.setdefault(label, f'"{label}" (axis {axis} of "{name}")')
    if free:
        flags = " ".join(f"--dim {shlex.quote(f'{label}=1')}" for label in free)
        raise GearError(
            f"left free: the dimension {', '.join(free.values())}", fix=f"Give sizes for each, as in {flags}"
        )
    return {name: tuple(size or 0 for size in shape) for name, shape in shapes.items()}


def _partial_shape(
    parameter: Parameter, given: Sequence[int | None] | None, named: dict[tuple[str, int], int]
) -> list[int | None]:
    name, default = parameter.name, parameter.default
    declared = parameter.type.dims if isinstance(parameter.type, TensorType) else None
    if given is None:
        if isinstance(default, Constant):
            return list(default.tensor.shape)
        if declared is None:
            raise GearError(
                f'the input "{name}" has no declared rank', fix=f'Give its shape: --input-shape "{name}:1,2,3".'
            )
        given = [None] * len(declared)
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise GearError(f'the shape of "{name}" cannot be {given!r}', fix="Give a list of sizes.")
    shape = [None if size is None or size == -1 else _size(size, name) for size in given]
    if declared is not None and len(shape) != len(declared):
        raise GearError(
            f'the input "{name}" has rank {len(declared)}, {show_dims(declared)}, but was given rank {len(shape)}',
            fix=f"Give {len(declared)} sizes.",
        )
    for axis, size in enumerate(shape):
        fixed = declared[axis] if declared is not None else None
        other = fixed if isinstance(fixed, int) else named.get((name, axis))
        if size is not None and other is not None and size != other:
            by = "fixed by the model at" if isinstance(fixed, int) else "also given by name as"
            raise GearError(
                f'axis {axis} of the input "{name}" is {by} {other}, but was given as {size}',
                fix=f"Give {other}"
                + (", or export the model with that axis dynamic." if isinstance(fixed, int) else ", or -1."),
            )
        shape[axis] = other if size is None else size
    return shape


def _size(size: object, owner: str) -> int:
    try:
        number = operator.index(size)  # type: ignore[arg-type]
    except TypeError:
        number = -1
    if not 0 <= number <= _MAX_SIZE:
        raise GearError(f'"{owner}" cannot have the size {size!r}', fix=f"Give a whole number from 0 to {_MAX_SIZE:,}.")
    return number


def name_gear(gears: Sequence[GearShapes], index: int) -> str:
    return f"{index + 1} of {len(gears)}, {show_shapes(gears[index])}"
