"""Asking a node for its reach."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.types import dims_of
from graphgear.operators.call import AskKernel, AskOnnx, Clash, Sizes
from graphgear.operators.reach import Reach, ReachCall, Reaches
from graphgear.operators.table import operator_of

DeclaredAxes: TypeAlias = Mapping[str, Collection[int] | None]
"""By operator, the axes on which the user says that it treats each position alone. None means all."""


class ReachRules:
    """The rules of the records, and of the operators that the user declared to be elementwise."""

    def __init__(self, opset: int, declared: DeclaredAxes) -> None:
        self.opset = opset
        self._declared = declared
        self._answers: dict[object, Reaches | None] = {}

    def of(self, node: Node, result_slot: int) -> Reaches | None:
        """None if there is no rule, or too little is known to apply it."""
        constants = [value for slot in operator_of(node.op).sizing for value in node.inputs[slot : slot + 1]]
        key = (
            node.op,
            result_slot,
            node.outputs[result_slot].type,
            *[value.type for value in node.inputs],
            *[value for value in constants if value.graph is None],
        )
        if key not in self._answers:  # Layers repeat.
            self._answers[key] = self._ask(node, result_slot)
        return self._answers[key]

    def _ask(self, node: Node, result_slot: int) -> Reaches | None:
        values = [node.outputs[result_slot], *(value for value in node.inputs if value is not ABSENT)]
        if any(sizes_of(value) is None for value in values):
            return None
        call, rule = ReachCall(node, result_slot, self.opset), operator_of(node.op).reach
        if node.kind in self._declared:
            return _as_declared(call, self._declared[node.kind])
        try:
            return None if rule is None else rule(call)
        except (AskKernel, AskOnnx, Clash):
            return None


def sizes_of(value: Value) -> Sizes | None:
    """None unless it is a tensor, and each of its sizes is a number or an expression."""
    dims: Any = dims_of(value.type)
    return None if dims is None or any(size is None or isinstance(size, str) for size in dims) else dims


def _as_declared(call: ReachCall, axes: Collection[int] | None) -> Reaches:
    """An operand that has another size on such an axis is a weight."""
    rank, reaches = len(call.result_dims), {}
    ranks = {slot: len(call.dims(slot)) for slot in range(len(call.inputs)) if call.has(slot)}
    for axis in range(-rank, 0) if axes is None else axes:
        if -rank <= axis < rank:
            reaches[axis % rank] = [
                Reach(slot, axis % own)
                for slot, own in ranks.items()
                if -own <= axis < own and call.dims(slot)[axis] == call.result_dims[axis]
            ]
    return reaches
