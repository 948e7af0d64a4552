"""The sizes that a model's inputs leave open: which axes share each, and which follow from others."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from graphgear.base.limits import LARGEST_ASSUMED_SIZE
from graphgear.base.name_groups import list_names
from graphgear.core.graph import Graph
from graphgear.core.op import FAIL
from graphgear.core.program import Program
from graphgear.core.types import Dim, TensorType
from graphgear.errors import GearError, GraphgearError
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.plan.routes import Place
from graphgear.plan.schema import Dimension
from graphgear.sizes.dimension_names import Formula, find_formulas, is_placeholder
from graphgear.sizes.expressions import Size, symbol
from graphgear.sizes.formulas import evaluate_formula


class DerivedDimension(NamedTuple):
    name: str
    places: list[Place]
    formula: Formula


class InputDimensions(NamedTuple):
    """Each open axis of each input is a place of exactly one dimension."""

    independent: list[Dimension]
    derived: list[DerivedDimension]
    """Their formulas use the names of the independent ones."""


def place_name(place: Place) -> str:
    input_name, axis = place
    return f"{input_name}:{axis}"


def free_dimensions(graph: Graph) -> list[Dimension]:
    """All sizes that a model leaves open, derived or not. One with no name, or a placeholder, is called INPUT:AXIS."""
    places: dict[str, list[Place]] = {}
    for place, name in _open_axes(graph).items():
        places.setdefault(place_name(place) if is_placeholder(name) else name, []).append(place)
    return [Dimension(name, found) for name, found in places.items()]


def declared_dimensions(graph: Graph) -> InputDimensions:
    """What the names in the model say."""
    dimensions = free_dimensions(graph)
    formulas = find_formulas([dimension.name for dimension in dimensions])
    return InputDimensions(
        [dimension for dimension in dimensions if dimension.name not in formulas],
        [DerivedDimension(each.name, each.places, formulas[each.name]) for each in dimensions if each.name in formulas],
    )


def required_dimensions(program: Program) -> InputDimensions:
    """What the names in the model say, read literally where its nodes cannot run on the loose reading.

    Read loosely, a name such as "past_length + 1" stands for "past_length + length".
    """
    loose = declared_dimensions(program.main)
    if all(each.formula.literal is None for each in loose.derived):
        return loose
    derived = [each._replace(formula=each.formula.literal or each.formula) for each in loose.derived]
    literal = InputDimensions(loose.independent, derived)
    # The two readings agree where one token is new, so only longer requests tell them apart.
    new = {
        name
        for one, other in zip(loose.derived, derived)
        for name in one.formula.operands
        if name not in other.formula.operands
    }
    failures = _failures(program, loose, new)
    return literal if failures and _failures(program, literal, new) < failures else loose


def _failures(program: Program, dimensions: InputDimensions, above_one: set[str]) -> float:
    """How many bodies can run at no size. It is infinite if the model itself cannot."""
    names = [each.name for each in dimensions.independent]
    sizes = {name: symbol(name, 2 if name in above_one else 1, LARGEST_ASSUMED_SIZE) for name in names}
    inputs = input_types(program, symbolic_shapes(program.main, dimensions, sizes))
    try:
        walked = Specialiser(program.opsets, FoldOptions(), may_assume=True).run_symbolically(
            program, inputs, Symbols()
        )
    except GraphgearError:
        return math.inf
    return sum(len(graph.find(FAIL)) for graph in walked.graphs)


def confirmed_dimensions(graph: Graph, gears: Sequence[Mapping[str, Sequence[int]]]) -> InputDimensions:
    """What the names say and every gear bears out.

    Exporters sometimes give one name to sizes that differ, or a formula that does not hold. Such axes are independent,
    and go by their places.
    """

    def sizes_at(place: Place) -> list[int]:
        input_name, axis = place
        return [gear[input_name][axis] for gear in gears]

    def apart(places: Iterable[Place]) -> list[Dimension]:
        return [Dimension(place_name(place), [place]) for place in places]

    declared, confirmed = declared_dimensions(graph), InputDimensions([], [])
    for dimension in declared.independent:
        is_one_size = all(sizes_at(place) == sizes_at(dimension.places[0]) for place in dimension.places)
        confirmed.independent.extend([dimension] if is_one_size else apart(dimension.places))
    columns = {dimension.name: sizes_at(dimension.places[0]) for dimension in confirmed.independent}
    rows = [dict(zip(columns, sizes)) for sizes in zip(*columns.values())]
    for derived in declared.derived:
        for formula in derived.formula.readings:
            expected = [formula.size(row) for row in rows]
            if all(sizes_at(place) == expected for place in derived.places):
                confirmed.derived.append(derived._replace(formula=formula))
                break
        else:
            confirmed.independent.extend(apart(derived.places))
    return confirmed


class DimensionIndex:
    """Every name by which a user may give a size."""

    def __init__(self, graph: Graph) -> None:
        self._dimensions = free_dimensions(graph)
        self.places: dict[str, list[Place]] = {}
        for place, name in _open_axes(graph).items():
            self.places[place_name(place)] = [place]
            if name and is_placeholder(name):  # It ties no axes, but it is a way to give them all one size.
                self.places.setdefault(name, []).append(place)
        self.places |= {dimension.name: dimension.places for dimension in self._dimensions}

    def spelling(self, name: str) -> str:
        """Letter case and outer spaces matter only where they tell two names apart, as traffic files lose both."""
        if name in self.places:
            return name
        alike = [other for other in self.places if other.strip().casefold() == name.strip().casefold()]
        if len(alike) != 1:
            listed = list_names(dimension.name for dimension in self._dimensions) or "none"
            raise GearError(f'the model has no free dimension "{name}"', fix=f"Its free dimensions are: {listed}.")
        return alike[0]


def _open_axes(graph: Graph) -> dict[Place, str]:
    """The name that the model gives each, which may be empty."""
    return {
        (parameter.name, axis): "" if size is None else str(size)
        for parameter in graph.parameters
        if isinstance(parameter.type, TensorType) and parameter.default is None
        for axis, size in enumerate(parameter.type.dims or ())
        if not isinstance(size, int)
    }


def symbolic_shapes(graph: Graph, dimensions: InputDimensions, sizes: Mapping[str, Size]) -> dict[str, list[Dim]]:
    """The shapes of the inputs that declare a rank, for a size of each independent dimension."""
    at: dict[Place, Size | None] = {place: sizes[each.name] for each in dimensions.independent for place in each.places}
    for derived in dimensions.derived:
        at |= dict.fromkeys(derived.places, evaluate_formula(derived.formula.text, sizes))
    return {
        parameter.name: [at.get((parameter.name, axis), size) for axis, size in enumerate(parameter.type.dims)]
        for parameter in graph.parameters
        if isinstance(parameter.type, TensorType) and parameter.type.dims is not None
    }


def input_types(program: Program, shapes: Mapping[str, Sequence[Dim]]) -> dict[str, TensorType]:
    tensors = {p.name: p.type for p in program.main.parameters if isinstance(p.type, TensorType)}
    return {name: TensorType(type_.dtype, tuple(shapes[name])) for name, type_ in tensors.items() if name in shapes}
