"""Siblings are one block at several gears: the same nodes, with other input shapes and a few other constants.

They merge into one model, whose input shapes choose those constants. A toolchain that compiles it for each
sibling's shapes folds the choice away, and stores the weights once.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import xxhash
from onnx import helper, numpy_helper

_LEAST_COMMON_BYTES = 256 * 1024
"""Less is not worth compiling and checking a second time."""

Use = tuple[int, int]
"""The number of a node, and that of its operand."""


class _Content(NamedTuple):
    shape: tuple[int, ...]
    checksum: int
    bytes: int


class Sibling(NamedTuple):
    model: Path
    skeleton: Hashable
    """All but the sizes and the constants' values."""
    input_shapes: list[list[int]]
    constants: dict[Use, _Content]


def find_siblings(models: Sequence[Path]) -> list[list[Sibling]]:
    """`models` are static and self-contained. Each group has at least two of them."""
    groups: list[list[Sibling]] = []
    for sibling in map(_read_sibling, models):
        closest = max(groups, key=lambda group: _common_bytes(group, sibling), default=None)
        if closest and _common_bytes(closest, sibling) >= _LEAST_COMMON_BYTES:
            closest.append(sibling)
        else:
            groups.append([sibling])
    return [group for group in groups if len(group) > 1]


def write_merged(group: Sequence[Sibling], target: Path) -> None:
    """An input's axis on which the siblings differ is named by their sizes, as in "16|32"."""
    model = onnx.load(group[0].model)
    graph, chooser = model.graph, _Chooser(model.graph, group)
    uses_by_contents: dict[tuple[_Content, ...], list[Use]] = {}
    for use in group[0].constants:
        uses_by_contents.setdefault(tuple(sibling.constants[use] for sibling in group), []).append(use)
    differing = [uses for contents, uses in uses_by_contents.items() if len(set(contents)) > 1]
    by_sibling = [_read_constants(sibling.model, [uses[0] for uses in differing]) for sibling in group]
    for uses, arrays in zip(differing, zip(*by_sibling)):
        chosen = chooser.choose(arrays)
        for at, operand in uses:
            graph.node[at].input[operand] = chosen
    for node in reversed(chooser.nodes):
        graph.node.insert(0, node)
    _forget_sizes(graph, group)
    onnx.save(model, target)


def _read_sibling(path: Path) -> Sibling:
    graph = onnx.load(path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    # The toolchain's file has one name for each port. All other values are known by their places.
    keys: dict[str, Hashable] = {port.name: port.name for port in graph.input}
    keys |= {name: (tensor.data_type, len(tensor.dims)) for name, tensor in tensors.items()}
    keys |= {name: ("result", at, slot) for at, node in enumerate(graph.node) for slot, name in enumerate(node.output)}
    nodes = [
        (node.domain, node.op_type, *map(keys.get, node.input), *(each.SerializeToString() for each in node.attribute))
        for node in graph.node
    ]
    ports = [
        (port.name, keys[port.name], port.type.tensor_type.elem_type, len(port.type.tensor_type.shape.dim))
        for port in (*graph.input, *graph.output)
    ]
    contents = {name: _content(tensor) for name, tensor in tensors.items()}
    shapes = [[size.dim_value for size in port.type.tensor_type.shape.dim] for port in graph.input]
    constants = {use: contents[name] for use, name in _uses(graph) if name in contents}
    return Sibling(path, (*nodes, *ports), shapes, constants)


def _content(tensor: onnx.TensorProto) -> _Content:
    data = numpy_helper.to_array(tensor).tobytes()
    return _Content(tuple(tensor.dims), xxhash.xxh3_128_intdigest(data, seed=tensor.data_type), len(data))


def _uses(graph: onnx.GraphProto) -> Iterator[tuple[Use, str]]:
    return (((at, operand), name) for at, node in enumerate(graph.node) for operand, name in enumerate(node.input))


def _common_bytes(group: Sequence[Sibling], new: Sibling) -> int:
    """It is 0 if the new one cannot join them."""
    if new.skeleton != group[0].skeleton or any(new.input_shapes == sibling.input_shapes for sibling in group):
        return 0
    common = {content for use, content in new.constants.items() if content == group[0].constants[use]}
    return sum(content.bytes for content in common)


def _read_constants(model: Path, uses: Sequence[Use]) -> list[Any]:
    graph = onnx.load(model).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    return [numpy_helper.to_array(tensors[graph.node[node].input[operand]]) for node, operand in uses]


def _forget_sizes(graph: onnx.GraphProto, group: Sequence[Sibling]) -> None:
    """Also drop the first sibling's constants that are now chosen."""
    del graph.value_info[:]
    for port, shapes in zip(graph.input, zip(*(sibling.input_shapes for sibling in group))):
        for size, sizes in zip(port.type.tensor_type.shape.dim, zip(*shapes)):
            if len(set(sizes)) > 1:
                size.dim_param = "|".join(map(str, sizes))
    for port in graph.output:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            size.dim_param = f"{port.name}_{axis}"
    read = {name for _, name in _uses(graph)}
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in read:
            del graph.initializer[at]


class _Chooser:
    """Makes the nodes that tell the sibling from the input shapes, and that look up its constants.

    They are spelled alike in every opset from 10 on.
    """

    def __init__(self, graph: onnx.GraphProto, group: Sequence[Sibling]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph = graph
        self._names = (f"graphgear/merged/{number}" for number in count())
        shapes = [self._node("Shape", port.name) for port in graph.input if port.type.tensor_type.shape.dim]
        table = [[size for shape in sibling.input_shapes for size in shape] for sibling in group]
        gaps = self._node("Abs", self._node("Sub", self._constant(table), self._node("Concat", *shapes, axis=0)))
        gaps = self._node("Cast", gaps, to=onnx.TensorProto.FLOAT)
        distances = self._node("MatMul", gaps, self._constant(np.ones(len(table[0]), np.float32)))
        self._sibling = self._node("ArgMin", distances, keepdims=0)

    def choose(self, arrays: Sequence[Any]) -> str:
        """The name of a value that is each sibling's own array."""
        if len({array.shape for array in arrays}) == 1:
            return self._row(arrays)
        bounds = np.cumsum([0, *(array.size for array in arrays)])[:, None]
        in_a_row = self._constant(np.concatenate([array.ravel() for array in arrays]))
        flat = self._node("Slice", in_a_row, self._row(bounds[:-1]), self._row(bounds[1:]))
        return self._node("Reshape", flat, self._row([array.shape for array in arrays]))

    def _row(self, table: Any) -> str:
        return self._node("Gather", self._constant(table), self._sibling)

    def _constant(self, values: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name := next(self._names)))
        return name

    def _node(self, operator: str, *operands: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, operands, [name := next(self._names)], **attributes))
        return name
