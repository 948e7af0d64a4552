"""Sequences of known length, which become plain tensors."""

from collections.abc import Sequence

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_SPLIT_INPUT
from graphgear.core.types import SequenceType, TensorType
from graphgear.operators.call import Clash, axis_in
from graphgear.passes.specialiser.appended_lists import join_rows
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.virtual import Gathered, Pack, known_integer
from graphgear.passes.specialiser.walk import Handler, Walk


def _construct(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [Pack(inputs, node.attrs.get("dtype", TensorProto.FLOAT))]


def _length(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    return [walk.out.constant(len(inputs[0].items))] if isinstance(inputs[0], Pack) else None


def _insert(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    pack, item, *given = inputs
    if not isinstance(pack, Pack) or (at := _position(pack, given, last=len(pack.items))) is None:
        return None
    return [Pack((*pack.items[:at], item, *pack.items[at:]), pack.dtype)]


def _take_or_erase(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
    pack, *given = inputs
    if not isinstance(pack, Pack) or (at := _position(pack, given, last=len(pack.items) - 1)) is None:
        return None
    if node.kind == "SequenceAt":
        return [pack.items[at]]
    return [Pack((*pack.items[:at], *pack.items[at + 1 :]), pack.dtype)]


def _position(pack: Pack, given: list[Value], last: int) -> int | None:
    length = len(pack.items)
    position = known_integer(given[0]) if given and given[0] is not ABSENT else last
    if position is None:
        return None
    if not -length <= position <= last:
        raise Clash(f"the position {position} is outside a sequence of {length}")
    return position + length if position < 0 else position


def _concat(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    pack, axis = inputs[0], node.attrs["axis"]
    if isinstance(pack, Gathered):
        return [join_rows(walk.at(node, "specialise"), node, pack)]
    if not isinstance(pack, Pack):
        return None
    if not pack.items:
        raise Clash("cannot concatenate an empty sequence")
    out = walk.at(node, "specialise")
    if node.attrs.get("new_axis"):
        return [out.stack(pack.items, axis, node.outputs)]
    return out.apply(Op("Concat", {"axis": axis}), list(pack.items), out.label, node.outputs)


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
    return walk.out.append(node.op, given, walk.label(node), node.outputs, [any_rank])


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
    out = walk.at(node, "specialise")
    parts = _split_into(out, source, sizes, axis) if sizes else []
    if squeezes and split is ABSENT:
        parts = [out.along("Squeeze", part, axis) for part in parts]
    return Pack(parts, type_.dtype)


def _split_into(out: Emitter, value: Value, sizes: list[int], axis: int) -> Sequence[Value]:
    if out.knowledge.opset >= FIRST_OPSET_WITH_SPLIT_INPUT:
        return out.apply(Op("Split", {"axis": axis}, len(sizes)), [value, out.constant(sizes)], out.label)
    return out.apply(Op("Split", {"axis": axis, "split": sizes}, len(sizes)), [value], out.label)


HANDLERS: dict[str, Handler] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _take_or_erase,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _construct,
    "SequenceErase": _take_or_erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
