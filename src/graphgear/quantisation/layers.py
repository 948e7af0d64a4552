"""Nodes that have a weight, and how its axes meet the channels of their operand and their result."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import Array

RECURRENCES = ("GRU", "LSTM", "RNN")
_SHORTEST_EMBEDDING = 8
"""A table with shorter rows holds coordinates or the like."""


@dataclass(frozen=True)
class Weight:
    constant: Constant
    axis: int | None
    """Each position on it has a scale of its own."""
    transpose: Node | None = None
    """The node through which it is read, as an embedding is by the last layer of a language model."""


def weights_of(node: Node) -> dict[int, Weight]:
    """By slot."""
    if node.kind == "Gather":
        table = node.inputs[0]
        is_embedding = _is_matrix(table) and node.attrs.get("axis", 0) == 0 and _has_long_finite_rows(table)
        return {0: Weight(table, 0)} if is_embedding and isinstance(table, Constant) else {}
    weights = {}
    for slot in (1, 2) if node.kind in RECURRENCES else (0, 1):
        value = node.inputs[slot] if slot < len(node.inputs) else ABSENT
        transpose = value.producer if value.producer and value.producer.kind == "Transpose" else None
        stored = transpose.inputs[0] if transpose else value
        if isinstance(stored, Constant) and _is_matrix(stored):
            rank = len(stored.tensor.shape)
            axis = _result_axis(node, slot, rank)
            if transpose and axis is not None:
                axis = transpose.attrs.get("perm", range(rank)[::-1])[axis]
            weights[slot] = Weight(stored, axis, transpose)
    return weights


def _is_matrix(value: Value) -> bool:
    return isinstance(value, Constant) and value.type.dtype == TensorProto.FLOAT and len(value.tensor.shape) >= 2


def _has_long_finite_rows(table: Value) -> bool:
    assert isinstance(table, Constant)
    shape = table.tensor.shape
    return len(shape) == 2 and shape[1] >= _SHORTEST_EMBEDDING and bool(table.numpy().min(initial=0) > -1e3)


def _result_axis(node: Node, slot: int, rank: int) -> int | None:
    """The weight's axis that becomes the channels of the result. A sum runs over the others, so they share a scale."""
    if node.kind in RECURRENCES:
        return 1
    if slot != 1:
        return None
    if node.kind == "ConvTranspose":
        return 1 if node.attrs.get("group", 1) == 1 else None
    if node.kind == "Gemm":
        return 0 if node.attrs.get("transB") else 1
    if node.kind == "Einsum":
        operands, _, result = node.attrs["equation"].replace(" ", "").partition("->")
        labels = operands.split(",")[1]
        return max((axis for axis, label in enumerate(labels) if label in result and "." not in labels), default=None)
    return 0 if node.kind == "Conv" else 1 if rank == 2 else None


@dataclass(frozen=True)
class Layer:
    """A convolution or a matrix product of an activation and a weight, with a scale for each channel of its result."""

    node: Node
    weight: Constant
    axis: int
    """Of the weight, along which the result's channels lie."""

    @property
    def channels(self) -> int:
        return self.weight.tensor.shape[self.axis]

    @property
    def channel_axis(self) -> int:
        """Of the operand and of the result, counted from the end."""
        return 1 - len(self.weight.tensor.shape) if self.node.kind.startswith("Conv") else -1

    @property
    def is_depthwise(self) -> bool:
        """Whether each channel of its result comes of one channel of its operand."""
        return self.node.kind == "Conv" and self.weight.tensor.shape[1] == 1

    @property
    def input_sizes(self) -> Array:
        """For each channel of the operand its largest weight, as a share of the largest for the same result."""
        sizes = np.abs(np.moveaxis(self.weight.numpy(), self.axis, 0))
        sizes = sizes.reshape(*sizes.shape[:2], -1).max(axis=2)
        shares = sizes / sizes.max(axis=1, keepdims=True).clip(1e-30)
        by_group = shares.reshape(self.node.attrs.get("group", 1), -1, shares.shape[1])
        return np.asarray(by_group.max(axis=1).ravel())

    def on_inputs(self, factors: Array) -> Array:
        """A factor for each channel of the operand, shaped to broadcast against the weight."""
        shape, groups = self.weight.tensor.shape, self.node.attrs.get("group", 1)
        if groups == 1:
            return along(factors, 1 - self.axis, len(shape))
        by_result = np.repeat(factors.reshape(groups, -1), shape[0] // groups, axis=0)
        return by_result.reshape(*shape[:2], *[1] * (len(shape) - 2))

    @property
    def bias_place(self) -> tuple[Node, int] | None:
        """The node and the slot where a constant is added to each channel, or could be. A MatMul needs an Add."""
        node = self.node
        if node.kind != "MatMul":
            bias = [*node.inputs, ABSENT][2]
            return (node, 2) if bias is ABSENT or self._is_bias(bias) else None
        users = node.output.users
        slots = [slot for slot, value in enumerate(users[0].inputs) if self._is_bias(value)] if len(users) == 1 else []
        return (users[0], slots[0]) if slots and users[0].kind == "Add" else None

    @property
    def bias(self) -> Array:
        """Zeros if there is none."""
        place = self.bias_place
        value = [*place[0].inputs, ABSENT][place[1]] if place else ABSENT
        return value.numpy() if isinstance(value, Constant) else np.zeros(self.channels, np.float32)

    def _is_bias(self, value: Value) -> bool:
        return isinstance(value, Constant) and value.tensor.shape == (self.channels,)


def as_layer(node: Node) -> Layer | None:
    if node.kind not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return None
    if node.attrs.get("transA") or node.attrs.get("alpha", 1) != 1 or node.attrs.get("beta", 1) != 1:
        return None
    weights = weights_of(node)
    if list(weights) != [1] or weights[1].axis is None or weights[1].transpose:
        return None
    return Layer(node, weights[1].constant, weights[1].axis)


def own_layers(program: Program) -> dict[Node, Layer]:
    """Those whose weights no other node reads, and so can be changed without being stored twice."""
    nodes = [node for graph in program.graphs for node in graph.readers()]
    reads = Counter(value.tensor for node in nodes for value in node.inputs if isinstance(value, Constant))
    return {node: layer for node in nodes if (layer := as_layer(node)) and reads[layer.weight.tensor] == 1}


def varies_by_channel_at_most(value: Value, channels: tuple[int, ...]) -> bool:
    """Whether it is a constant with one number, or with one for each channel. `channels` is a shape from `along`."""
    if not isinstance(value, Constant):
        return False
    shape = value.tensor.shape
    return value.tensor.size == 1 or (value.tensor.size == math.prod(channels) and shape[-len(channels) :] == channels)


def along(vector: Array, axis: int, rank: int = 0) -> Array:
    """The vector, shaped to broadcast along an axis. A negative axis needs no rank."""
    return vector.reshape(-1, *[1] * (-axis - 1 if axis < 0 else rank - axis - 1))


def other_axes(array: Array, axis: int | None) -> tuple[int, ...]:
    return tuple(each for each in range(array.ndim) if axis is None or each != axis % array.ndim)
