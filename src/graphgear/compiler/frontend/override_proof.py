"""What analysis must show of a size that --override-shape changes: independent rows, or that all of it is read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphgear.base.limits import LARGEST_SPLIT, MAX_DEEP_FORMULA_LENGTH
from graphgear.compiler.frontend.bounds import Bounds
from graphgear.compiler.frontend.dimensions import input_types, place_name
from graphgear.compiler.frontend.gear_shapes import GearShapes
from graphgear.compiler.frontend.options import Options
from graphgear.core.graph import Graph, Node
from graphgear.core.program import Program
from graphgear.errors import ShapeError
from graphgear.passes.masking.symbolic_program import size_handlers
from graphgear.passes.reach.analysis import row_axis, trace_dimension
from graphgear.passes.reach.coverage import find_unread
from graphgear.passes.reach.tracks import Everything
from graphgear.passes.specialiser import Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.plan.routes import Place
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.domain import meets
from graphgear.sizes.expressions import Atom, polynomial, symbol, symbols_in

_FALLBACK_FACTOR = 4
"""The dynamic fallback takes any size. It is held to those up to this many times the largest gear."""


class FreedSize(NamedTuple):
    atom: Atom
    places: list[Place]
    original: int
    """What the file has."""
    is_batch: bool
    """Whether it is one on the face of it."""


class OverrideProof:
    def __init__(self, main: Graph, freed: Sequence[FreedSize], gears: list[GearShapes], options: Options) -> None:
        self._freed, self._options = freed, options
        self._bounds = Bounds(main, gears)
        self._atoms: dict[Place, Atom] = {}
        """The symbol of each open axis. Its bound is low enough for sizes that are worked out in floats."""
        for dimension in self._bounds.dimensions.independent:
            largest = max(self._bounds.sizes(gear)[dimension.name] for gear in gears)
            (atom,) = symbols_in(symbol(dimension.name, 1, max(LARGEST_SPLIT, _FALLBACK_FACTOR * largest)))
            self._atoms |= dict.fromkeys(dimension.places, atom)

    def require(self, changed: Program, batches: Collection[FreedSize]) -> None:
        """Raise `ShapeError` unless the batches have independent rows, and all of each other size is read."""
        sizes = {atom.text: polynomial({(atom,): 1}) for atom in self._atoms.values()}
        inputs, symbols = (
            input_types(changed, self._bounds.shapes(self._bounds.gears[0], sizes)),
            Symbols(MAX_DEEP_FORMULA_LENGTH),
        )
        specialiser = Specialiser(changed.opsets, self._options.folding, may_assume=True)
        handlers = size_handlers(changed, self._options.elementwise)
        program = specialiser.run_symbolically(changed, inputs, symbols, handlers)
        for size in self._freed:
            for atom in dict.fromkeys(self._atoms[place] for place in size.places):
                if size in batches:
                    self._require_independent_rows(program, atom)
                else:
                    self._require_all_read(program, symbols.requirements[program.main], size, atom)

    def _require_independent_rows(self, program: Program, atom: Atom) -> None:
        """At the file's size the changed program is the original. So each row then gets what the original gives it."""
        main = program.main
        found = trace_dimension(program, self._options.elementwise, atom)
        for port, output, dependence in zip(main.ports, main.outputs, found):
            if dependence is not None and row_axis(output, dependence, atom) is None:
                raise ShapeError(
                    f'with another batch, the output "{port.name}" is not shown to hold what the original gives for '
                    "each row alone",
                    node=_described(dependence.node if isinstance(dependence, Everything) else output.producer),
                )

    def _require_all_read(
        self, program: Program, requirements: Collection[Requirement], size: FreedSize, atom: Atom
    ) -> None:
        new = self._served(size, atom)
        for requirement in requirements:
            if requirement.symbols <= new.keys():
                runs = meets(requirement, new)
                new = {each: values[runs] for each, values in new.items()}
        originals = {self._atoms[place]: each.original for each in self._freed for place in each.places}
        old = new | {each: np.full_like(new[each], original) for each, original in originals.items()}
        if unread := find_unread(program, self._options.elementwise, atom, old, new):
            raise ShapeError(
                f"the model is not shown to read all of {place_name(size.places[0])} at the size {unread.size}, "
                f"as it was made for {size.original}",
                node=_described(unread.node),
            )

    def _served(self, size: FreedSize, atom: Atom) -> dict[Atom, Any]:
        """For each symbol, its value in each request to consider: the gears, and the other sizes that they serve."""
        on_miss, exact = "dynamic" if self._options.fallback else self._options.on_miss, self._options.exact
        is_exact = on_miss == "error" or any(place_name(place) in exact for place in size.places)
        cases: list[Mapping[Atom, Any]] = []
        for gear in self._bounds.gears:
            at_gear = {each: gear[name][axis] for (name, axis), each in self._atoms.items()}
            if on_miss == "dynamic":
                sizes = np.arange(1, _FALLBACK_FACTOR * at_gear[atom] + 1)
            else:
                sizes = np.arange(at_gear[atom] if is_exact else 1, at_gear[atom] + 1)
            cases.append({each: np.full_like(sizes, value) for each, value in at_gear.items()} | {atom: sizes})
        return {each: np.concatenate([case[each] for case in cases]) for each in cases[0]}


def _described(node: Node | None) -> str:
    return node.describe() if node else ""
