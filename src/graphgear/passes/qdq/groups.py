"""Carrying a value's grid through the nodes that only move, pick or fill, so that each of them is a group too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Graph, Node, Value, element_type
from graphgear.core.op import FILL, REAL_MEAN
from graphgear.core.program import Program
from graphgear.core.types import dims_of, is_static
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.node_rewrites import rewrite_nodes
from graphgear.passes.qdq import masks
from graphgear.passes.qdq.grids import (
    DEQUANTISE,
    FIRST_OPSET_WITH_16_BITS,
    QUANTISE,
    Grid,
    filler_of,
    grid_of,
    is_dequantised,
    is_only_quantised,
    moved_slots,
)
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge

_IGNORING = {-math.inf: ("GlobalMaxPool", "MaxPool", "ReduceMax"), math.inf: ("ReduceMin",)}
"""For each infinity, the operators to which it is neutral."""


@dataclass(frozen=True)
class IntegerForms:
    """The masks that take several nodes in integers. Without them, a softmax or a mean is done in floats."""

    softmaxes: bool = False
    means: bool = False


def has_groups(program: Program) -> bool:
    return any(graph.find(DEQUANTISE) for graph in program.graphs)


def restore_groups(program: Program, knowledge: Knowledge, forms: IntegerForms) -> None:
    """No real element changes, but for a mean's last step.

    After: a node that only moves and fills kept from being a group is one, and so are those.
    """
    for graph in program.graphs:
        if forms.means and knowledge.opset >= FIRST_OPSET_WITH_16_BITS:
            rewrite_nodes(graph, [_Carrier(graph, forms).integer_mean], knowledge, _is_plain)
            remove_dead_code(program)
        rewrite_nodes(graph, [_Carrier(graph, forms).group], knowledge, _is_plain)
    remove_dead_code(program)


def unshare_dequantisers(program: Program, knowledge: Knowledge) -> None:
    """After: each reader has a DequantizeLinear of its own, in its own graph, which can go to the same block."""

    def with_own_dequantisers(b: Emitter, node: Node) -> Sequence[Value]:
        inputs = [
            _copied(b, v.producer, v.producer.inputs)[0] if v.producer and v in shared else v for v in node.inputs
        ]
        return _copied(b, node, inputs)

    made = [node.output for graph in program.graphs for node in graph.find(DEQUANTISE) if _is_plain(node)]
    shared = {value for value in made if [user.graph for user in value.users] != [value.graph]}
    for graph in program.graphs if shared else ():
        rewrite_nodes(graph, [with_own_dequantisers], knowledge, lambda n: _is_plain(n) and bool(shared & {*n.inputs}))
    remove_dead_code(program)


class _Carrier:
    """It is shown a graph's nodes in order, and knows them by their old values."""

    def __init__(self, graph: Graph, forms: IntegerForms) -> None:
        self._forms = forms
        self._masks = masks.IntegerMasks()
        self._given: dict[Value, Grid] = {}
        """The values that now come of a DequantizeLinear."""
        self._wanted: dict[Value, Grid | None] = {}
        """The grid to which all readers of a value round it in the end."""
        for node in reversed(graph.nodes):
            for value in node.outputs:
                self._wanted[value] = _the_one([self._wanted_by(user, slot) for user, slot in value.uses])

    def group(self, b: Emitter, node: Node) -> Sequence[Value] | None:
        if node.kind == FILL and (filled := self._fill(b, node)) is not None:
            return [filled]
        if node.kind == "Transpose" and (weight := _transposed_weight(b, node)) is not None:
            if grid := grid_of(weight.producer, DEQUANTISE):
                self._given[node.output] = grid
            return [weight]
        if (grid := self._kept_by(node)) is not None:
            return self._moved(b, node, grid)
        # A Relu may stand between a node and its QuantizeLinear.
        grid = self._wanted.get(node.output) if len(node.outputs) == 1 else None
        if grid is None or node.kind == DEQUANTISE or not any(map(moved_slots, node.output.users)):
            return None
        if not any(is_dequantised(value) or value in self._given for value in node.inputs):
            return None
        self._given[node.output] = grid
        return [grid.rounded(b, _copied(b, node, node.inputs)[0])]

    def integer_mean(self, b: Emitter, node: Node) -> Value | None:
        if (grid := self._kept_by(node)) is not None:
            self._given |= dict.fromkeys(node.outputs, grid)
        if not node.outputs or (result := self._wanted.get(node.output)) is None:
            return None
        if node.kind == REAL_MEAN and (source := self._grid(node.inputs[0])):
            return masks.real_mean(b, node, source, result)
        pool = node.inputs[0].producer if node.kind == "Div" and node.origin.made_by == "mask" else None
        if pool is not None and pool.kind == "AveragePool" and (source := self._grid(pool.inputs[0])):
            return masks.real_average(b, pool, node.inputs[1], source, result)
        return None

    def _grid(self, value: Value) -> Grid | None:
        return self._given.get(value) or grid_of(value.producer, DEQUANTISE)

    def _wanted_by(self, reader: Node, slot: int) -> Grid | None:
        if slot in moved_slots(reader) or reader.kind == "Relu":
            return _the_one([self._wanted.get(value) for value in reader.outputs if value.is_used])
        return grid_of(reader, QUANTISE) if slot == 0 else None

    def _kept_by(self, node: Node) -> Grid | None:
        """The grid of all that a node moves, if what it adds lies on it too."""
        moved = [node.inputs[slot] for slot in moved_slots(node)]
        grid = _the_one([grid for value in moved if (grid := self._grid(value))])
        if grid is None:
            return None
        added = [filler_of(value) for value in moved if not self._grid(value)]
        if node.kind in (FILL, "Pad"):
            has_filler = len(node.inputs) > 2 and node.inputs[2] is not ABSENT
            filler = filler_of(node.inputs[2]) if has_filler else node.attrs.get("value", 0)
            added.append(filler if node.kind == FILL or filler == 0 else None)
        for number in added:
            if number is None or not (grid.holds(number) or self._may_saturate(node.output, number, grid)):
                return None
        return grid

    def _may_saturate(self, value: Value, filler: float, grid: Grid) -> bool:
        """Whether no reader can tell an infinity in a value from the end of its grid."""
        if filler not in _IGNORING:
            return False
        for reader, slot in value.uses:
            if slot in moved_slots(reader):
                if not all(self._may_saturate(each, filler, grid) for each in reader.outputs):
                    return False
                continue
            if reader.kind not in _IGNORING[filler] or any(each.is_used for each in reader.outputs[1:]):
                return False
            # A window may hold nothing else, and must then be clipped all the same.
            result = self._wanted.get(reader.output)
            if result is None or (result.lowest < grid.lowest if filler < 0 else result.highest > grid.highest):
                return False
        return True

    def _fill(self, b: Emitter, node: Node) -> Value | None:
        buffer, is_padding, _ = node.inputs
        grid, filler = self._grid(buffer), filler_of(node.inputs[2])
        if grid is None or filler is None:
            return None
        if self._kept_by(node) and not self._is_for_floats(node.output):
            self._given[node.output] = grid
            return self._masks.filled(b, buffer, is_padding, filler, grid)
        if self._forms.softmaxes and filler == -math.inf and (axes := masks.axes_of_softmax(b, node, grid)):
            return self._masks.scores(b, buffer, is_padding, axes, grid)
        return None

    def _is_for_floats(self, filled: Value) -> bool:
        """A target must still find the fill of such a mean, which may be part of a norm."""
        return all(user.kind == REAL_MEAN for user in filled.users)

    def _moved(self, b: Emitter, node: Node, grid: Grid) -> Sequence[Value] | None:
        if node.kind == FILL:
            return None
        fillers = {node.inputs[slot] for slot in moved_slots(node) if not self._grid(node.inputs[slot])}
        if not fillers and all(map(is_only_quantised, node.outputs)):
            return None
        results = _copied(b, node, [_filler_on(b, v, grid) if v in fillers else v for v in node.inputs])
        self._given |= dict.fromkeys(node.outputs, grid)
        return [new if is_only_quantised(old) else grid.rounded(b, new) for old, new in zip(node.outputs, results)]


def _transposed_weight(b: Emitter, transpose: Node) -> Value | None:
    """PyTorch writes a linear layer so. The integers are transposed instead, whatever axis their scales follow."""
    node = transpose.inputs[0].producer
    if node is None or node.kind != DEQUANTISE or node.attrs.get("block_size") or any(map(b.is_data, node.inputs)):
        return None
    axes = range(len(dims_of(node.output.type) or ()))
    order, axis = transpose.attrs.get("perm") or axes[::-1], node.attrs.get("axis", 1)
    if element_type(node.inputs[0]) not in (TensorProto.INT8, TensorProto.UINT8) or not -len(axes) <= axis < len(axes):
        return None
    op = node.op if dims_of(node.inputs[1].type) in ((), (1,)) else node.op.with_attrs(axis=order.index(axes[axis]))
    return b.apply(op, [*b.apply(transpose.op, node.inputs[:1], b.label), *node.inputs[1:]], node.label)[0]


def _filler_on(b: Emitter, block: Value, grid: Grid) -> Value:
    number = grid.nearest(filler_of(block) or 0)
    return grid.dequantised(b, b.Expand(b.constant(number, grid.dtype), np.array(dims_of(block.type), np.int64)))


def _copied(b: Emitter, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    return b.graph.append(node.op, list(inputs), node.label, node.outputs).outputs


def _the_one(grids: Sequence[Grid | None]) -> Grid | None:
    return grids[0] if len(set(grids)) == 1 else None


def _is_plain(node: Node) -> bool:
    values = [*(value for value in node.inputs if value is not ABSENT), *node.outputs]
    return not (node.before or node.after or node.op.bodies) and all(is_static(value.type) for value in values)
