"""Where each node of a gear runs, and in what order: on the accelerator, in a host block, or as a step of the plan."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.tensor import Tensor
from graphgear.core.types import TensorType, Type, is_static, is_tracked
from graphgear.interpreting.host import is_host
from graphgear.operators.table import has_own_stream, is_known, operator_of

_MAX_BOOKKEEPING_ELEMENTS = 8
_MAX_LIGHT_BYTES = 1 << 18
_MAX_LIGHT_MULTIPLY_ADDS = 1 << 20


class Place(IntEnum):
    """In the order in which they take turns."""

    STEP = 0
    BLOCK = 1
    HOST_BLOCK = 2
    GENERATOR = 3
    """A seeded random operator has a block to itself."""


def is_static_node(node: Node) -> bool:
    """Whether all its shapes are known, and each operand that sets a size is a constant."""
    return _has_constant_sizing(node) and all(is_static(value.type) for value in _values(node))


def is_static_graph(graph: Graph) -> bool:
    """Whether each node is static. Layers repeat, so it first looks at each type and each operator once."""
    nodes = graph.nodes
    types = {value.type for node in nodes for value in node.outputs} | {each.type for each in graph.parameters}
    if not all(map(is_static, types)):
        return all(map(is_static_node, nodes))
    with_sizing = {op for op in {node.op for node in nodes} if operator_of(op).sizing}
    return all(_has_constant_sizing(node) for node in nodes if node.op in with_sizing)


def heavy_nodes(nodes: Sequence[Node]) -> list[Node]:
    heavy = {op for op in {node.op for node in nodes} if operator_of(op).multiply_adds is not None}
    return [node for node in nodes if node.op in heavy]


def is_all_for_one_block(graph: Graph) -> bool:
    """Whether no node needs a host block."""
    if any(has_own_stream(op) or not is_known(op) for op in {node.op for node in graph.nodes}):
        return False
    types = {value.type for node in graph.nodes for value in node.inputs + node.outputs}
    return not any(map(_is_text, types)) and is_static_graph(graph)


def is_heavy(node: Node) -> bool:
    return operator_of(node.op).multiply_adds is not None


def is_light(graph: Graph, weights: Iterable[Tensor], multiply_adds: int) -> bool:
    """Whether a block is done in about the time that it takes to wake a second thread."""
    if multiply_adds > _MAX_LIGHT_MULTIPLY_ADDS or sum(tensor.nbytes for tensor in weights) > _MAX_LIGHT_BYTES:
        return False
    types = {value.type for node in graph.nodes for value in node.inputs + node.outputs} - {None}
    sizes = [type_.nbytes if isinstance(type_, TensorType) else None for type_ in types]
    return all(size is not None and size <= _MAX_LIGHT_BYTES for size in sizes)


def place_of(node: Node, *, with_host_blocks: bool) -> Place:
    if is_host(node.op):
        return Place.STEP
    if not with_host_blocks:
        return Place.BLOCK
    if has_own_stream(node.op):
        return Place.GENERATOR
    has_text = any(_is_text(value.type) for value in _values(node))
    return Place.HOST_BLOCK if has_text or not is_known(node.op) or not is_static_node(node) else Place.BLOCK


def turns(nodes: Iterable[Node], *, with_host_blocks: bool) -> list[tuple[Place, list[Node]]]:
    """The nodes in as few turns as their edges allow. Each runs in the first turn of its place that can have it."""
    turn_of: dict[Node | None, int] = {}
    groups: dict[int, list[Node]] = {}
    for node in nodes:
        place = place_of(node, with_host_blocks=with_host_blocks)
        earlier = [*(value.producer for value in node.inputs), *node.after]
        latest = max((turn_of.get(first, 0) for first in earlier), default=0)
        if place is Place.BLOCK and latest % len(Place) == Place.HOST_BLOCK and _is_bookkeeping(node):
            place = Place.HOST_BLOCK
        turn_of[node] = turn = latest + (place - latest) % len(Place)
        groups.setdefault(turn, []).append(node)
    return [(Place(turn % len(Place)), groups[turn]) for turn in sorted(groups)]


def _is_bookkeeping(node: Node) -> bool:
    """Arithmetic on a shape is not worth a trip to the accelerator and back."""
    return all(
        isinstance(value.type, TensorType)
        and is_tracked(value.type)
        and math.prod(value.type.shape or ()) <= _MAX_BOOKKEEPING_ELEMENTS
        for value in _values(node)
    )


def _has_constant_sizing(node: Node) -> bool:
    inputs = node.inputs
    return all(inputs[slot].graph is None for slot in operator_of(node.op).sizing if slot < len(inputs))


def _is_text(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.dtype == TensorProto.STRING


def _values(node: Node) -> list[Value]:
    return [*(value for value in node.arguments if value is not ABSENT), *(v for v in node.outputs if v.is_used)]
