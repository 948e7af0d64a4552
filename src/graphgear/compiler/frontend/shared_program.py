"""The second stage: all that is done once for all gears, with symbols for the sizes that differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphgear.compiler.frontend.dimensions import free_dimensions, input_types, place_name
from graphgear.compiler.frontend.gear_shapes import GearShapes, name_gear
from graphgear.compiler.frontend.options import Options, Pass
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.frontend.stage_dumps import StageDumper
from graphgear.core.analyses import is_recursive
from graphgear.core.program import DEFAULT_OPSET, Program
from graphgear.errors import InvariantError, ShapeError
from graphgear.ir.verifier import verify
from graphgear.passes.conv_fusion import fuse_into_conv
from graphgear.passes.exporter_notes import drop_exporter_notes
from graphgear.passes.opsets import convert_opset
from graphgear.passes.qdq.formats.conversion import convert_to_qdq, opset_for_qdq
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.specialiser.binding import Settled
from graphgear.passes.weight_folding import fold_weights
from graphgear.sizes.expressions import Size, symbol


@dataclass(frozen=True)
class SharedProgram:
    program: Program
    specialiser: Specialiser
    """For the program's opsets. It remembers what it has inferred and folded, which spares each gear that work."""
    settled: Settled | None
    """The types that the shared walk found, if they still hold."""
    keeps_opset: bool
    """Whether the user or a target chose the opset, so that masks may not raise it."""


def share(source: Source, options: Options, dump: StageDumper) -> SharedProgram:
    """Do all that needs no gear's shapes. Weights that are made here are made once."""
    specialiser = Specialiser(source.program.opsets, options.folding)
    program, settled = _simplified(source.program, source.gears.shapes, specialiser, options, dump)

    written_for, opset = dict(program.opsets), options.opset
    for_qdq = None if options.target is None else opset_for_qdq(program)
    if opset is None and options.target is not None:
        own = written_for.get("", DEFAULT_OPSET)
        needed = max(own, for_qdq or own)
        opset = options.target.opset_for(needed) or (needed if needed > own else None)
    if opset is not None:
        convert_opset(program, opset)
    if for_qdq:
        convert_to_qdq(program)
    _run_passes(program, options.passes)
    drop_exporter_notes(program)
    dump("shared", program)

    if program.opsets != written_for:
        specialiser = Specialiser(program.opsets, options.folding)
    if options.passes or opset is not None or for_qdq:
        settled = None
    return SharedProgram(program, specialiser, settled, keeps_opset=opset is not None)


def _simplified(
    source: Program, gears: list[GearShapes], specialiser: Specialiser, options: Options, dump: StageDumper
) -> tuple[Program, Settled | None]:
    """If only the gears' own shapes are served, the result need not be right at any other.

    But the quantiser runs it on real requests, which may have any size.
    """
    if any(graph.is_used and is_recursive(graph) for graph in source.graphs if graph.parent is None):
        return source, None  # Only a gear's shapes may end the recursion.
    try:
        is_for_gears_only = options.on_miss == "error" and options.quantise is None
        inputs = input_types(source, _over_all(source, gears)) if is_for_gears_only else {}
        shared, settled = specialiser.run_for_gears(source, inputs)
    except ShapeError as error:
        raise _at_first_gear(error, source, gears, specialiser) from None
    dump("simplified", shared)
    fold_weights(shared, options.folding, specialiser.knowledge.kernels)
    fuse_into_conv(shared)
    return shared, settled


def _run_passes(program: Program, passes: Sequence[Pass]) -> None:
    for run in passes:
        run(program)
        try:
            verify(program, types=False)  # Each gear's walk infers the types anew.
        except InvariantError as error:
            error.where["pass"] = getattr(run, "__name__", repr(run))
            raise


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
