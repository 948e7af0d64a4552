"""Sequences of known length and known optionals, which become plain tensors."""

from collections.abc import Sequence

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.labels import Label
from graphgear.core.op import Op
from graphgear.core.types import OptionalType, SequenceType, TensorType
from graphgear.operators.rules import Clash, axis_in
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.virtual import Maybe, Pack, known_integer
from graphgear.passes.specialiser.walk import Walk, handles

_FIRST_OPSET_WITH_SPLIT_INPUT = 13


@handles("Identity")
def _identity(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return inputs


@handles("Dropout")
def _dropout(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    """Exporters ask for the mask even where nothing reads it. Without it, the node is often a no-op."""
    if len(node.outputs) < 2 or node.outputs[1].is_used:
        return None
    return [*walk.out.apply(Op("Dropout", node.attrs), inputs, walk.label(node), node.outputs[:1]), ABSENT]


@handles("SequenceEmpty", "SequenceConstruct")
def _construct(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [Pack(inputs, node.attrs.get("dtype", TensorProto.FLOAT))]


@handles("SequenceLength")
def _length(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    return [walk.out.constant(len(inputs[0].items))] if isinstance(inputs[0], Pack) else None


@handles("SequenceAt", "SequenceErase", "SequenceInsert")
def _at_position(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    pack, inserts = inputs[0], node.kind == "SequenceInsert"
    if not isinstance(pack, Pack):
        return None
    items, given = pack.items, (inputs[1 + inserts :] or [ABSENT])[0]
    last = len(items) - 1 + inserts
    position = last if given is ABSENT else known_integer(given)
    if position is None:
        return None
    if not -len(items) <= position <= last:
        raise Clash(f"the position {position} is outside a sequence of {len(items)}")
    position += len(items) * (position < 0)
    if node.kind == "SequenceAt":
        return [items[position]]
    added = inputs[1:2] if inserts else []
    return [Pack((*items[:position], *added, *items[position + 1 - inserts :]), pack.dtype)]


@handles("ConcatFromSequence")
def _concat(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    pack, axis = inputs[0], node.attrs["axis"]
    if not isinstance(pack, Pack):
        return None
    if not pack.items:
        raise Clash("cannot concatenate an empty sequence")
    label = walk.label(node).derived("specialise")
    if node.attrs.get("new_axis"):
        return [walk.out.stack(pack.items, axis, label, node.outputs)]
    return [walk.out.make("Concat", pack.items, label, node.outputs, axis=axis)]


@handles("SplitToSequence")
def _split(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value]:
    source, split = inputs[0], (inputs[1:] or [ABSENT])[0]
    squeezes = not node.attrs.get("keepdims", 1)
    # PyTorch spells unbind as a split into 1s without keepdims. ONNX says that a given split overrides keepdims, and
    # onnxruntime lets only a list of sizes do so. With no split, both drop the axis.
    if squeezes and isinstance(split, Constant) and split.numpy().tolist() == 1:
        split = ABSENT
    if (parts := _known_parts(walk, node, source, split)) is not None:
        return [parts]
    given = [source] if split is ABSENT else [source, split]
    if not squeezes or split is ABSENT or not isinstance(source.type, TensorType):
        return walk.out.apply(node.op, given, walk.label(node), node.outputs)
    any_rank = SequenceType(TensorType(source.type.dtype))
    return walk.out.graph.append(node.op, given, walk.label(node), node.outputs, [any_rank]).outputs


def _known_parts(walk: Walk, node: Node, source: Value, split: Value) -> Pack | None:
    type_, squeezes = source.type, not node.attrs.get("keepdims", 1)
    if not isinstance(type_, TensorType) or type_.dims is None or not (split is ABSENT or isinstance(split, Constant)):
        return None
    axis = axis_in(node.attrs.get("axis", 0), len(type_.dims))
    length, sizes = type_.dims[axis], split.numpy().tolist() if isinstance(split, Constant) else 1
    if isinstance(sizes, int):
        if not isinstance(length, int) or sizes <= 0 or (squeezes and split is not ABSENT):
            return None
        walk.state.require_room(length // sizes, node.describe())
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    label = walk.label(node).derived("specialise")
    parts = _split_into(walk.out, source, sizes, axis, label) if sizes else []
    if squeezes and split is ABSENT:
        parts = [walk.out.along("Squeeze", part, axis, label) for part in parts]
    return Pack(parts, type_.dtype)


def _split_into(out: Emitter, value: Value, sizes: list[int], axis: int, label: Label) -> Sequence[Value]:
    if out.knowledge.opset >= _FIRST_OPSET_WITH_SPLIT_INPUT:
        return out.apply(Op("Split", {"axis": axis}, len(sizes)), [value, out.constant(sizes)], label)
    return out.apply(Op("Split", {"axis": axis, "split": sizes}, len(sizes)), [value], label)


@handles("Optional")
def _optional(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [Maybe(node.op, inputs[0] if inputs and inputs[0] is not ABSENT else None)]


@handles("OptionalHasElement", "OptionalGetElement")
def _open_optional(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    given = inputs[0] if inputs else ABSENT
    type_ = given.type
    if isinstance(type_, OptionalType) or (isinstance(type_, TensorType) and not type_.dtype):
        return None
    content = given.content if isinstance(given, Maybe) else None if given is ABSENT else given
    if node.kind == "OptionalHasElement":
        return [walk.out.constant(content is not None, bool)]
    if content is None:
        raise Clash("the optional value is empty")
    return [content]
