"""`--override-shape`: changing sizes that the file fixes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from graphgear.compiler.frontend.dimensions import free_dimensions, place_name
from graphgear.compiler.frontend.gear_shapes import GearShapes, GivenShapes
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.override_proof import FreedSize, OverrideProof
from graphgear.compiler.frontend.reshape_targets import EXPORT_AGAIN, TargetFollower
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import ShapeError
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.plan.routes import Place
from graphgear.sizes.expressions import LARGEST_SIZE, polynomial, symbol, symbols_in

_MAX_ATTEMPTS = 16


def free_fixed_axes(main: Graph, gears: Sequence[GivenShapes], named: Sequence[Mapping[str, int]]) -> dict[Place, int]:
    """Open each fixed axis that a gear gives another size, or that is named as INPUT:AXIS. Return the file's sizes."""
    fixed: dict[Place, int] = {}
    for parameter in main.parameters:
        if isinstance(parameter.type, TensorType) and parameter.type.dims:
            dims = list(parameter.type.dims)
            given = [gear.get(parameter.name) for gear in gears]
            shapes = [list(shape) for shape in given if isinstance(shape, Collection) and len(shape) == len(dims)]
            for axis, size in enumerate(dims):
                is_named = any(place_name((parameter.name, axis)) in row for row in named)
                if isinstance(size, int) and (is_named or any(s[axis] not in (size, -1, None) for s in shapes)):
                    fixed[parameter.name, axis], dims[axis] = size, None
            parameter.type = parameter.type._replace(dims=tuple(dims))
    return fixed


def follow_sizes(source: Program, fixed: Mapping[Place, int], gears: list[GearShapes], options: Options) -> Program:
    """A program that takes other sizes on the freed axes. Raise `ShapeError` if that cannot be shown right."""
    freed = _freed_sizes(source.main, fixed, gears)
    inputs, originals = _name_freed_axes(source.main, freed), {each.atom: each.original for each in freed}
    proof = OverrideProof(source.main, freed, gears, options)
    specialiser = Specialiser(source.opsets, options.folding)
    evident = [each for each in freed if each.is_batch]
    refusals: list[ShapeError] = []
    # A size that does not look like a batch may still be one.
    for batches in [evident] if evident else [[], *([each] for each in freed)]:
        waiting: list[dict[Any, int]] = [{}]
        for choices in islice(waiting, _MAX_ATTEMPTS):
            follower, symbols = TargetFollower(originals, batches[0].atom if batches else None, choices), Symbols()
            try:
                program = specialiser.run_symbolically(source, inputs, symbols, {"Reshape": follower})
                symbols.spell_out(program.graphs)
                proof.require(program, batches)
            except ShapeError as refusal:
                refusals.append(refusal)
                waiting += [other for other in _other_choices(choices, follower.options) if other not in waiting]
            else:
                return program
    refusals[0].fix = EXPORT_AGAIN
    raise refusals[0]


def _other_choices(choices: Mapping[Any, int], options: Mapping[Any, int]) -> Iterator[dict[Any, int]]:
    """The choice that was met last is the likeliest to be at fault."""
    for situation in reversed(list(options)):
        if choices.get(situation, 0) + 1 < options[situation]:
            yield {**choices, situation: choices.get(situation, 0) + 1}


def _freed_sizes(main: Graph, fixed: Mapping[Place, int], gears: list[GearShapes]) -> list[FreedSize]:
    """Freed axes that move together share a symbol."""
    together: dict[object, list[Place]] = {}
    for (name, axis), size in fixed.items():
        together.setdefault((size, *(gear[name][axis] for gear in gears)), []).append((name, axis))
    taken, freed = {dimension.name for dimension in free_dimensions(main)}, []
    for places in together.values():
        original = fixed[places[0]]
        # A model that was made for one position says nothing of how several should meet, so they must not.
        is_batch = original == 1 or any(axis == 0 for _, axis in places)
        name = "batch" if is_batch and "batch" not in taken else place_name(places[0])
        taken.add(name)
        (atom,) = symbols_in(symbol(name, 1, LARGEST_SIZE))
        freed.append(FreedSize(atom, places, original, is_batch))
    return freed


def _name_freed_axes(main: Graph, freed: Sequence[FreedSize]) -> dict[str, TensorType]:
    """Give them the names of their symbols. Return the inputs' types with the symbols themselves."""
    sizes = {place: polynomial({(each.atom,): 1}) for each in freed for place in each.places}
    inputs = {}
    for parameter in main.parameters:
        if isinstance(parameter.type, TensorType) and parameter.type.dims is not None:
            dims = [sizes.get((parameter.name, axis), size) for axis, size in enumerate(parameter.type.dims)]
            inputs[parameter.name] = parameter.type._replace(dims=tuple(dims))
            named = [size if isinstance(size, int | str | None) else str(size) for size in dims]
            parameter.type = parameter.type._replace(dims=tuple(named))
    return inputs
