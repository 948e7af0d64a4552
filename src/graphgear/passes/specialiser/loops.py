"""Loop: unrolled where the gear decides the trips and they are few, and otherwise kept with a static body."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.types import UNKNOWN, loosen, numpy_dtype
from graphgear.ir.edits import Edit
from graphgear.operators.bodies import counter_shapes
from graphgear.operators.call import fitting
from graphgear.passes.specialiser.appended_lists import appended_slots, can_be_joined
from graphgear.passes.specialiser.crossings import Crossing
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.loop_bodies import (
    Arguments,
    add_carried,
    body_of,
    keep,
    make_trip,
    may_unroll,
    roll,
    stacked_type,
)
from graphgear.passes.specialiser.trip_counts import count_trips, find_going
from graphgear.passes.specialiser.virtual import Closure, Gathered, Pack, known_integer, only_element
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.sizes.arithmetic import maximum, minimum
from graphgear.sizes.expressions import Size, symbols_in


def _loop(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    limit, condition, *initial, function = inputs
    body = body_of(function, node)
    trip_shape, go_shape = counter_shapes(body.body.parameters[len(body.bound) :])
    leading = [walk.out.constant(np.zeros(trip_shape)), walk.out.constant(np.ones(go_shape), bool)]
    most = None if limit is ABSENT else known_integer(limit)
    starts = 1 if condition is ABSENT else known_integer(condition)
    count: Size | None = _plain_count(limit, body) if starts else None
    if starts == 0 or (most is not None and most <= 0):
        count = 0
    if count == 0 and node.op.results == len(initial):
        return initial
    is_decided = count != 0 and bool(starts) and (most is not None or limit is ABSENT)
    foreseen = count if isinstance(count, int) else None
    if is_decided and may_unroll(walk, node, body, foreseen):
        unrolled = _unroll(walk, node, body, leading, initial, most, foreseen)
        if unrolled is not None:
            return unrolled

    def arguments(out: Emitter, crossings: Sequence[Crossing]) -> list[Value]:
        trip = out.add_parameter("trip", loosen(leading[0].type) or UNKNOWN)
        out.add_parameter("going", loosen(leading[1].type) or UNKNOWN)
        return [trip, leading[1], *add_carried(out, crossings)]

    if is_decided or (walk.out.knowledge.may_assume and count != 0):
        results = _with_lists_as_stacks(walk, node, body, leading, inputs[:-1], arguments, count)
        if results is not None:
            return results
    rolled = roll(walk, node, body, initial, arguments)
    if count is None and rolled.item_types and (is_decided or walk.out.knowledge.may_assume):
        count = _counted(walk, node, body, leading, inputs[:-1], rolled.crossings)
    stacked = [stacked_type(walk, type_, 0, count, makes_a_trip=is_decided) for type_ in rolled.item_types]
    if count == 0 and all(type_.shape is not None for type_ in stacked):
        Edit().discard(rolled.body)
        return initial + [walk.out.constant(np.empty(t.shape or ()), numpy_dtype(t.dtype)) for t in stacked]
    return keep(walk, node, rolled, [limit, condition], initial, [], stacked)


def _with_lists_as_stacks(
    walk: Walk,
    node: Node,
    body: Closure,
    leading: Sequence[Value],
    given: list[Value],
    arguments: Arguments,
    count: Size | None,
) -> list[Value] | None:
    """The loop with a scan output for each list that it only appends to. None unless that makes their sizes known."""
    (limit, condition, *initial), symbols = given, walk.out.symbols
    lists = appended_slots(node, body, initial)
    if not lists:
        return None
    outside = symbols.names()
    rolled = roll(walk, node, body, initial, arguments, lists)
    own = node.op.results - len(initial)
    appended = rolled.item_types[own:]
    fits = len(appended) == len(lists) and all(
        can_be_joined(item, node.outputs[slot], outside) for slot, item in zip(lists, appended)
    )
    if fits and count is None:
        count = _counted(walk, node, body, leading, given, rolled.crossings)
    if not fits or count is None or count == 0 or not symbols_in(count) <= symbols.input_axes:
        Edit().discard(rolled.body)
        return None
    stacked = [stacked_type(walk, type_, 0, count, makes_a_trip=True) for type_ in rolled.item_types]
    results = keep(walk, node, rolled, [limit, condition], initial, [], stacked)
    for slot, rows in zip(lists, results[node.op.results :]):
        start = initial[slot]
        assert isinstance(start, Pack)
        results[slot] = Gathered(start.items, rows, count)
    return results[: node.op.results]


def _plain_count(limit: Value, body: Closure) -> Size | None:
    """The trips of a loop that runs to its limit."""
    most = None if limit is ABSENT else fitting(only_element(limit), TensorProto.INT64)
    return maximum(most, 0) if most is not None and _never_breaks(body) else None


def _counted(
    walk: Walk, node: Node, body: Closure, leading: Sequence[Value], given: list[Value], crossings: Sequence[Crossing]
) -> Size | None:
    """The trips of a loop that its condition may end. Only a walk that may assume has a use for a formula."""
    limit, condition, *initial = given
    most = None if limit is ABSENT else fitting(only_element(limit), TensorProto.INT64)
    starts = 1 if condition is ABSENT else only_element(condition)
    if starts is None or (most is None and limit is not ABSENT) or node in walk.state.uncounted_loops:
        return None
    going = find_going(walk, body, leading, initial, crossings)
    count = None if going is None else count_trips(going, starts)
    if count is None or not (isinstance(count, int) or walk.out.knowledge.may_assume):
        walk.state.uncounted_loops.add(node)
        return None
    return count if most is None else minimum(count, maximum(most, 0))


def _unroll(
    walk: Walk,
    node: Node,
    body: Closure,
    leading: Sequence[Constant],
    carried: list[Value],
    most: int | None,
    count: int | None,
) -> list[Value] | None:
    """None if data turns out to decide, or the trips pass the limit. What was emitted by then is dead code."""
    rows: list[list[Value]] = []
    for trip in range(walk.out.knowledge.options.unroll_limit):
        number = walk.out.constant(np.full(leading[0].tensor.shape, trip))
        again, *results = make_trip(walk, node, body, [number, leading[1], *carried], trip, count)
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
        if trip + 1 == most or known_integer(again) == 0:
            out, columns = walk.at(node, "unroll"), zip(zip(*rows), node.outputs[len(carried) :])
            return carried + [out.stack(items, 0, [like]) for items, like in columns]
        if known_integer(again) is None:
            break
    walk.state.rolled_loops.add(node)
    return None


def _never_breaks(body: Closure) -> bool:
    again = body.body.outputs[0]
    while again.producer is not None and again.producer.kind in ("Identity", "Cast"):
        again = again.producer.inputs[0]
    parameters: list[Value] = [*body.body.parameters]
    if again in parameters:
        slot = parameters.index(again)
        return slot == len(body.bound) + 1 or (slot < len(body.bound) and bool(known_integer(body.bound[slot])))
    is_outer = isinstance(again, Constant) or again.graph is not body.body
    return is_outer and bool(known_integer(body.captures[again]))


HANDLERS: dict[str, Handler] = {"Loop": _loop}
