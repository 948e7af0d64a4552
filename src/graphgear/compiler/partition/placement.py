"""Where each node of a gear runs, and in what order: on the accelerator, in a host block, or as a step of the plan."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum

from onnx import TensorProto

from graphgear.compiler.analysis.census import Census, is_heavy, is_static_node, values_of
from graphgear.compiler.partition.precision import beyond_float16, is_few_integers
from graphgear.core.graph import Graph, Node
from graphgear.core.types import TensorType, Type
from graphgear.interpreting.builtin_steps import is_builtin
from graphgear.operators.table import has_own_stream, is_known
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE, is_dequantised
from graphgear.targets.limits import random_numbers
from graphgear.targets.target import Target

_MAX_TRIVIAL_ELEMENTS = 4096


class Placement(IntEnum):
    """In the order in which they take turns."""

    STEP = 0
    """A built-in step, which the driver does itself."""
    ACCELERATOR = 1
    HOST = 2
    """In a block for the CPU."""
    GENERATOR = 3
    """A seeded random operator has a host block to itself."""


@dataclass(frozen=True)
class Placer:
    target: Target | None
    with_host_blocks: bool
    on_host: Set[Node] = frozenset()
    """Nodes of the block that is cut again. They go to the host, even if they are heavy."""

    def is_one_block(self, census: Census) -> bool:
        """Needs: the graph has no control flow."""
        if not self.with_host_blocks:
            return True
        if any(has_own_stream(op) or not is_known(op) for op in census.by_op):
            return False
        nodes = census.graph.nodes
        if self.target is not None and _has_idle_port(census.graph):
            return False
        if self.target is not None and (any(map(self.target.refuses, nodes)) or beyond_float16(nodes)):
            return False
        types = {value.type for node in nodes for value in node.inputs + node.outputs}
        return not any(map(_is_text, types)) and census.is_static

    def turns(self, nodes: Sequence[Node]) -> list[tuple[Placement, list[Node]]]:
        """The nodes in as few turns as their edges allow, each as early as it can. A turn is a block, or steps."""
        too_fine = beyond_float16(nodes) if self.target else set()
        # For a target the host goes first, so that what it prepares does not cut the accelerator's work in two.
        first_turn = Placement.HOST if self.target or self.on_host else Placement.STEP
        turn_of: dict[Node | None, int] = {}
        placements = {node: Placement.HOST if node in too_fine else self._placement_of(node) for node in nodes}
        leaders = _group_leaders(placements)
        for node, placement in placements.items():
            earlier = [*(value.producer for value in node.inputs), *node.after]
            latest = max([first_turn, *(turn_of.get(first, 0) for first in earlier)])
            follows_host = latest % len(Placement) == Placement.HOST
            if follows_host and placement is Placement.ACCELERATOR and _is_bookkeeping(node):
                placement = Placement.HOST
            turn_of[node] = latest if node in leaders else latest + (placement - latest) % len(Placement)
        for node, leader in leaders.items():
            turn_of[node] = max(turn_of[node], turn_of[leader])
        if self.target:
            _keep_constant_work_with_its_readers(nodes, turn_of, leaders.keys())
        groups: dict[int, list[Node]] = {}
        for node in nodes:
            groups.setdefault(turn_of[node], []).append(node)
        turns: list[tuple[Placement, list[Node]]] = []
        for turn, group in sorted(groups.items()):
            placement = Placement(turn % len(Placement))
            parts = [[node] for node in group] if placement is Placement.GENERATOR else [group]
            turns += [(placement, part) for part in parts]
        return _with_trivial_blocks_on_host(turns) if self.target else turns

    def is_for_host(self, placement: Placement, nodes: Sequence[Node]) -> bool:
        """Whether a turn's block is marked as the host's. Heavy work leaves the accelerator only if it is told to."""
        if placement is Placement.ACCELERATOR:
            return False
        return not self.on_host.isdisjoint(nodes) or not any(map(is_heavy, nodes))

    def _placement_of(self, node: Node) -> Placement:
        if is_builtin(node.op):
            return Placement.STEP
        if node in self.on_host:
            return Placement.GENERATOR if has_own_stream(node.op) else Placement.HOST
        if not self.with_host_blocks:
            return Placement.ACCELERATOR
        if has_own_stream(node.op):
            return Placement.GENERATOR
        if any(_is_text(value.type) for value in values_of(node)) or not is_known(node.op) or not is_static_node(node):
            return Placement.HOST
        return Placement.HOST if self.target is not None and self.target.refuses(node) else Placement.ACCELERATOR


def _has_idle_port(graph: Graph) -> bool:
    """An input that nothing reads, or an output that is a constant, an input or another output.

    RKNN leaves those out of its file, which renumbers the others. The code around a block can do without them.
    """
    outputs = graph.outputs
    idle_makers = {None, *_constant_work(graph.nodes)}
    is_passed_on = any(value.producer in idle_makers for value in outputs) or len(set(outputs)) < len(outputs)
    return is_passed_on or not all(parameter.users for parameter in graph.parameters)


def _constant_work(nodes: Iterable[Node]) -> list[Node]:
    """The light nodes that constants alone decide. They were not folded, as their results are too large to store."""
    found: dict[Node, None] = {}
    for node in nodes:
        if all(value.graph is None or value.producer in found for value in node.inputs):
            is_plain = is_known(node.op) and not (is_builtin(node.op) or is_heavy(node) or random_numbers(node))
            if is_plain and not (node.before or node.after):
                found[node] = None
    return list(found)


def _group_leaders(placements: Mapping[Node, Placement]) -> dict[Node, Node]:
    """For each node that shares the turn of its Q/DQ group, the group's operator. Integers then pass between blocks."""
    leaders: dict[Node, Node] = {}
    for node, placement in placements.items():
        if node.kind == DEQUANTISE and len(node.output.users) == 1:
            leader = node.output.users[0]
        elif (
            node.kind == QUANTISE
            and (maker := node.inputs[0].producer)
            and all(v.graph is None for v in node.inputs[1:])
        ):
            if not any(map(is_dequantised, maker.inputs)) or maker.kind == DEQUANTISE:
                continue
            leader = maker
        else:
            continue
        is_free = placement is Placement.ACCELERATOR and not (node.before or node.after)
        if is_free and placements.get(leader) in (Placement.ACCELERATOR, Placement.HOST):
            leaders[node] = leader
    return leaders


def _keep_constant_work_with_its_readers(
    nodes: Sequence[Node], turn_of: dict[Node | None, int], settled: Set[Node]
) -> None:
    """RKNN folds it, and refuses a block that has it as an output. What several turns read, the host makes first."""
    for node in reversed(_constant_work(nodes)):
        if node in settled and node.kind == DEQUANTISE:
            continue
        read_in = {turn_of.get(user, Placement.HOST) for value in node.outputs for user in value.users}
        is_for_accelerator = all(turn % len(Placement) == Placement.ACCELERATOR for turn in (turn_of[node], *read_in))
        turn_of[node] = read_in.pop() if is_for_accelerator and len(read_in) == 1 else Placement.HOST


def _with_trivial_blocks_on_host(turns: list[tuple[Placement, list[Node]]]) -> list[tuple[Placement, list[Node]]]:
    """A loop's condition is not worth a trip to the accelerator. It is merged with the host blocks beside it."""
    merged: list[tuple[Placement, list[Node]]] = []
    for placement, nodes in turns:
        is_trivial = not any(is_heavy(node) or _elements(node) > _MAX_TRIVIAL_ELEMENTS for node in nodes)
        if placement is Placement.ACCELERATOR and is_trivial:
            placement = Placement.HOST
        if placement is Placement.HOST and merged and merged[-1][0] is Placement.HOST:
            merged[-1][1].extend(nodes)
        else:
            merged.append((placement, nodes))
    return merged


def _is_bookkeeping(node: Node) -> bool:
    """Arithmetic on a shape is not worth a trip to the accelerator and back."""
    return all(map(is_few_integers, values_of(node)))


def _elements(node: Node) -> int:
    """Of its largest result."""
    return max((math.prod(getattr(value.type, "shape", None) or ()) for value in node.outputs), default=0)


def _is_text(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.dtype == TensorProto.STRING
