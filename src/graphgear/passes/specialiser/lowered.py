"""The counters and lists that lowering makes, as ONNX again, so that a lowered program can be compiled."""

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import APPEND, CONTINUES, INCREMENT, MAPPED_ITEM, STACK
from graphgear.core.types import SequenceType, TensorType, numpy_dtype
from graphgear.errors import ModelError
from graphgear.passes.specialiser.layouts import materialise
from graphgear.passes.specialiser.virtual import Pack, known_integer
from graphgear.passes.specialiser.walk import Walk, handles

_LARGEST = np.iinfo(np.int64).max


@handles(INCREMENT)
def _increment(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [walk.out.make("Add", [inputs[0], walk.out.constant(1)], walk.label(node))]


@handles(CONTINUES)
def _continues(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    (trip, limit, condition), out, label = inputs, walk.out, walk.label(node)
    tests = [out.constant(True, bool) if limit is ABSENT else out.make("Less", [trip, limit], label)]
    tests += [] if condition is ABSENT else [condition]
    if any(known_integer(test) == 0 for test in tests):
        return [out.constant(False, bool)]
    return [out.make("Reshape", [out.make("And", [tests[0], tests[-1]], label), out.constant([])], label)]


@handles(APPEND)
def _append(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    items, item = inputs
    if isinstance(items, Pack):
        return [Pack((*items.items, item))]
    return [walk.out.make("SequenceInsert", inputs, walk.label(node))]


@handles(MAPPED_ITEM)
def _mapped_item(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    (items, trip), label = inputs, walk.label(node)
    if isinstance(items.type, TensorType):
        return [items]
    if isinstance(items, Pack) and (known := known_integer(trip)) is not None:
        return [items.items[known]]
    return [walk.out.make("SequenceAt", [materialise(walk.out, items, label), trip], label)]


@handles(STACK)
def _stack(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    (items,), out, label = inputs, walk.out, walk.label(node)
    axis, step = node.attrs["axis"], -1 if node.attrs["reverse"] else 1
    if isinstance(items, Pack):
        if items.items:
            return [out.stack(items.items[::step], axis, label, node.outputs)]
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
    spare = out.make("Expand", [out.constant(0, numpy_dtype(item.dtype)), out.constant(item.shape)], label)
    joined = out.make(
        "ConcatFromSequence", [out.make("SequenceInsert", [items, spare], label)], label, axis=axis, new_axis=1
    )

    def sliced(value: Value, start: int, end: int, step: int) -> Value:
        return out.make("Slice", [value, *(out.constant([number]) for number in (start, end, axis, step))], label)

    stacked = sliced(joined, 0, -1, 1)
    return [sliced(stacked, -1, -_LARGEST, -1) if step < 0 else stacked]
