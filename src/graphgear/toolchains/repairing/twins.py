"""Twins: nodes that do the same in other layers and gears. What is learnt of one is applied to all."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphgear.compiler.analysis.census import is_heavy, is_static_node
from graphgear.compiler.partition.partition import Partition
from graphgear.compiler.partition.placement import Placer
from graphgear.compiler.partition.recut import recut
from graphgear.core.graph import Constant, Node, Value, element_type
from graphgear.core.program import Program
from graphgear.core.types import dims_of
from graphgear.errors import GraphgearError
from graphgear.ir.clones import clone_with_map
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.node_rewrites import Rewrite, rewrite_nodes
from graphgear.passes.specialiser.knowledge import FoldOptions, Knowledge
from graphgear.targets.target import Target

Likeness = Callable[[Node], Hashable]
"""It gives the same for twins."""


def surroundings(node: Node) -> Hashable:
    """The operator, its types and its neighbours. Sizes differ from gear to gear, so only a weight's count."""
    weights = [value.type.dims for value in node.inputs if isinstance(value, Constant) and is_heavy(node)]
    readers = {user.kind for value in node.outputs for user in value.users}
    return node.op, *weights, frozenset(readers), *(_history(value, 2) for value in node.inputs)


def surroundings_and_name(node: Node) -> Hashable:
    """Then a node has twins only in other gears."""
    return surroundings(node), node.describe()


def _history(value: Value, depth: int) -> Hashable:
    own = element_type(value), len(dims_of(value.type) or ()), isinstance(value, Constant)
    if not depth or value.producer is None:
        return own
    return own, value.producer.kind, *(_history(each, depth - 1) for each in value.producer.inputs)


class Rewritten(NamedTuple):
    program: Program
    taken: list[Node]
    """The nodes of the old program that the rewrite took."""
    copies: dict[Node, Node]
    """For each node of the old program that is still there."""


def rewritten(program: Program, rewrite: Rewrite, nodes: Collection[Node]) -> Rewritten | None:
    """A clone in which these nodes were shown to the rewrite. None if it took none of them."""
    copy = clone_with_map(program.main)
    main, copies = copy.graph, {node: copy.lookup(node) for node in program.main.nodes}
    shown = {copies[node] for node in nodes if is_static_node(node) and not node.before and not node.after}
    try:
        if not rewrite_nodes(main, [rewrite], Knowledge(program.opsets, FoldOptions()), shown.__contains__):
            return None
    except GraphgearError:  # Such as one that writes an operator which this opset lacks.
        return None
    taken, result = [node for node in nodes if not main.holds(copies[node])], replace(program, main=main)
    remove_dead_code(result)
    return Rewritten(result, taken, {node: each for node, each in copies.items() if main.holds(each)})


def rewrite_twins(partition: Partition, node: Node, rewrite: Rewrite) -> tuple[Partition, list[Node]]:
    """Also return the nodes that were rewritten."""
    blocks, taken = list(partition.blocks), []
    for number, twins in _twins(partition, [node], surroundings).items():
        if result := rewritten(blocks[number].program, rewrite, twins):
            blocks[number] = replace(blocks[number], program=result.program)
            taken += result.taken
    return replace(partition, blocks=blocks), taken


def move_twins(partition: Partition, nodes: Sequence[Node], likeness: Likeness) -> tuple[Partition, list[Node]]:
    """To the host. Also return the nodes that were moved."""
    found = _twins(partition, nodes, likeness)
    for number, twins in found.items():
        # With a target, even one of no limits, a piece that is too small to be worth sending stays on the host too.
        partition = recut(partition, number, Placer(Target("any"), with_host_blocks=True, on_host=set(twins)))
    return partition, [node for twins in found.values() for node in twins]


def _twins(partition: Partition, nodes: Sequence[Node], likeness: Likeness) -> dict[int, list[Node]]:
    """By block. The nodes themselves are among them."""
    ops, wanted, found = {node.op for node in nodes}, set(map(likeness, nodes)), {}
    for number, block in enumerate(partition.blocks):
        alike = [] if block.on_host else block.census.nodes_where(ops.__contains__)
        if twins := [node for node in alike if likeness(node) in wanted]:
            found[number] = twins
    return found
