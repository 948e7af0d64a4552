"""Checking the gears against a model's inputs, and filling in what they leave out."""

import itertools
import math
import operator
import shlex
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphgear.base.limits import MAX_GEARS
from graphgear.base.name_groups import list_names
from graphgear.compiler.frontend.dimensions import (
    DerivedDimension,
    DimensionIndex,
    InputDimensions,
    declared_dimensions,
    place_name,
)
from graphgear.core.graph import Constant, Graph, Parameter
from graphgear.core.types import TensorType, dims_of, show_dims
from graphgear.errors import GearError, LimitError
from graphgear.plan.routes import Place
from graphgear.plan.schema import Dimension, show_shapes
from graphgear.sizes.expressions import LARGEST_SIZE

_MAX_FREE_NAMED = 8
GearShapes: TypeAlias = dict[str, tuple[int, ...]]
GivenShapes: TypeAlias = Mapping[str, Sequence[int | None]]
_PartialShapes: TypeAlias = dict[str, list[int | None]]


class _NamedSizes(NamedTuple):
    """One row of sizes that were given by the names of dimensions."""

    by_place: dict[Place, int]
    singled_out: set[Place]
    """The axes that were named as INPUT:AXIS, which sets aside what the model calls them."""


def expand_dims(dims: Mapping[str, int | Sequence[int]]) -> list[dict[str, int]]:
    """Each combination of the sizes given for named dimensions."""
    lists = {name: list(sizes) if isinstance(sizes, Iterable) else [sizes] for name, sizes in dims.items()}
    require_few_gears(math.prod(map(len, lists.values())))
    return [dict(zip(lists, sizes)) for sizes in itertools.product(*lists.values())]


def resolve_gears(
    graph: Graph,
    given: Sequence[GivenShapes],
    named: Sequence[Mapping[str, int]],
    settings: Sequence[Mapping[str, int]] = (),
    dimensions: InputDimensions | None = None,
) -> list[GearShapes]:
    """Every given gear with every row of named sizes, as full shapes. `settings` has the switches of each row.

    `dimensions` says which sizes follow from others. By default the names in the model do.
    """
    if not given or not named:
        raise GearError("the list of gears or of sizes is empty", fix="Give at least one, or leave the argument out.")
    require_few_gears(len(given) * len(named))
    dimensions, dimension_index = dimensions or declared_dimensions(graph), DimensionIndex(graph)
    rows = [_named_sizes(row, dimension_index) for row in named]
    gears = [_resolve(graph, shapes, row, dimensions) for shapes in given for row in rows]
    firsts: dict[object, int] = {}
    for index, gear in enumerate(gears):
        setting = settings[index % len(rows)] if settings else {}
        first = firsts.setdefault((*gear.values(), *setting.values()), index)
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
            fix="List fewer sizes, and serve those between with --on-miss mask. `graphgear plan` chooses them.",
        )


def unknown_input(name: str, graph: Graph) -> GearError:
    names = list_names(parameter.name for parameter in graph.parameters) or "none"
    return GearError(f'the model has no input "{name}"', fix=f"Its inputs are: {names}.")


def _named_sizes(row: Mapping[str, int], index: DimensionIndex) -> _NamedSizes:
    named = _NamedSizes({}, set())
    for typed, size in row.items():
        name = index.spelling(typed)
        named.by_place.update(dict.fromkeys(index.places[name], checked_size(size, typed)))
        named.singled_out.update(place for place in index.places[name] if place_name(place) == name)
    return named


def _resolve(graph: Graph, given: GivenShapes, named: _NamedSizes, dimensions: InputDimensions) -> GearShapes:
    inputs = {parameter.name: parameter for parameter in graph.parameters}
    for name in given:
        if name not in inputs:
            raise unknown_input(name, graph)
        if not isinstance(inputs[name].type, TensorType | None):
            raise GearError(f'the input "{name}" is a {inputs[name].type}, which has no shape', fix="Leave it out.")
    shapes = {
        name: _partial_shape(parameter, given.get(name), named.by_place)
        for name, parameter in inputs.items()
        if isinstance(parameter.type, TensorType | None)
    }
    sizes = {}
    for dimension in dimensions.independent:
        if (size := _share_size(shapes, dimension.places)) is not None:
            sizes[dimension.name] = size
    _require_sizes(
        shapes, dimensions.independent, later={place for each in dimensions.derived for place in each.places}
    )
    for derived in dimensions.derived:
        if named.singled_out.isdisjoint(derived.places):
            _require_formula_holds(shapes, derived, sizes)
        if _share_size(shapes, derived.places) is None:
            _follow_formula(shapes, derived, sizes)
    _require_sizes(shapes, dimensions.derived)
    return {name: tuple(size for size in shape if size is not None) for name, shape in shapes.items()}


def _share_size(shapes: _PartialShapes, places: Sequence[Place]) -> int | None:
    """A size given for one axis of a dimension holds for its others. Return it, unless there is none or several."""
    sizes = {shapes[name][axis] for name, axis in places} - {None}
    if len(sizes) != 1:
        return None
    (size,) = sizes
    for name, axis in places:
        shapes[name][axis] = size
    return size


def _follow_formula(shapes: _PartialShapes, derived: DerivedDimension, sizes: Mapping[str, int]) -> None:
    size = derived.formula.size(sizes)
    for name, axis in derived.places:
        if shapes[name][axis] is None and size is not None:
            if not 0 <= size <= LARGEST_SIZE:
                raise GearError(
                    f"{_explain_formula((name, axis), derived, sizes)}, and that is no size",
                    fix=f"Give another size for {' or '.join(derived.formula.operands)}.",
                )
            shapes[name][axis] = size


def _require_formula_holds(shapes: _PartialShapes, derived: DerivedDimension, sizes: Mapping[str, int]) -> None:
    for name, axis in derived.places:
        size = shapes[name][axis]
        if size is not None and not derived.formula.allows(size, sizes):
            raise GearError(
                f"{_explain_formula((name, axis), derived, sizes)}, but was given as {size}",
                fix="Leave that size out, and it follows. If the model's name for it is wrong, give it by its place: "
                + _dim_flag(place_name((name, axis)), size),
            )


def _explain_formula(place: Place, derived: DerivedDimension, sizes: Mapping[str, int]) -> str:
    name, axis = place
    operands = ", ".join(f"{operand}={sizes[operand]}" for operand in derived.formula.operands)
    return (
        f'axis {axis} of the input "{name}" is "{derived.name}", which is {derived.formula.size(sizes)} at {operands}'
    )


def _require_sizes(
    shapes: _PartialShapes, dimensions: Iterable[Dimension | DerivedDimension], later: Container[Place] = ()
) -> None:
    """Refuse any open axis but those that are filled in `later`."""
    labels = {place: dimension.name for dimension in dimensions for place in dimension.places}
    free: dict[str, Place] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if size is None and (name, axis) not in later:
                free.setdefault(labels.get((name, axis), place_name((name, axis))), (name, axis))
    if free:
        shown = list(free.items())[:_MAX_FREE_NAMED]
        more = f", and {len(free) - len(shown)} more" if len(free) > len(shown) else ""
        listed = ", ".join(f'"{label}" (axis {axis} of "{name}")' for label, (name, axis) in shown)
        flags = " ".join(_dim_flag(label, 1) for label, _ in shown)
        raise GearError(f"left free: the dimension {listed}{more}", fix=f"Give sizes for each, as in {flags}")


def _dim_flag(name: str, size: int) -> str:
    return shlex.join(["--dim", f"{name}={size}"])


def _partial_shape(
    parameter: Parameter, given: Sequence[int | None] | None, named: Mapping[Place, int]
) -> list[int | None]:
    name, default = parameter.name, parameter.default
    declared = dims_of(parameter.type)
    if given is None:
        if isinstance(default, Constant):
            return list(default.tensor.shape)
        if declared is None:
            flag = shlex.join(["--input-shape", f"{name}:1,2,3"])
            raise GearError(f'the input "{name}" has no declared rank', fix=f"Give its shape, as in {flag}")
        given = [None] * len(declared)
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise GearError(f'the shape of "{name}" cannot be {given!r}', fix="Give a list of sizes.")
    shape = [None if size is None or size == -1 else checked_size(size, name) for size in given]
    if declared is not None and len(shape) != len(declared):
        raise GearError(
            f'the input "{name}" has rank {len(declared)}, {show_dims(declared)}, but was given rank {len(shape)}',
            fix=f"Give {len(declared)} sizes.",
        )
    for axis, size in enumerate(shape):
        fixed = declared[axis] if declared is not None else None
        if isinstance(fixed, int):
            known, source, way_out = fixed, "fixed by the model at", "add --override-shape"
        elif (name, axis) in named:
            known, source, way_out = named[name, axis], "also given by name as", "-1"
        else:
            continue
        if size is not None and size != known:
            raise GearError(
                f'axis {axis} of the input "{name}" is {source} {known}, but was given as {size}',
                fix=f"Give {known}, or {way_out}.",
            )
        shape[axis] = known
    return shape


def checked_size(size: object, owner: str) -> int:
    try:
        number = operator.index(size)  # type: ignore[arg-type]
    except TypeError:
        number = -1
    if not 0 <= number <= LARGEST_SIZE:
        raise GearError(
            f'"{owner}" cannot have the size {size!r}', fix=f"Give a whole number from 0 to {LARGEST_SIZE:,}."
        )
    return number


def name_gear(gears: Sequence[GearShapes], index: int) -> str:
    return f"{index + 1} of {len(gears)}, {show_shapes(gears[index])}"
