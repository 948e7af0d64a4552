"""A bundle's joined model: each heavy block in an If of its own, which a boolean input switches on.

One onnxruntime session has one pool of threads and one arena, and packs a weight once for all branches directly under
its root. The branches are the blocks' nodes as they were already encoded, so no gear is copied or encoded again.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from graphgear.compiler.analysis.census import Census
from graphgear.compiler.emit.runtime_quirks import FIRST_OPSET_WITH_UNEQUAL_BRANCHES
from graphgear.core.graph import Constant, Graph, Node, Value, element_type
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, is_static, numpy_dtype
from graphgear.files import wire
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.writer import WeightFile, is_kept_inline
from graphgear.operators.table import operator_of
from graphgear.plan.schema import Joined, JoinedBlock

_OURS = "graphgear/joined"
_MAX_MODEL_BYTES = 1 << 30
_MAX_REPEATED_KERNEL_BYTES = 64 << 20
_CONVOLUTIONS = ("Conv", "com.microsoft.FusedConv")


class Member(NamedTuple):
    block: int
    census: Census
    encoded: EncodedGraph


def can_be_joined(graph: Graph) -> bool:
    types = [value.type for value in (*graph.parameters, *graph.outputs)]
    return all(
        isinstance(type_, TensorType) and type_.dims is not None and type_.dtype and _is_number(type_.dtype)
        for type_ in types
    )


def join_blocks(members: Sequence[Member], weights: WeightFile, opset: int) -> Iterator[tuple[Joined, EncodedGraph]]:
    """One model, unless protobuf cannot hold the blocks in one."""
    for number, group in enumerate(group for group in _within_limit(members) if len(group) > 1):
        joiner = _Joiner(weights, _own_weights(group), opset)
        branches = [joiner.add(member) for member in group]
        # Not *.onnx, so that a tool which converts each such file of a bundle meets only blocks.
        yield Joined(f"joined-{number}.pb", branches, joiner.branches_read_weights), joiner.encoded()


def _own_weights(members: Sequence[Member]) -> set[str]:
    """The weights that onnxruntime rewrites only in the graph that holds them, by name.

    Those are quantised weights, which it packs once all the same, and the weights of convolutions over images, of
    which it reorders a copy for each block. Where those copies would be large, the convolutions do without.
    """
    quantised: set[str] = set()
    kernels: dict[str, Tensor] = {}
    repeated_bytes = 0
    for _, census, encoded in members:
        quantised.update(_weights_of(census.nodes_where(lambda op: operator_of(op).quantises), encoded))
        convolutions = census.nodes_where(lambda op: op.kind in _CONVOLUTIONS)
        for name, tensor in _weights_of([node for node in convolutions if _rank(node.inputs[1]) == 4], encoded).items():
            repeated_bytes += tensor.nbytes if name in kernels else 0
            kernels[name] = tensor
    return quantised if repeated_bytes > _MAX_REPEATED_KERNEL_BYTES else quantised | kernels.keys()


class _Joiner:
    """The blocks come from one encoder, so that one name always means the same weight."""

    def __init__(self, weights: WeightFile, own_weights: set[str], opset: int) -> None:
        self._branches_must_look_alike = opset < FIRST_OPSET_WITH_UNEQUAL_BRANCHES
        self._own_weights = own_weights
        self.branches_read_weights = False
        self._weights = weights
        self._root = onnx.GraphProto(name=_OURS)
        self._inputs: set[str] = set()
        self._nodes: wire.Parts = []
        self._shared: dict[str, Tensor] = {}
        self._idle_branches: dict[object, bytes] = {}
        self._seen: set[str] = set()
        self._domains: set[str] = set()

    def add(self, member: Member) -> JoinedBlock:
        block, graph, encoded = member.block, member.census.graph, member.encoded
        head, tail = onnx.GraphProto(name=_OURS), onnx.GraphProto()
        inputs = self._shared_inputs(graph.parameters)
        for shared, name, parameter in zip(inputs, encoded.inputs, graph.parameters):
            head.node.add(op_type="Identity", input=[shared], output=[name])
            head.value_info.append(_info(name, parameter))
        values = dict(zip(encoded.outputs, graph.outputs))
        outputs = {name: f"{_OURS}/block{block}/output{slot}" for slot, name in enumerate(values)}
        for name, value in values.items():
            # An If allocates a result by the size that onnxruntime infers, which may be wrong where we know none.
            is_hidden = self._hides_in_both_branches(value) or not is_static(value.type)
            tail.output.append(self._with_hidden_sizes(tail, name, value) if is_hidden else _info(name, value))
            self._root.output.append(_of_any_size(outputs[name], value))
        busy: wire.Parts = [head.SerializeToString(), encoded.nodes, tail.SerializeToString(), self._own(encoded)]
        switch = self._input(f"{_OURS}/run{block}", TensorProto.BOOL, [])
        node: wire.Parts = [
            onnx.NodeProto(op_type="If", input=[switch], output=outputs.values()).SerializeToString(),
            *wire.graph_attribute("else_branch", [self._idle_branch(list(values.values()))]),
            *wire.graph_attribute("then_branch", busy),
        ]
        self._nodes += wire.nested(wire.Graph.NODE, node)
        self._domains |= encoded.domains
        return JoinedBlock(block, switch, inputs, [outputs[name] for name in encoded.outputs])

    def encoded(self) -> EncodedGraph:
        fields = b"".join([*self._nodes, self._root.SerializeToString()])
        return EncodedGraph(fields, self._shared, [], [], self._domains)

    def _idle_branch(self, results: list[Value]) -> bytes:
        """It gives empty tensors, and so is the same for most blocks."""
        kinds = tuple([(element_type(value), _rank(value)) for value in results])
        if kinds not in self._idle_branches:
            idle = onnx.GraphProto(name=_OURS)
            for slot, value in enumerate(results):
                name, is_hidden = f"{_OURS}/nothing{slot}", self._hides_in_both_branches(value)
                idle.initializer.append(_zeros(name, element_type(value), [0] * _rank(value)))
                idle.output.append(
                    self._with_hidden_sizes(idle, name, value) if is_hidden else _of_any_size(name, value)
                )
            self._idle_branches[kinds] = idle.SerializeToString()
        return self._idle_branches[kinds]

    def _hides_in_both_branches(self, result: Value) -> bool:
        return self._branches_must_look_alike and _rank(result) > 0

    def _shared_inputs(self, parameters: Sequence[Value]) -> list[str]:
        """Blocks share inputs that have one element type and rank."""
        taken: defaultdict[tuple[int, int], int] = defaultdict(int)
        names = []
        for dtype, rank in [(element_type(parameter), _rank(parameter)) for parameter in parameters]:
            names.append(self._input(f"{_OURS}/input/{dtype}/{rank}/{taken[dtype, rank]}", dtype, [0] * rank))
            taken[dtype, rank] += 1
        return names

    def _input(self, name: str, dtype: int, default_shape: list[int]) -> str:
        """Each has zeros as its default, so that a run feeds only what its block reads."""
        if name not in self._inputs:
            self._inputs.add(name)
            self._root.input.append(helper.make_tensor_value_info(name, dtype, [n or None for n in default_shape]))
            self._root.initializer.append(_zeros(name, dtype, default_shape))
        return name

    def _with_hidden_sizes(self, branch: onnx.GraphProto, name: str, like: Value) -> onnx.ValueInfoProto:
        """A copy of which inference can tell no size, since the target of its Reshape is an input."""
        copy_every_size = self._input(f"{_OURS}/zeros{_rank(like)}", TensorProto.INT64, [_rank(like)])
        branch.node.add(op_type="Reshape", input=[name, copy_every_size], output=[f"{_OURS}/hidden/{name}"])
        return _of_any_size(f"{_OURS}/hidden/{name}", like)

    def _own(self, encoded: EncodedGraph) -> bytes:
        """A branch's initializers. The root gets the others."""
        own = {name: tensor for name, tensor in encoded.initializers.items() if name not in self._shared}
        for name in [name for name in own if name not in self._seen]:
            self._seen.add(name)
            if name in self._own_weights:
                self.branches_read_weights |= not is_kept_inline(own[name])
            elif not is_kept_inline(own[name]):
                self._shared[name] = own.pop(name)
        return self._weights.initializers(own)


def _within_limit(members: Sequence[Member]) -> list[list[Member]]:
    groups: list[list[Member]] = [[]]
    size = 0
    for member in members:
        size += len(member.encoded.fields)
        if size > _MAX_MODEL_BYTES:
            groups.append([])
            size = len(member.encoded.fields)
        groups[-1].append(member)
    return groups


def _weights_of(nodes: list[Node], encoded: EncodedGraph) -> dict[str, Tensor]:
    constants = [value for node in nodes for value in node.inputs if isinstance(value, Constant)]
    return {encoded.names[constant]: constant.tensor for constant in constants}


def _zeros(name: str, dtype: int, shape: list[int]) -> TensorProto:
    size = numpy_dtype(dtype).itemsize * math.prod(shape)
    return TensorProto(name=name, data_type=dtype, dims=shape, raw_data=bytes(size))


def _info(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = getattr(value.type, "shape", None)
    return (
        _of_any_size(name, value) if shape is None else helper.make_tensor_value_info(name, element_type(value), shape)
    )


def _of_any_size(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(value), [None] * _rank(value))


def _rank(value: Value) -> int:
    return len(value.type.dims or ()) if isinstance(value.type, TensorType) else 0


def _is_number(dtype: int) -> bool:
    return numpy_dtype(dtype).isbuiltin == 1 and numpy_dtype(dtype).kind in "biuf"
