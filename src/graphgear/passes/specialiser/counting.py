"""Counting the trips of a loop whose condition depends only on counters, without making the trips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphgear.base.limits import MAX_COUNTED_TRIPS
from graphgear.core.graph import Value
from graphgear.core.types import UNKNOWN, TensorType, loosen
from graphgear.errors import ShapeError
from graphgear.ir.edits import Edit
from graphgear.passes.specialiser.crossing import Crossing
from graphgear.passes.specialiser.rolling import add_carried
from graphgear.passes.specialiser.virtual import Closure, known_integer, only_element
from graphgear.passes.specialiser.walk import Walk
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Atom, Expr, Size, symbols_in

_COUNTER_BOUND = 2**30
"""Well inside an int32, so that arithmetic on a counter is seen not to overflow."""
_CHUNK = 1 << 14
_TRIP = -1


class _Counter(NamedTuple):
    start: int
    step: int


def count_trips(
    walk: Walk, body: Closure, leading: Sequence[Value], initial: Sequence[Value], crossings: Sequence[Crossing]
) -> int | None:
    """The trip after which the body says to stop. `leading` is the first trip's number and condition."""
    starts = [known_integer(value) for value in initial]
    try:
        _, before, after = _symbolic_trip(walk, body, leading, crossings, set())
        counters = {_TRIP: _Counter(0, 1)}
        for slot, (start, old, new) in enumerate(zip(starts, before, after)):
            if start is not None and isinstance(old, Expr) and new is not None and isinstance(step := new - old, int):
                counters[slot] = _Counter(start, step)
        again, before, _ = _symbolic_trip(walk, body, leading, crossings, set(counters))
    except ShapeError:
        return None
    by_symbol = {atom: counter for slot, counter in counters.items() for atom in symbols_in(before[slot] or 0)}
    return _first_stop(again, by_symbol) if again is not None and symbols_in(again) <= by_symbol.keys() else None


def _symbolic_trip(
    walk: Walk, body: Closure, leading: Sequence[Value], crossings: Sequence[Crossing], counters: set[int]
) -> tuple[Size | None, list[Size | None], list[Size | None]]:
    """The next condition, and the carried integers before and after. The trip's number is the last of those before."""
    out = walk.out.nested(body.name)
    given = [*add_carried(out, crossings), out.add_parameter("trip", loosen(leading[0].type) or UNKNOWN)]
    for slot in counters:
        type_ = given[slot].type
        assert isinstance(type_, TensorType)
        given[slot].type = type_._replace(elements=(out.symbols.fresh("counter", -_COUNTER_BOUND, _COUNTER_BOUND),))
    try:
        again, *results = walk.call(body, [given[_TRIP], leading[1], *given[:_TRIP]], out)
    finally:
        Edit().discard(out.graph)
    return only_element(again), list(map(only_element, given)), list(map(only_element, results))


def _first_stop(again: Size, counters: dict[Atom, _Counter]) -> int | None:
    if isinstance(again, int):
        return None if again else 1
    for first in range(0, MAX_COUNTED_TRIPS, _CHUNK):
        trips = np.arange(first, first + _CHUNK)
        values = {atom: start + step * trips for atom, (start, step) in counters.items()}
        (stops,) = np.nonzero(np.broadcast_to(evaluate(again, values), trips.shape) == 0)
        if stops.size:
            last = first + int(stops[0])
            ends = [end for start, step in counters.values() for end in (start, start + step * last)]
            return last + 1 if max(map(abs, ends)) <= _COUNTER_BOUND else None
    return None
