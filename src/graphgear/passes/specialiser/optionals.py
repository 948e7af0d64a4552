"""Optionals that are known to be full or empty, which become plain values."""

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.types import OptionalType, TensorType
from graphgear.operators.call import Clash
from graphgear.passes.specialiser.virtual import Maybe
from graphgear.passes.specialiser.walk import Handler, Walk


def _wrap(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [Maybe(node.op, inputs[0] if inputs and inputs[0] is not ABSENT else None)]


def _open(walk: Walk, node: Node, inputs: list[Value]) -> list[Value] | None:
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


HANDLERS: dict[str, Handler] = {"Optional": _wrap, "OptionalGetElement": _open, "OptionalHasElement": _open}
