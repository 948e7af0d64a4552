"""--override-shape: changing sizes that the file fixes, and checking a changed batch row by row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from graphgear.compiler.dimensions import Place, free_dimensions, place_name
from graphgear.compiler.gears import GearShapes, GivenShapes
from graphgear.compiler.reshape_targets import EXPORT_AGAIN, TargetFollower
from graphgear.compiler.specialising import input_types
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import RunError, ShapeError
from graphgear.ir.clones import clone
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.plan.padding import span
from graphgear.probing.comparing import Expected
from graphgear.probing.parting import first_parting
from graphgear.probing.probes import Probes
from graphgear.probing.reference import random_outputs, run_program
from graphgear.sizes.expressions import LARGEST_SIZE, Atom, Size, symbol, symbols_in

_MAX_ATTEMPTS = 16
_CHECKED_BATCHES = 3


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


def follow_sizes(
    source: Program,
    fixed: Mapping[Place, int],
    gears: list[GearShapes],
    specialiser: Specialiser,
    sample: Mapping[str, Any] | None,
) -> Program:
    """A program that takes any size on the freed axes. Raise `ShapeError` if that cannot be shown right."""
    override = _Override(source, fixed, gears)
    refusals: list[ShapeError] = []
    waiting: list[dict[Any, int]] = [{}]
    for choices in islice(waiting, _MAX_ATTEMPTS):
        follower, symbols = TargetFollower(override.originals, override.batch, choices), Symbols()
        try:
            program = specialiser.run_symbolically(source, override.inputs, symbols, {"Reshape": follower})
            override.check(program, specialiser, sample)
        except ShapeError as refusal:
            refusals.append(refusal)
            waiting += [other for other in _other_choices(choices, follower.options) if other not in waiting]
        else:
            symbols.spell_out(program.graphs)
            return program
    refusals[0].fix = EXPORT_AGAIN
    raise refusals[0]


def _other_choices(choices: Mapping[Any, int], options: Mapping[Any, int]) -> Iterator[dict[Any, int]]:
    """The choice that was met last is the likeliest to be at fault."""
    for situation in reversed(list(options)):
        if choices.get(situation, 0) + 1 < options[situation]:
            yield {**choices, situation: choices.get(situation, 0) + 1}


class _Override:
    """Freed axes that move together share a symbol. The batch is the one that an input has first."""

    def __init__(self, source: Program, fixed: Mapping[Place, int], gears: list[GearShapes]) -> None:
        self._source, self._fixed, self._gears = source, fixed, gears
        self.originals: dict[Atom, int] = {}
        self.batch: Atom | None = None
        self._batch_places: list[Place] = []
        names = {place: dimension.name for dimension in free_dimensions(source.main) for place in dimension.places}
        together: dict[object, list[Place]] = {}
        for (name, axis), size in fixed.items():
            together.setdefault((size, *(gear[name][axis] for gear in gears)), []).append((name, axis))
        sizes: dict[Place, Size] = {}
        for places in together.values():
            is_batch = self.batch is None and any(axis == 0 for _, axis in places)
            name = "batch" if is_batch and "batch" not in names.values() else place_name(places[0])
            sizes |= dict.fromkeys(places, symbol(name, 1, LARGEST_SIZE))
            (atom,) = symbols_in(sizes[places[0]])
            self.originals[atom] = fixed[places[0]]
            if is_batch:
                self.batch, self._batch_places = atom, places
        self.inputs = {}
        for parameter in source.main.parameters:
            if isinstance(parameter.type, TensorType) and parameter.type.dims is not None:
                dims = [sizes.get((parameter.name, axis), size) for axis, size in enumerate(parameter.type.dims)]
                self.inputs[parameter.name] = parameter.type._replace(dims=tuple(dims))
                names_kept = [s if isinstance(s, int | str | None) else str(s) for s in dims]
                parameter.type = parameter.type._replace(dims=tuple(names_kept))

    def check(self, program: Program, specialiser: Specialiser, sample: Mapping[str, Any] | None) -> None:
        if self.batch is None:
            return
        rows = self.originals[self.batch]
        one = {
            name: tuple(self._fixed.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in self._gears[0].items()
        }
        several = self._with_rows(one, rows * _CHECKED_BATCHES)
        runnable = specialiser.run(program, input_types(program, several))
        axes = self._output_axes(program)
        original, changed = run_program(self._as_it_was()), run_program(runnable)
        random, refusal, compared = random_outputs(program.main), "", 0
        made_up = Probes(self._source.main, None).at(several)
        # A sample of one row is repeated, and equal rows may hide that they interact.
        for feeds in (*(Probes(self._source.main, sample).at(several) if sample else ()), *made_up):
            parts = [self._rows_of(feeds, start * rows, (start + 1) * rows) for start in range(_CHECKED_BATCHES)]
            try:
                answers = [Expected(original, part) for part in parts]
            except RunError as error:
                refusal = error.cause
                continue
            compared += 1
            if (fault := self._fault(changed, feeds, answers, axes, random)) is not None:
                node = first_parting(program, parts[0], feeds)
                raise ShapeError(f"with a larger batch, {fault}", node=node.describe() if node else "")
        if not compared:
            raise ShapeError(
                f"the changed batch cannot be checked without a --sample on which the model runs: {refusal}"
            )

    def _fault(
        self, changed: Any, feeds: dict[str, Any], answers: list[Expected], axes: Mapping[str, int], random: set[str]
    ) -> str | None:
        try:
            outputs = changed(feeds)
        except RunError as error:
            return f"the model fails: {error.cause}"
        for name, whole in outputs.items():
            for index, answer in enumerate(answers if name not in random else ()):
                length = whole.shape[axes[name]] // len(answers) if name in axes else 0
                part = span(whole, axes[name], index * length, (index + 1) * length) if name in axes else whole
                if not answer.compare(name, part).is_rounding:
                    return f'the rows of the output "{name}" are not those that the original gives one by one'
        return None

    def _output_axes(self, program: Program) -> dict[str, int]:
        """The axis on which each output has the batch. One that has none must be the same for every row."""
        found = {}
        for port in program.main.ports:
            dims: Any = port.type.dims if isinstance(port.type, TensorType) else None
            for axis, size in enumerate(dims or ()):
                if size is not None and self.batch in symbols_in(size):
                    found[port.name] = axis
        return found

    def _as_it_was(self) -> Program:
        original = clone(self._source)
        for parameter in original.main.parameters:
            if isinstance(parameter.type, TensorType) and parameter.type.dims is not None:
                dims = [self._fixed.get((parameter.name, axis), s) for axis, s in enumerate(parameter.type.dims)]
                parameter.type = parameter.type._replace(dims=tuple(dims))
        return original

    def _with_rows(self, shapes: GearShapes, rows: int) -> GearShapes:
        return {
            name: tuple(rows if (name, axis) in self._batch_places else size for axis, size in enumerate(shape))
            for name, shape in shapes.items()
        }

    def _rows_of(self, feeds: dict[str, Any], start: int, stop: int) -> dict[str, Any]:
        return feeds | {
            name: span(feeds[name], axis, start, stop) for name, axis in self._batch_places if name in feeds
        }
