"""The walk that serves all gears, with symbols for the sizes that differ, and the passes that follow it."""

from collections.abc import Callable, Mapping, Sequence

from graphgear.compiler.frontend.dimensions import free_dimensions, place_name
from graphgear.compiler.frontend.gear_shapes import GearShapes, name_gear
from graphgear.compiler.frontend.stage_dumps import StageDumper
from graphgear.core.analyses import is_recursive
from graphgear.core.program import Program
from graphgear.core.types import Dim, TensorType
from graphgear.errors import InvariantError, ShapeError
from graphgear.ir.verifier import verify
from graphgear.passes.conv_fusion import fuse_into_conv
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.specialiser.binding import Settled
from graphgear.passes.weight_folding import fold_weights
from graphgear.sizes.expressions import Size, symbol

Pass = Callable[[Program], object]
OnProgress = Callable[[str, int, int], None]


def share(
    source: Program, gears: list[GearShapes], specialiser: Specialiser, stage: StageDumper, *, only_the_gears: bool
) -> tuple[Program, Settled | None]:
    """Do all that needs no gear's shapes. Weights that are made here are made once.

    With `only_the_gears`, the result need not be right at any other shapes.
    """
    if any(graph.is_used and is_recursive(graph) for graph in source.graphs if graph.parent is None):
        return source, None  # Only a gear's shapes may end the recursion.
    try:
        inputs = input_types(source, _over_all(source, gears)) if only_the_gears else {}
        shared, settled = specialiser.run_for_gears(source, inputs)
    except ShapeError as error:
        raise _at_first_gear(error, source, gears, specialiser) from None
    stage("simplified", shared)
    fold_weights(shared, specialiser.knowledge.options, specialiser.knowledge.kernels)
    fuse_into_conv(shared)
    return shared, settled


def run_passes(program: Program, passes: Sequence[Pass]) -> None:
    for run in passes:
        run(program)
        try:
            verify(program, types=False)  # Each gear's walk infers the types anew.
        except InvariantError as error:
            error.where["pass"] = getattr(run, "__name__", repr(run))
            raise


def input_types(program: Program, shapes: Mapping[str, Sequence[Dim]]) -> dict[str, TensorType]:
    tensors = {p.name: p.type for p in program.main.parameters if isinstance(p.type, TensorType)}
    return {name: TensorType(type_.dtype, tuple(shapes[name])) for name, type_ in tensors.items() if name in shapes}


def _over_all(source: Program, gears: list[GearShapes]) -> dict[str, list[Size]]:
    """Shapes of which each gear is one binding. Axes that are equal in every gear share a symbol."""
    names = {place: dimension.name for dimension in free_dimensions(source.main) for place in dimension.places}
    symbols: dict[tuple[int, ...], Size] = {}

    def size_at(name: str, axis: int) -> Size:
        sizes = tuple(gear[name][axis] for gear in gears)
        if sizes not in symbols:
            wanted = names.get((name, axis))
            is_free = wanted is not None and wanted not in map(str, symbols.values())
            symbols[sizes] = symbol(wanted if wanted and is_free else place_name((name, axis)), min(sizes), max(sizes))
        return symbols[sizes]

    return {name: [size_at(name, axis) for axis in range(len(shape))] for name, shape in gears[0].items()}


def _at_first_gear(error: ShapeError, source: Program, gears: list[GearShapes], specialiser: Specialiser) -> ShapeError:
    """No gear can run. The first one's error says why in numbers."""
    try:
        specialiser.run(source, input_types(source, gears[0]))
    except ShapeError as in_numbers:
        error = in_numbers
    error.where["gear"] = name_gear(gears, 0) + (", and every other" if len(gears) > 1 else "")
    return error
