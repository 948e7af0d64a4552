"""The counters and lists that lowering makes, as ONNX again, so that a lowered program can be compiled."""

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import APPEND, CONTINUES, INCREMENT, MAPPED_ITEM, STACK
from graphgear.core.types import SequenceType, TensorType, numpy_dtype
from graphgear.errors import ModelError
from graphgear.passes.specialiser.crossings import materialise
from graphgear.passes.specialiser.virtual import Pack, known_integer
from graphgear.passes.specialiser.walk import Handler, Walk
from graphgear.sizes.expressions import LARGEST_INT64


def _increment(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [walk.at(node).Add(inputs[0], 1)]


def _continues(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    (trip, limit, condition), out = inputs, walk.at(node)
    tests = [out.value(True) if limit is ABSENT else out.Less(trip, limit)]
    tests += [] if condition is ABSENT else [condition]
    if any(known_integer(test) == 0 for test in tests):
        return [out.value(False)]
    return [out.Reshape(out.And(tests[0], tests[-1]), out.constant([]))]


def _append(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    items, item = inputs
    return [Pack((*items.items, item)) if isinstance(items, Pack) else walk.at(node).SequenceInsert(items, item)]


def _mapped_item(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    (items, trip), out = inputs, walk.at(node)
    if isinstance(items.type, TensorType):
        return [items]
    if isinstance(items, Pack) and (known := known_integer(trip)) is not None:
        return [items.items[known]]
    return [out.SequenceAt(materialise(out, items, out.label), trip)]


def _stack(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    (items,), out = inputs, walk.at(node)
    axis, step = node.attrs["axis"], -1 if node.attrs["reverse"] else 1
    if isinstance(items, Pack):
        if items.items:
            return [out.stack(items.items[::step], axis, node.outputs)]
        dtype = numpy_dtype(node.attrs["dtype"])
        return [out.constant(np.moveaxis(np.empty((0, *node.attrs["shape"])), 0, axis), dtype)]
    item = items.type.item if isinstance(items.type, SequenceType) else None
    if not isinstance(item, TensorType) or item.shape is None:
        raise ModelError(
            "a lowered loop gathers items whose shape is not known",
            node=node.describe(),
            fix="Compile the program as it was before lowering.",
        )
    # ONNX cannot join an empty sequence. So one more item is joined, and cut off again.
    spare = out.Expand(out.constant(0, numpy_dtype(item.dtype)), out.constant(item.shape))
    joined = out.ConcatFromSequence(out.SequenceInsert(items, spare), axis=axis, new_axis=1)
    stacked = out.Slice(joined, [0], [-1], [axis])
    return [out.Slice(stacked, [-1], [-LARGEST_INT64], [axis], [-1]) if step < 0 else stacked]


HANDLERS: dict[str, Handler] = {
    APPEND: _append,
    CONTINUES: _continues,
    INCREMENT: _increment,
    MAPPED_ITEM: _mapped_item,
    STACK: _stack,
}
