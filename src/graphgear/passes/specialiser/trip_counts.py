"""Counting the trips of a loop whose condition depends only on counters and sizes, without making the trips."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphgear.base.limits import MAX_COUNTED_TRIPS
from graphgear.core.graph import Value
from graphgear.core.types import UNKNOWN, TensorType, loosen
from graphgear.errors import ShapeError
from graphgear.ir.edits import Edit
from graphgear.passes.specialiser.crossings import Crossing
from graphgear.passes.specialiser.loop_bodies import add_carried
from graphgear.passes.specialiser.virtual import Closure, known_integer, only_element
from graphgear.passes.specialiser.walk import Walk
from graphgear.sizes.arithmetic import ceil_div, maximum, minimum
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Atom, Expr, Size, bounds, polynomial, symbols_in, terms_of

_COUNTER_BOUND = 2**30
"""Well inside an int32, so that arithmetic on a counter is seen not to overflow."""
_CHUNK = 1 << 14
_TRIP = -1


class _Counter(NamedTuple):
    start: int
    step: int


class _Falling(NamedTuple):
    """A size that is `first` on the first trip, and less by `drop` on each later one."""

    first: Size
    drop: int


class Going(NamedTuple):
    """A body's condition for one more trip, as a formula of its counters."""

    again: Size
    counters: dict[Atom, _Counter]


def find_going(
    walk: Walk, body: Closure, leading: Sequence[Value], initial: Sequence[Value], crossings: Sequence[Crossing]
) -> Going | None:
    """None if more decides than counters and what is fixed before the loop. `leading` is the first trip's number and
    condition.
    """
    starts, outside = [known_integer(value) for value in initial], walk.out.symbols.names()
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
    if again is None or not all(atom in by_symbol or atom.text in outside for atom in symbols_in(again)):
        return None
    return Going(again, by_symbol)


def count_trips(going: Going, starts: Size) -> Size | None:
    """The trips of a loop with no limit. `starts` is its first condition, as 1 or 0."""
    if starts == 1 and symbols_in(going.again) <= going.counters.keys():
        return _first_stop(going.again, going.counters)
    margins = [_by_trip(margin, going.counters) for margin in _margins(going.again)]
    if not margins or any(margin is None or margin.drop <= 0 for margin in margins):
        return None
    falling = [margin for margin in margins if margin is not None]
    # A while loop asks the same before its first trip as after each, and may make none.
    if starts != 1 and set(_margins(starts)) != {first + drop for first, drop in falling}:
        return None
    count = maximum(reduce(minimum, [ceil_div(first, drop) + 1 for first, drop in falling]), int(starts == 1))
    return count if _stay_in_bounds(going.counters, bounds(count)[1]) else None


def _margins(condition: Size) -> list[Size]:
    """Sizes that are all above 0 exactly where the condition is."""
    if bounds(condition)[0] > 0:
        return []
    number = terms_of(condition).get((), 0)
    rest = condition - number
    atom = rest.atom if isinstance(rest, Expr) else None
    if atom is not None and atom.kind == "min":
        return [margin for operand in atom.operands for margin in _margins(operand + number)]
    if atom is not None and atom.kind == "max" and bounds(atom.operands[1] + number)[1] <= 0:
        return _margins(atom.operands[0] + number)
    return [condition]


def _by_trip(margin: Size, counters: dict[Atom, _Counter]) -> _Falling | None:
    """None unless each trip changes it by the same number."""
    first, drop = margin, 0
    for atom, (start, step) in counters.items():
        coefficient = terms_of(margin).get((atom,), 0)
        first += coefficient * (start - polynomial({(atom,): 1}))
        drop -= coefficient * step
    return _Falling(first, drop) if symbols_in(first).isdisjoint(counters) else None


def _stay_in_bounds(counters: dict[Atom, _Counter], trip: int) -> bool:
    return all(max(abs(start), abs(start + step * trip)) <= _COUNTER_BOUND for start, step in counters.values())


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
            return last + 1 if _stay_in_bounds(counters, last) else None
    return None
