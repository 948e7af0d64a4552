"""What Loop, Scan and SequenceMap share: making one trip, and keeping a loop with a body that serves all trips."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.labels import Port
from graphgear.core.op import Op
from graphgear.core.types import UNKNOWN, OptionalType, TensorType, Type, loosen, without_symbols
from graphgear.errors import ModelError, ShapeError
from graphgear.ir.edits import Edit
from graphgear.operators.call import axis_in
from graphgear.operators.table import has_own_stream
from graphgear.passes.specialiser.crossings import (
    Crossing,
    Same,
    crossing_of,
    leaf_types,
    materialise,
    merge,
    put_together,
    take_apart,
)
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.functions import fail_instead
from graphgear.passes.specialiser.virtual import UNDEFINED, Closure, Pack, known_integer
from graphgear.passes.specialiser.walk import Walk
from graphgear.sizes.expressions import Size
from graphgear.sizes.ordering import is_at_most

Arguments = Callable[[Emitter, Sequence[Crossing]], list[Value]]
"""Gives a new body its parameters, the carried ones among them, and returns what the old body is called with."""


class Rolled(NamedTuple):
    """A loop's specialised body, and how its values pass."""

    body: Graph
    crossings: list[Crossing]
    final_types: list[Type]
    item_types: list[Type]


def body_of(function: Value, node: Node) -> Closure:
    if not isinstance(function, Closure):
        raise ModelError("the body is not one known function", node=node.describe())
    return function


def may_unroll(walk: Walk, node: Node, body: Closure, count: int | None) -> bool:
    if count is None and node in walk.state.rolled_loops:
        return False
    is_short = (count or 1) <= walk.out.knowledge.options.unroll_limit
    return is_short and not any(has_own_stream(inner.op) for inner in all_nodes(body.body))


def make_trip(
    walk: Walk, node: Node, body: Closure, arguments: list[Value], trip: int, count: int | None
) -> list[Value]:
    before = walk.state.nodes_walked
    results = walk.call(body, arguments, scope=f"{node.label.source_name or node.op.name}.{trip}")
    if trip == 0 and count:  # The first trip foretells the rest, so a refusal need not wait for them.
        walk.state.require_room((walk.state.nodes_walked - before) * (count - 1), node.describe())
    return results


def add_carried(out: Emitter, crossings: Sequence[Crossing]) -> list[Value]:
    return put_together((out.add_parameter("carried", type_) for type_ in leaf_types(crossings)), crossings)


def roll(
    walk: Walk, node: Node, body: Closure, initial: Sequence[Value], arguments: Arguments, lists: Sequence[int] = ()
) -> Rolled:
    """Specialise a body for all trips: widen what is carried until a trip no longer changes it.

    The slots in `lists` are not carried. What a trip appends to each becomes one more item, after the body's own.
    """
    # A Loop's body takes the trip and the condition before what it carries, and returns the condition first.
    taken, returned = (2, 1) if node.kind == "Loop" else (0, 0)
    label, parameters = walk.label(node), body.body.parameters[len(body.bound) + taken :]
    crossings = [
        Same(value) if parameter is result and value is not UNDEFINED else crossing_of(value)
        for value, parameter, result in zip(initial, parameters, body.body.outputs[returned:])
    ]
    nothing = Pack(())
    crossings = [Same(nothing) if slot in lists else crossing for slot, crossing in enumerate(crossings)]
    while True:
        out = walk.out.nested(body.name)
        try:
            results = walk.call(body, arguments(out, crossings), out)
        except ShapeError as error:
            return _failing(walk, node, out, error, body, crossings)
        for slot in lists:
            appended, results[returned + slot] = results[returned + slot], nothing
            assert isinstance(appended, Pack)
            results += appended.items
        carried = results[returned : returned + len(crossings)]
        wider = [
            old if isinstance(old, Same) and old.value is value else merge(old, crossing_of(value))
            for old, value in zip(crossings, carried)
        ]
        if wider == crossings:
            break
        Edit().discard(out.graph)
        crossings = wider
    items = [materialise(out, value, label) for value in results[returned + len(crossings) :]]
    passed = take_apart(out, carried, crossings, label)
    # A body may open an optional that it carries, and then the loop's result is no optional either.
    final_types = [
        (type_.item or UNKNOWN)
        if isinstance(type_, OptionalType) and not isinstance(value.type, OptionalType)
        else type_
        for type_, value in zip(leaf_types(crossings), passed)
    ]
    item_types = [loosen(value.type) or UNKNOWN for value in items]
    outputs = [*results[:returned], *passed, *items]
    types = [*(value.type for value in results[:returned]), *final_types, *item_types]
    out.graph.finish(outputs, [Port(value.name, type_) for value, type_ in zip(outputs, types)])
    return Rolled(out.graph, crossings, final_types, item_types)


def _failing(
    walk: Walk, node: Node, out: Emitter, error: ShapeError, body: Closure, crossings: list[Crossing]
) -> Rolled:
    """A body that cannot run is an error only if a trip is made, which for a Loop data may prevent."""
    guards = [walk.values[value] for value in node.inputs[:2]] if node.kind == "Loop" else []
    if all(value is ABSENT or (known_integer(value) or 0) > 0 for value in guards):
        Edit().discard(out.graph)
        raise error
    carried = leaf_types(crossings)
    items = [loosen(port.type) or TensorType(TensorProto.FLOAT, ()) for port in body.body.ports[1 + len(crossings) :]]
    types: list[Type] = [TensorType(TensorProto.BOOL, ()), *carried, *items]
    out.graph.finish(fail_instead(out, error, out.graph.parameters[0], types, walk.label(node)))
    return Rolled(out.graph, crossings, carried, items)


def keep(
    walk: Walk,
    node: Node,
    rolled: Rolled,
    before: list[Value],
    initial: Sequence[Value],
    after: list[Value],
    gathered: Sequence[Type],
) -> list[Value]:
    """Emit the loop. `before` and `after` are the operands around those that it carries."""
    label, types = walk.label(node), [*rolled.final_types, *gathered]
    inputs = [*before, *take_apart(walk.out, initial, rolled.crossings, label), *after, rolled.body]
    op = Op(node.kind, node.attrs, len(types), node.op.bodies)
    results = iter(walk.out.append(op, inputs, label, node.outputs if len(types) == node.op.results else (), types))
    return put_together(results, rolled.crossings) + list(results)


def stacked_type(
    walk: Walk, item: Type | None, axis: int, count: Size | None, *, makes_a_trip: bool = False
) -> TensorType:
    if not (makes_a_trip or walk.out.knowledge.may_assume or (count is not None and is_at_most(1, count))):
        item = without_symbols(item)  # With no trips, a runtime cannot know such a size, and makes it 0.
    if not isinstance(item, TensorType) or item.dims is None:
        return TensorType(item.dtype) if isinstance(item, TensorType) else UNKNOWN
    axis = axis_in(axis, len(item.dims) + 1)
    return TensorType(item.dtype, (*item.dims[:axis], count, *item.dims[axis:]))
