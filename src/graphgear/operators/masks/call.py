"""What a mask rule sees of a node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType
from graphgear.operators.call import OpCall, Sizes
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.toolkit import Masks

Masked: TypeAlias = Buffer | Value | Sequence[Buffer | Value]
"""A node's results. Each is cut or extended to its bounds afterwards. Of a plain value no padding is known."""
MaskRule: TypeAlias = Callable[["MaskCall", Masks], Masked]


class MaskCall(OpCall):
    """A node of the symbolic program, so that `dims` gives real sizes, with the buffers that hold its operands."""

    __slots__ = ("_buffer_of", "_builder", "node")

    def __init__(self, node: Node, builder: Any, buffer_of: Callable[[Value], Buffer]) -> None:
        super().__init__(node.op, node.inputs, may_assume=True)
        self.node = node
        self._builder = builder
        self._buffer_of = buffer_of

    def buffer(self, slot: int = 0) -> Buffer:
        return self._buffer_of(self.inputs[slot])

    @property
    def slots(self) -> list[int]:
        """Those that are not absent."""
        return [slot for slot, value in enumerate(self.inputs) if value is not ABSENT]

    def result_sizes(self, slot: int = 0) -> Sizes:
        type_: Any = self.node.outputs[slot].type
        if not isinstance(type_, TensorType) or type_.dims is None:
            raise NoMaskRule("the shape of its result is not known")
        sizes: Any = type_.dims
        return sizes  # type: ignore[no-any-return]

    def native(self, operands: Mapping[int, Any] | None = None, op: Op | None = None) -> Sequence[Value]:
        """The node itself, or `op` in its place, on its operands' buffers but for those that are given by slot."""
        given = operands or {}
        inputs = []
        for slot in range(max([len(self.inputs), *(slot + 1 for slot in given)])):
            operand = given[slot] if slot in given else self.buffer(slot) if self.has(slot) else None
            inputs.append(self._builder.value(operand.value if isinstance(operand, Buffer) else operand))
        return self.instead(op or self.op, inputs)

    def instead(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        """Another node that takes this one's name."""
        results: Sequence[Value] = self._builder.apply(op, inputs, self.node.label, self.node.outputs[: op.results])
        return results


class StandIn(MaskCall):
    """An op of one operand that does a part of a node's work, for a rule that builds on that op's rule."""

    __slots__ = ("_sizes",)

    def __init__(self, call: MaskCall, op: Op, operand: Buffer, sizes: Sizes) -> None:
        super().__init__(call.node, call._builder, lambda _: operand)
        self.op, self.attrs, self._sizes = op, op.attrs, sizes
        self.inputs, self.types = [operand.value], [TensorType(operand.dtype, operand.sizes)]

    def result_sizes(self, slot: int = 0) -> Sizes:
        return self._sizes

    def instead(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        results: Sequence[Value] = self._builder.apply(op, inputs, self._builder.label)
        return results


def unchanged(call: MaskCall, m: Masks) -> Masked:
    """For an operator that never lets the padding reach a real element."""
    return call.native()


def exact_but(free: Callable[[MaskCall], Mapping[int, Iterable[int]]]) -> MaskRule:
    """For an operator that treats each position alone on some axes, given by slot. No other axis may be padded."""

    def rule(call: MaskCall, m: Masks) -> Masked:
        allowed = free(call)
        for slot in call.slots:
            buffer = call.buffer(slot)
            m.require_exact(buffer, set(buffer.axes) - set(allowed.get(slot, ())))
        return call.native()

    return rule


by_rows = exact_but(lambda call: {0: range(len(call.dims()) - 1)})
by_batch = exact_but(lambda call: {0: [0]})
