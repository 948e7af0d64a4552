"""Folding slices, joins and transposes of weights: the folds too large for the specialiser to make alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphgear.base.limits import WEIGHT_REWRITE_BYTES
from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.ir.edits import Edit
from graphgear.operators.folding import fold, may_fold
from graphgear.operators.kernels import Kernels
from graphgear.operators.table import Effect, effect_of, operator_of
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser import FoldOptions


@dataclass(eq=False)
class _Family:
    """Nodes that compute on the same weights. They are folded together or not at all."""

    nodes: list[Node] = field(default_factory=list)
    weights: set[Value] = field(default_factory=set)


def fold_weights(program: Program, options: FoldOptions, kernels: Kernels) -> bool:
    """Fold what is computed from weights alone, where that stores no more than before. Return whether any was.

    Needs: types are inferred.
    So a weight that is also read as it is, as a tied embedding is, keeps its one copy.
    """
    cone: dict[Node, None] = {}
    read_outside: set[Value] = set()
    for graph in program.graphs:
        for node in graph.readers():
            if graph.holds(node) and _is_foldable(node, cone, options):
                cone[node] = None
            else:
                read_outside.update(node.inputs)
    budget = WEIGHT_REWRITE_BYTES
    for family in _families(cone, options.fold_limit):
        same = _first_equal_values(family.nodes)
        stored = {same.get(v, v) for v in (*same, *family.weights) if v in read_outside}
        work = sum(_nbytes(v) for v in set(same.values()) if v.producer and not operator_of(v.producer.op).keeps_bytes)
        if work <= budget and sum(map(_nbytes, stored)) <= sum(map(_nbytes, family.weights)) + options.fold_limit:
            budget -= work
            _fold_family(family.nodes, same, read_outside, kernels)
    return bool(cone) and remove_dead_code(program)


def _is_foldable(node: Node, cone: dict[Node, None], options: FoldOptions) -> bool:
    for value in node.inputs:
        if not (type(value) is Constant or value is ABSENT or value.producer in cone):
            return False
    types = [value.type for value in node.inputs]
    is_sized = all(isinstance(value.type, TensorType) and value.type.nbytes is not None for value in node.outputs)
    return (
        is_sized
        and not node.after  # A constant cannot wait.
        and sum(map(_nbytes, node.outputs)) <= max(sum(map(_nbytes, node.inputs)), options.fold_limit)
        and node.op.name not in options.no_fold
        and effect_of(node.op, types) is Effect.PURE
        and may_fold(node.op, types)
    )


def _families(cone: dict[Node, None], small: int) -> Iterator[_Family]:
    def links(node: Node) -> list[Value]:
        return [v for v in node.inputs if v.producer or _nbytes(v) > min(small, 256)] + node.outputs

    touching: dict[Value, list[Node]] = {}
    for node in cone:
        for value in links(node):
            touching.setdefault(value, []).append(node)
    order = {node: index for index, node in enumerate(cone)}
    waiting = set(cone)
    for start in cone:
        if start in waiting:
            waiting.remove(start)
            family = _Family([start])
            for node in family.nodes:
                for value in links(node):
                    joined = [other for other in dict.fromkeys(touching.pop(value, ())) if other in waiting]
                    waiting.difference_update(joined)
                    family.nodes += joined
                    if isinstance(value, Constant):
                        family.weights.add(value)
            family.nodes.sort(key=order.__getitem__)
            yield family


def _first_equal_values(nodes: list[Node]) -> dict[Value, Value]:
    """Both arms of an If often repeat one computation, whose result is then stored once."""
    same: dict[Value, Value] = {}
    firsts: dict[object, Node] = {}
    for node in nodes:
        first = firsts.setdefault((node.op, *[same.get(value, value) for value in node.inputs]), node)
        same.update(zip(node.outputs, first.outputs))
    return same


def _fold_family(nodes: list[Node], same: dict[Value, Value], read_outside: set[Value], kernels: Kernels) -> None:
    folded: dict[Value, Value] = {}
    for node in nodes:
        if same[node.output] is node.output:
            inputs = [folded[same[value]] if value.producer else value for value in node.inputs]
            tensors = fold(node.op, inputs, [value.type for value in node.outputs if value.type], kernels)
            if tensors is None:
                return
            folded.update((value, Constant(tensor, value.name)) for value, tensor in zip(node.outputs, tensors))
    with Edit() as edit:
        for value, first in same.items():
            if value in read_outside:
                edit.replace_uses(value, folded[first])


def _nbytes(value: Value) -> int:
    return (value.type.nbytes or 0) if isinstance(value.type, TensorType) else 0
