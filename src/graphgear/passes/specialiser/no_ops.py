"""Operators that usually do nothing."""

from collections.abc import Sequence

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.passes.specialiser.walk import Handler, Walk


def _identity(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return inputs


def _dropout(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    """Exporters ask for the mask even where nothing reads it."""
    if len(node.outputs) < 2 or node.outputs[1].is_used:
        return None
    return [*walk.out.apply(Op("Dropout", node.attrs), inputs, walk.label(node), node.outputs[:1]), ABSENT]


HANDLERS: dict[str, Handler] = {"Dropout": _dropout, "Identity": _identity}
