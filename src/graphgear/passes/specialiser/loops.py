"""Loop, Scan and SequenceMap: unrolled where the gear decides the trips, and otherwise kept with a static body."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import Port
from graphgear.core.op import Op
from graphgear.core.types import OptionalType, SequenceType, TensorType, Type, loosen, numpy_dtype
from graphgear.errors import ModelError, ShapeError
from graphgear.ir.edits import Edit
from graphgear.operators.bodies import FIRST_OPSET_WITH_PLAIN_SCAN, ScanLayout, counter_shapes, scan_layout
from graphgear.operators.effects import has_own_stream
from graphgear.operators.inference import UNKNOWN
from graphgear.operators.rules import Clash, axis_in
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.functions import fail_instead
from graphgear.passes.specialiser.layouts import (
    Layout,
    Same,
    layout_of,
    leaf_types,
    materialise,
    merge,
    put_together,
    take_apart,
)
from graphgear.passes.specialiser.virtual import UNDEFINED, Closure, Pack, known_integer
from graphgear.passes.specialiser.walk import Walk, handles


class _Rolled(NamedTuple):
    """A loop's specialised body, and how its values pass."""

    body: Graph
    layouts: list[Layout]
    final_types: list[Type]
    item_types: list[Type]


@handles("Loop")
def _loop(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    limit, condition, *initial, function = inputs
    body = _closure(function, node)
    trip_shape, go_shape = counter_shapes(body.body.parameters[len(body.bound) :])
    going = walk.out.constant(np.ones(go_shape), bool)
    most = None if limit is ABSENT else known_integer(limit)
    starts = 1 if condition is ABSENT else known_integer(condition)
    count = max(most, 0) if most is not None and starts and _never_breaks(body) else None
    if starts == 0 or (most is not None and most <= 0):
        count = 0
    if count == 0 and node.op.results == len(initial):
        return initial
    if count != 0 and starts and (most is not None or limit is ABSENT) and _may_unroll(walk, node, body, count):
        unrolled = _unroll_loop(walk, node, body, initial, most, count, trip_shape, going)
        if unrolled is not None:
            return unrolled

    def arguments(out: Emitter, add_carried: Callable[[], list[Value]]) -> list[Value]:
        trip = out.graph.add_parameter("trip", TensorType(TensorProto.INT64, trip_shape))
        out.graph.add_parameter("going", TensorType(TensorProto.BOOL, go_shape))
        return [trip, going, *add_carried()]

    rolled = _roll(walk, node, body, initial, arguments, leading=(2, 1))
    stacked = [_stacked(type_, 0, count) for type_ in rolled.item_types]
    if count == 0 and all(type_.shape is not None for type_ in stacked):
        Edit().discard(rolled.body)
        return initial + [walk.out.constant(np.empty(t.shape or ()), numpy_dtype(t.dtype)) for t in stacked]
    return _keep(walk, node, rolled, [limit, condition], initial, [], stacked)


def _unroll_loop(
    walk: Walk,
    node: Node,
    body: Closure,
    carried: list[Value],
    most: int | None,
    count: int | None,
    trip_shape: tuple[int, ...],
    going: Value,
) -> list[Value] | None:
    """None if data turns out to decide, or the trips pass the limit. What was emitted by then is dead code."""
    rows: list[list[Value]] = []
    for trip in range(walk.out.knowledge.options.unroll_limit):
        number = walk.out.constant(np.full(trip_shape, trip))
        again, *results = _trip(walk, node, body, [number, going, *carried], trip, count)
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
        if trip + 1 == most or known_integer(again) == 0:
            label = walk.label(node).derived("unroll")
            columns = zip(zip(*rows), node.outputs[len(carried) :])
            return carried + [walk.out.stack(items, 0, label, [like]) for items, like in columns]
        if known_integer(again) is None:
            break
    walk.state.rolled_loops.add(node)
    return None


@handles("Scan")
def _scan(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    if walk.out.knowledge.opset < FIRST_OPSET_WITH_PLAIN_SCAN:
        return _batched_scan(walk, node, inputs)
    scan, body = scan_layout(node), _closure(inputs[-1], node)
    states, scanned = inputs[: scan.states], inputs[scan.states : -1]
    slices, count = _slice_types(scanned, scan)
    if not (count and all(type_.dims is not None for type_ in slices) and _may_unroll(walk, node, body, count)):

        def arguments(inner: Emitter, add_carried: Callable[[], list[Value]]) -> list[Value]:
            return add_carried() + [inner.graph.add_parameter("slice", type_) for type_ in slices]

        rolled = _roll(walk, node, body, states, arguments, leading=(0, 0))
        stacked = [_stacked(type_, axis, count) for type_, (axis, _) in zip(rolled.item_types, scan.outputs)]
        return _keep(walk, node, rolled, [], states, scanned, stacked)
    return _unroll_scan(walk, node, body, scan, inputs[:-1], count)


def _batched_scan(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    """Opset 8's Scan, which scans each row of a batch. It is unrolled, or else left as it is."""
    lengths, *given, function = inputs
    body, scanned = _closure(function, node), node.attrs["num_scan_inputs"]
    shape = given[-1].type.shape if isinstance(given[-1].type, TensorType) else None
    if lengths is not ABSENT or not shape or 0 in shape[:2] or not _may_unroll(walk, node, body, shape[0] * shape[1]):
        return None
    states, label = len(given) - scanned, walk.label(node).derived("unroll")
    ways = [(0, bool(backwards)) for backwards in node.attrs.get("directions") or (0,) * scanned]
    scan, rows = ScanLayout(states, ways, [(0, False)] * (node.op.results - states)), []
    for row in range(shape[0]):
        items = [walk.out.make("Gather", [value, walk.out.constant(row)], label) for value in given]
        rows.append(_unroll_scan(walk, node, body, scan, items, shape[1]))
    return [walk.out.stack(items, 0, label, [like]) for items, like in zip(zip(*rows), node.outputs)]


def _unroll_scan(
    walk: Walk, node: Node, body: Closure, scan: ScanLayout, given: list[Value], count: int
) -> list[Value]:
    states, scanned = given[: scan.states], given[scan.states :]
    out, label, rows = walk.out, walk.label(node).derived("unroll"), []
    for trip in range(count):
        items = [
            out.make("Gather", [value, out.constant(count - 1 - trip if backwards else trip)], label, axis=axis)
            for value, (axis, backwards) in zip(scanned, scan.inputs)
        ]
        results = _trip(walk, node, body, states + items, trip, count)
        states = results[: scan.states]
        rows.append(results[scan.states :])
    return states + [
        out.stack(items[::-1] if backwards else items, axis, label, [like])
        for items, (axis, backwards), like in zip(zip(*rows), scan.outputs, node.outputs[scan.states :])
    ]


def _slice_types(scanned: Sequence[Value], scan: ScanLayout) -> tuple[list[TensorType], int | None]:
    """The type of one slice of each scanned input, and the number of slices if it is known."""
    slices, lengths = [], set()
    for value, (axis, _) in zip(scanned, scan.inputs):
        type_ = value.type if isinstance(value.type, TensorType) else UNKNOWN
        dims = None if type_.dims is None else list(type_.dims)
        lengths.add(None if dims is None else dims.pop(axis_in(axis, len(dims))))
        slices.append(TensorType(type_.dtype, None if dims is None else tuple(dims)))
    known = sorted(length for length in lengths if isinstance(length, int))
    if len(known) > 1:
        raise Clash(f"the scanned inputs differ in length: {known}")
    return slices, None if None in lengths else known[0]


@handles("SequenceMap")
def _sequence_map(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    *given, function = inputs
    body, label = _closure(function, node), walk.label(node)
    lengths = {len(value.items) for value in given if isinstance(value, Pack)}
    if len(lengths) > 1:
        raise Clash(f"the mapped sequences differ in length: {sorted(lengths)}")
    count = None if any(isinstance(value.type, SequenceType) for value in given) else max(lengths, default=None)
    if count and _may_unroll(walk, node, body, count):
        rows = [
            _trip(walk, node, body, [v.items[trip] if isinstance(v, Pack) else v for v in given], trip, count)
            for trip in range(count)
        ]
        return [Pack(items) for items in zip(*rows)]
    real = [materialise(walk.out, value, label) for value in given]

    def arguments(inner: Emitter, add_carried: Callable[[], list[Value]]) -> list[Value]:
        types = [value.type.item if isinstance(value.type, SequenceType) else value.type for value in real]
        return [inner.graph.add_parameter("item", loosen(type_) or UNKNOWN) for type_ in types]

    rolled = _roll(walk, node, body, [], arguments, leading=(0, 0))
    return _keep(walk, node, rolled, [], [], real, [SequenceType(type_) for type_ in rolled.item_types])


def _trip(walk: Walk, node: Node, body: Closure, arguments: list[Value], trip: int, count: int | None) -> list[Value]:
    before = walk.state.nodes_walked
    results = walk.call(body, arguments, scope=f"{node.label.source_name or node.op.name}.{trip}")
    if trip == 0 and count:  # The first trip foretells the rest, so a refusal need not wait for them.
        walk.state.require_room((walk.state.nodes_walked - before) * (count - 1), node.describe())
    return results


def _roll(
    walk: Walk,
    node: Node,
    body: Closure,
    initial: Sequence[Value],
    arguments: Callable[[Emitter, Callable[[], list[Value]]], list[Value]],
    leading: tuple[int, int],
) -> _Rolled:
    """Specialise a body for all trips: widen the carried layouts until a trip no longer changes them.

    `leading` counts the body's parameters and results that stand before the carried ones.
    """
    label, first = walk.label(node), leading[1]
    parameters = body.body.parameters[len(body.bound) + leading[0] :]
    returned = body.body.outputs[first:]
    layouts = [
        Same(value) if parameter is result and value is not UNDEFINED else layout_of(value)
        for value, parameter, result in zip(initial, parameters, returned)
    ]
    while True:
        out = walk.out.nested(body.name)
        leaves = (out.graph.add_parameter("carried", type_) for type_ in leaf_types(layouts))
        try:
            results = walk.call(body, arguments(out, lambda: put_together(leaves, layouts)), out)  # noqa: B023
        except ShapeError as error:
            return _failing(walk, node, out, error, body, layouts, first)
        carried = results[first : first + len(layouts)]
        wider = [
            old if isinstance(old, Same) and old.value is value else merge(old, layout_of(value))
            for old, value in zip(layouts, carried)
        ]
        if wider == layouts:
            break
        Edit().discard(out.graph)
        layouts = wider
    items = [materialise(out, value, label) for value in results[first + len(layouts) :]]
    passed = take_apart(out, carried, layouts, label)
    # A body may open an optional that it carries, and then the loop's result is no optional either.
    final_types = [
        (type_.item or UNKNOWN)
        if isinstance(type_, OptionalType) and not isinstance(value.type, OptionalType)
        else type_
        for type_, value in zip(leaf_types(layouts), passed)
    ]
    item_types = [loosen(value.type) or UNKNOWN for value in items]
    outputs = [*results[:first], *passed, *items]
    types = [*(value.type for value in results[:first]), *final_types, *item_types]
    out.graph.finish(outputs, [Port(value.name, type_) for value, type_ in zip(outputs, types)])
    return _Rolled(out.graph, layouts, final_types, item_types)


def _failing(
    walk: Walk, node: Node, out: Emitter, error: ShapeError, body: Closure, layouts: list[Layout], first: int
) -> _Rolled:
    """A body that cannot run is an error only if a trip is made, which for a Loop data may prevent."""
    limit, condition = (walk.values[value] for value in node.inputs[:2]) if first else (ABSENT, ABSENT)
    if all(value is ABSENT or (known_integer(value) or 0) > 0 for value in (limit, condition)):
        Edit().discard(out.graph)
        raise error
    carried = leaf_types(layouts)
    items = [loosen(port.type) or TensorType(TensorProto.FLOAT, ()) for port in body.body.ports[first + len(layouts) :]]
    types: list[Type] = [TensorType(TensorProto.BOOL, ()), *carried, *items]
    out.graph.finish(fail_instead(out, error, out.graph.parameters[0], types, walk.label(node)))
    return _Rolled(out.graph, layouts, carried, items)


def _keep(
    walk: Walk,
    node: Node,
    rolled: _Rolled,
    before: list[Value],
    initial: Sequence[Value],
    after: list[Value],
    gathered: Sequence[Type],
) -> list[Value]:
    label, types = walk.label(node), [*rolled.final_types, *gathered]
    inputs = [*before, *take_apart(walk.out, initial, rolled.layouts, label), *after, rolled.body]
    op = Op(node.kind, node.attrs, len(types), node.op.bodies)
    results = iter(
        walk.out.graph.append(op, inputs, label, node.outputs if len(types) == node.op.results else (), types).outputs
    )
    return put_together(results, rolled.layouts) + list(results)


def _stacked(item: Type, axis: int, count: int | None) -> TensorType:
    if not isinstance(item, TensorType) or item.dims is None:
        return TensorType(item.dtype) if isinstance(item, TensorType) else UNKNOWN
    axis = axis_in(axis, len(item.dims) + 1)
    return TensorType(item.dtype, (*item.dims[:axis], count, *item.dims[axis:]))


def _may_unroll(walk: Walk, node: Node, body: Closure, count: int | None) -> bool:
    if count is None and node in walk.state.rolled_loops:
        return False
    is_short = (count or 1) <= walk.out.knowledge.options.unroll_limit
    return is_short and not any(has_own_stream(inner.op) for inner in all_nodes(body.body))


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


def _closure(function: Value, node: Node) -> Closure:
    if not isinstance(function, Closure):
        raise ModelError("the body is not one known function", node=node.describe())
    return function
