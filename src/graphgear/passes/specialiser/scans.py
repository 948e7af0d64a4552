"""Scan and SequenceMap, which make a trip for each item."""

from collections.abc import Sequence
from typing import Any

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.opsets import FIRST_OPSET_WITH_PLAIN_SCAN
from graphgear.core.types import UNKNOWN, SequenceType, TensorType, loosen, without_symbols
from graphgear.operators.bodies import ScanLayout, scan_layout
from graphgear.operators.call import Clash, axis_in
from graphgear.passes.specialiser.crossings import Crossing, materialise
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.loop_bodies import (
    add_carried,
    body_of,
    keep,
    make_trip,
    may_unroll,
    roll,
    stacked_type,
)
from graphgear.passes.specialiser.symbols import Demand
from graphgear.passes.specialiser.virtual import Closure, Pack
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.sizes.conditions import Requirement, at_most
from graphgear.sizes.expressions import Expr, Size


def _scan(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    if walk.out.knowledge.opset < FIRST_OPSET_WITH_PLAIN_SCAN:
        return _batched_scan(walk, node, inputs)
    scan, body = scan_layout(node), body_of(inputs[-1], node)
    states, scanned = inputs[: scan.states], inputs[scan.states : -1]
    slices, count = _slice_types(scanned, scan)
    if isinstance(count, Expr) and walk.out.knowledge.may_assume:
        demand = Demand(walk.label(node).describe(node.op.name), "there is nothing to scan")
        walk.out.symbols.requirements[walk.out.graph].setdefault(Requirement((at_most(1, count),), ""), demand)
    have_ranks = all(type_.dims is not None for type_ in slices)
    if isinstance(count, int) and count and have_ranks and may_unroll(walk, node, body, count):
        return _unroll(walk, node, body, scan, inputs[:-1], count)

    def arguments(inner: Emitter, crossings: Sequence[Crossing]) -> list[Value]:
        return add_carried(inner, crossings) + [inner.add_parameter("slice", type_) for type_ in slices]

    rolled = roll(walk, node, body, states, arguments)
    stacked = [stacked_type(walk, type_, axis, count) for type_, (axis, _) in zip(rolled.item_types, scan.outputs)]
    return keep(walk, node, rolled, [], states, scanned, stacked)


def _batched_scan(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    """Opset 8's Scan, which scans each row of a batch. It is unrolled, or else left as it is."""
    lengths, *given, function = inputs
    body, scanned = body_of(function, node), node.attrs["num_scan_inputs"]
    shape = given[-1].type.shape if isinstance(given[-1].type, TensorType) else None
    if lengths is not ABSENT or not shape or 0 in shape[:2] or not may_unroll(walk, node, body, shape[0] * shape[1]):
        return None
    states, out = len(given) - scanned, walk.at(node, "unroll")
    ways = [(0, bool(backwards)) for backwards in node.attrs.get("directions") or (0,) * scanned]
    scan, rows = ScanLayout(states, ways, [(0, False)] * (node.op.results - states)), []
    for row in range(shape[0]):
        rows.append(_unroll(walk, node, body, scan, [out.Gather(value, row) for value in given], shape[1]))
    return [out.stack(items, 0, [like]) for items, like in zip(zip(*rows), node.outputs)]


def _unroll(walk: Walk, node: Node, body: Closure, scan: ScanLayout, given: list[Value], count: int) -> list[Value]:
    states, scanned = given[: scan.states], given[scan.states :]
    out, rows = walk.at(node, "unroll"), []
    for trip in range(count):
        items = [
            out.Gather(value, count - 1 - trip if backwards else trip, axis=axis)
            for value, (axis, backwards) in zip(scanned, scan.inputs)
        ]
        results = make_trip(walk, node, body, states + items, trip, count)
        states = results[: scan.states]
        rows.append(results[scan.states :])
    return states + [
        out.stack(items[::-1] if backwards else items, axis, [like])
        for items, (axis, backwards), like in zip(zip(*rows), scan.outputs, node.outputs[scan.states :])
    ]


def _slice_types(scanned: Sequence[Value], scan: ScanLayout) -> tuple[list[TensorType], Size | None]:
    """The type of one slice of each scanned input, and the number of slices if it is known."""
    slices: list[TensorType] = []
    lengths: set[Any] = set()
    for value, (axis, _) in zip(scanned, scan.inputs):
        type_ = value.type if isinstance(value.type, TensorType) else UNKNOWN
        dims = None if type_.dims is None else list(type_.dims)
        lengths.add(None if dims is None else dims.pop(axis_in(axis, len(dims))))
        slices.append(TensorType(type_.dtype, None if dims is None else tuple(dims)))
    numbers = sorted(length for length in lengths if isinstance(length, int))
    if len(numbers) > 1:
        raise Clash(f"the scanned inputs differ in length: {numbers}")
    return slices, lengths.pop() if len(lengths) == 1 else None


def _sequence_map(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    *given, function = inputs
    body, label = body_of(function, node), walk.label(node)
    lengths = {len(value.items) for value in given if isinstance(value, Pack)}
    if len(lengths) > 1:
        raise Clash(f"the mapped sequences differ in length: {sorted(lengths)}")
    count = None if any(isinstance(value.type, SequenceType) for value in given) else max(lengths, default=None)
    if count and may_unroll(walk, node, body, count):
        rows = [
            make_trip(walk, node, body, [v.items[trip] if isinstance(v, Pack) else v for v in given], trip, count)
            for trip in range(count)
        ]
        return [Pack(items) for items in zip(*rows)]
    real = [materialise(walk.out, value, label) for value in given]

    def arguments(inner: Emitter, crossings: Sequence[Crossing]) -> list[Value]:
        types = [value.type.item if isinstance(value.type, SequenceType) else value.type for value in real]
        return [inner.add_parameter("item", loosen(type_) or UNKNOWN) for type_ in types]

    rolled = roll(walk, node, body, [], arguments)
    # A symbol that the body made stands for another size on each trip.
    return keep(walk, node, rolled, [], [], real, [SequenceType(without_symbols(item)) for item in rolled.item_types])


HANDLERS: dict[str, Handler] = {"Scan": _scan, "SequenceMap": _sequence_map}
