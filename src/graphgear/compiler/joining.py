"""A bundle's joined models: its heavy blocks as the leaves of a tree of Ifs.

One onnxruntime session has one pool of threads and one arena, and keeps equal packed weights once. Each leaf has
initializers of its own, which refer to the one file of weights, so that onnxruntime rewrites it as it would the block.
The leaves are the blocks' nodes as they were already encoded, so no gear is copied or encoded again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from graphgear.core.graph import Graph, Value
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, is_static, numpy_dtype
from graphgear.files import wire
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.writer import WeightFile
from graphgear.plan.schema import Joined, JoinedBlock

_OURS = "graphgear/joined"
# onnxruntime maps each weight of each leaf, and Linux allows a process 65,530 mappings.
_MAX_INITIALIZERS = 30_000
_MAX_BYTES = 1 << 30


class Leaf(NamedTuple):
    block: int
    graph: Graph
    encoded: EncodedGraph


class _Slot(NamedTuple):
    """The leaves share inputs and outputs. Before opset 13, an If's arms must agree in rank."""

    dtype: int
    rank: int
    number: int

    def name(self, role: str) -> str:
        return f"{_OURS}/{role}/{self.dtype}/{self.rank}/{self.number}"

    def info(self, name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, self.dtype, [None] * self.rank)


def can_be_a_leaf(graph: Graph) -> bool:
    types = [value.type for value in (*graph.parameters, *graph.outputs)]
    return all(
        isinstance(type_, TensorType) and type_.dims is not None and type_.dtype and _is_number(type_.dtype)
        for type_ in types
    )


def join_blocks(leaves: Sequence[Leaf], weights: WeightFile) -> Iterator[tuple[Joined, EncodedGraph]]:
    """One model, unless the blocks are very many."""
    groups = [group for group in _within_limits(leaves) if len(group) > 1]
    for number, group in enumerate(groups):
        # Not *.onnx, so that a tool which converts each such file of a bundle meets only blocks.
        tree = _Tree(group, weights)
        yield Joined(f"joined-{number}.pb", tree.branches(), _repeated_kernel_bytes(group)), tree.encoded()


class _Tree:
    def __init__(self, leaves: Sequence[Leaf], weights: WeightFile) -> None:
        self._leaves = leaves
        self._weights = weights
        self._depth = (len(leaves) - 1).bit_length()
        self._inputs = [_slots(dict(zip(leaf.encoded.inputs, leaf.graph.parameters))) for leaf in leaves]
        self._outputs = [_slots(dict(zip(leaf.encoded.outputs, leaf.graph.outputs))) for leaf in leaves]
        self._output_slots = sorted({slot for slots in self._outputs for slot in slots.values()})

    def branches(self) -> list[JoinedBlock]:
        """The bits of a leaf's number are the way to it."""
        return [
            JoinedBlock(
                leaf.block,
                [_switch(level) for level in range(self._depth) if number >> level & 1],
                [self._inputs[number][name].name("input") for name in leaf.encoded.inputs],
                [self._outputs[number][name].name(f"output{self._depth}") for name in leaf.encoded.outputs],
            )
            for number, leaf in enumerate(self._leaves)
        ]

    def encoded(self) -> EncodedGraph:
        """Each input has a default, so that a run feeds only what its block reads."""
        root = onnx.GraphProto()

        def add_input(name: str, dtype: int, default_shape: list[int], declared: Sequence[int | None]) -> None:
            root.input.append(helper.make_tensor_value_info(name, dtype, declared))
            zeros = bytes(0 if 0 in default_shape else numpy_dtype(dtype).itemsize * max(default_shape, default=1))
            root.initializer.add(name=name, data_type=dtype, dims=default_shape, raw_data=zeros)

        fed = {slot.name("input"): slot for slots in self._inputs for slot in slots.values()}
        fed |= {_nothing(slot): slot for slot in self._output_slots}
        for name, slot in fed.items():
            add_input(name, slot.dtype, [0] * slot.rank, [None] * slot.rank)
        for rank in sorted({slot.rank for slot in self._output_slots} - {0}):
            add_input(_zeros(rank), TensorProto.INT64, [rank], [rank])
        for level in range(self._depth):
            add_input(_switch(level), TensorProto.BOOL, [], [])
        fields = self._subtree(range(len(self._leaves)), self._depth) + root.SerializeToString()
        return EncodedGraph(fields, {}, [], [], {domain for leaf in self._leaves for domain in leaf.encoded.domains})

    def _subtree(self, numbers: range, depth: int) -> bytes:
        if len(numbers) == 1:
            return self._leaf(numbers[0])
        half = 1 << depth - 1
        if len(numbers) <= half:
            return self._subtree(numbers, depth - 1)
        outputs = [slot.info(slot.name(f"output{depth}")) for slot in self._output_slots]
        node = [
            helper.make_node("If", [_switch(depth - 1)], [info.name for info in outputs]).SerializeToString(),
            wire.graph_attribute("then_branch", self._subtree(numbers[half:], depth - 1)),
            wire.graph_attribute("else_branch", self._subtree(numbers[:half], depth - 1)),
        ]
        rest = onnx.GraphProto(name=_OURS, output=outputs)
        return wire.sized(wire.Graph.NODE, b"".join(node)) + rest.SerializeToString()

    def _leaf(self, number: int) -> bytes:
        _, graph, encoded = self._leaves[number]
        head, tail = onnx.GraphProto(name=_OURS), onnx.GraphProto()
        for (name, slot), parameter in zip(self._inputs[number].items(), graph.parameters):
            head.node.add(op_type="Identity", input=[slot.name("input")], output=[name])
            head.value_info.append(_static_info(name, parameter) or slot.info(name))
        values = dict(zip(encoded.outputs, graph.outputs))
        names = {slot: name for name, slot in self._outputs[number].items()}
        for slot in self._output_slots:
            name, other = names.get(slot, ""), slot.name("result")
            if not name:
                tail.node.add(op_type="Identity", input=[_nothing(slot)], output=[other])
                tail.output.append(slot.info(other))
            elif info := _static_info(name, values[name]):
                tail.output.append(info)
            else:  # An If allocates a result by the size that onnxruntime infers, and that may be wrong. Zeros hide it.
                tail.node.add(op_type="Reshape", input=[name, _zeros(slot.rank)], output=[other])
                tail.output.append(slot.info(other))
        own = self._weights.initializers(encoded.initializers)
        return b"".join([head.SerializeToString(), encoded.nodes, tail.SerializeToString(), own])


def _within_limits(leaves: Sequence[Leaf]) -> Iterator[list[Leaf]]:
    group: list[Leaf] = []
    initializers = size = 0
    for leaf in leaves:
        if initializers > _MAX_INITIALIZERS or size > _MAX_BYTES:
            yield group
            group, initializers, size = [], 0, 0
        group.append(leaf)
        initializers += len(leaf.encoded.initializers)
        size += len(leaf.encoded.fields)
    yield group


def _repeated_kernel_bytes(leaves: Sequence[Leaf]) -> int:
    """A constant of rank 4 is taken to be the weights of a convolution over images."""
    uses: Counter[Tensor] = Counter(
        tensor for leaf in leaves for tensor in leaf.encoded.initializers.values() if len(tensor.shape) == 4
    )
    return sum(tensor.nbytes * (count - 1) for tensor, count in uses.items())


def _slots(values: dict[str, Value]) -> dict[str, _Slot]:
    taken: Counter[tuple[int, int]] = Counter()
    slots = {}
    for name, value in values.items():
        assert isinstance(value.type, TensorType)
        kind = value.type.dtype, len(value.type.dims or ())
        slots[name] = _Slot(*kind, taken[kind])
        taken[kind] += 1
    return slots


def _static_info(name: str, value: Value) -> onnx.ValueInfoProto | None:
    if not isinstance(value.type, TensorType) or not is_static(value.type):
        return None
    return helper.make_tensor_value_info(name, value.type.dtype, value.type.shape)


def _is_number(dtype: int) -> bool:
    return numpy_dtype(dtype).isbuiltin == 1 and numpy_dtype(dtype).kind in "biuf"


def _switch(level: int) -> str:
    return f"{_OURS}/switch{level}"


def _nothing(slot: _Slot) -> str:
    return slot._replace(number=0).name("nothing")


def _zeros(rank: int) -> str:
    return f"{_OURS}/zeros{rank}"
