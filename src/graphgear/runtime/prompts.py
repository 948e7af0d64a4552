"""Choosing the pieces in which a long prompt goes through the gears, before any of them runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from graphgear.base.limits import MAX_PIECES
from graphgear.errors import NoGearError
from graphgear.plan.formulas import number_of
from graphgear.plan.routes import VALUE, Place, Route
from graphgear.plan.schema import Causal, Plan

Sizes = Mapping[Place, int]
FindRoute = Callable[[Sizes], Route | None]
"""The route that serves these sizes, or their first part. It may raise `NoGearError`."""

_COST_OF_A_RUN = 8
"""In positions. A run reads all the weights however short it is, so a little padding beats many short runs."""


class Pieces(NamedTuple):
    """The request is too long on the causal dimension, and is served in pieces of these lengths."""

    causal: Causal
    lengths: list[int]
    later_switches: dict[str, int]


class PieceChooser:
    def __init__(self, plan: Plan, causal: Causal, routes: list[Route], find_route: FindRoute) -> None:
        self._plan = plan
        self._causal = causal
        self._find_route = find_route
        self._place = causal.places[0]
        self._gear_lengths = {1, *(route.most[self._place] for route in routes)} - {0}

    def choose(self, sizes: Sizes, switches: Mapping[str, int]) -> Pieces | None:
        """None if some piece would have no gear, as when the cache cannot hold the prompt."""
        later = next((turn.later for turn in self._causal.turns if turn.first == switches), None)
        whole, longest = sizes[self._place], max(self._gear_lengths)
        if later is None or not 1 < whole <= MAX_PIECES * longest:
            return None
        # A gear bounds the cache before a piece. So the longest prompts fit only if their last piece is a full one.
        for most_at_first in (whole, whole % longest):
            if lengths := self._lengths(sizes, later, most_at_first):
                return Pieces(self._causal, lengths, later)
        return None

    def _lengths(self, sizes: Sizes, later: Mapping[str, int], most_at_first: int) -> list[int] | None:
        lengths: list[int] = []
        rest = dict(sizes)
        while rest[self._place]:
            best = self._best_piece(rest, rest[self._place] if lengths else most_at_first)
            if best is None or len(lengths) == MAX_PIECES:
                return None
            piece, route = best
            lengths.append(piece[self._place])
            rest |= dict.fromkeys(self._causal.places, rest[self._place] - lengths[-1])
            rest |= self._carried_after(piece, route)
            rest |= {(name, VALUE): value for name, value in later.items()}
        return lengths

    def _best_piece(self, rest: Sizes, most: int) -> tuple[Sizes, Route] | None:
        """The one that costs least for each real position."""
        served = []
        for length in sorted({min(length, most) for length in self._gear_lengths} - {0}):
            piece = {**rest, **dict.fromkeys(self._causal.places, length)}
            piece |= {place: rest[place] - (rest[self._place] - length) for place in self._causal.totals}
            with suppress(NoGearError):
                if route := self._find_route(piece):
                    served.append((piece, route))
        place = self._place
        return min(served, key=lambda pair: (pair[1].most[place] + _COST_OF_A_RUN) / pair[0][place], default=None)

    def _carried_after(self, piece: Sizes, route: Route) -> dict[Place, int]:
        """The sizes that the next piece is given on the free axes of the carried inputs."""
        gear, masking = self._plan.gears[route.gear], self._plan.masking
        real = {each.name: piece[each.places[0]] for each in masking.dimensions} if masking else {}
        outputs = {each.input: each.output for each in self._plan.carry if each.output not in gear.placeholders}
        sizes = {}
        for name, axis in (place for place in self._causal.pasts if place[0] in outputs):
            output, masks = outputs[name], gear.masks
            shape = (masks and masks.outputs.get(output)) or gear.outputs[output].shape
            if shape and (size := shape[axis]) is not None:
                old_rows = piece[name, axis] if masks and masks.appends.get(output) == axis else 0
                with suppress(KeyError):  # Data decides it, so only the run will tell.
                    sizes[name, axis] = old_rows + number_of(size, real)
        return sizes
