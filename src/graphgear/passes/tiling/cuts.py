"""Where to cut a deep stack. Each part then pays only for its own overlap, but what passes a cut is kept whole."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphgear.core.graph import Node, Value
from graphgear.operators.table import operator_of
from graphgear.passes.qdq.grids import DEQUANTISE, QUANTISE
from graphgear.passes.reach.rules import sizes_of
from graphgear.passes.tiling.dataflow import Dataflow
from graphgear.passes.tiling.locality import Locality
from graphgear.sizes.evaluating import evaluate
from graphgear.sizes.expressions import Atom, symbols_in

_WIDEST_CUT = 2
"""As a multiple of the tiled inputs and outputs together."""
_PRICE_OF_A_CUT = 0.1
"""The share of the model's work that it must save."""
_MOST_CANDIDATES = 48


class TiledAxis(NamedTuple):
    locality: Locality
    gear: int
    stride: int

    def step(self, overlap: tuple[int, int]) -> int:
        """How far apart the tiles lie for the least favourable request, whose tiles fall a stride short of the gear."""
        return (self.gear - self.stride + 1 - sum(overlap)) // self.stride * self.stride

    def work(self, overlap: tuple[int, int]) -> float:
        """As a multiple of that of the whole request, if that is long."""
        if self.step(overlap) <= 0:
            return math.inf
        return self.gear / ((self.gear - sum(overlap)) // self.stride * self.stride)


class CutFinder:
    def __init__(self, flow: Dataflow, axes: Sequence[TiledAxis], bounds: Mapping[Atom, int]) -> None:
        self._flow, self._axes, self._bounds = flow, axes, bounds

    def work_of(self, node: Node) -> int:
        """Roughly: the elements that it writes, each times its share of the weights."""
        elements = sum(map(self._elements, node.outputs))
        if not operator_of(node.op).multiply_adds or len(node.inputs) == 1:
            return elements
        weights = sizes_of(node.inputs[1]) or (1,)
        if node.kind == "ConvTranspose":
            elements = self._elements(node.inputs[0])
        outputs = weights[0 if "Conv" in node.kind else -1]
        return elements * self._elements(node.inputs[1]) // max(outputs if isinstance(outputs, int) else 1, 1)

    def cuts(self, nodes: list[Node], ends: Sequence[Value], never: set[Value]) -> dict[Value, set[Node]]:
        """The values to keep, each with the nodes that read what was kept.

        `ends` must be exact in some stage, and `never` may not be kept.
        """
        flow, position = self._flow, {node: index for index, node in enumerate(nodes)}
        readers: dict[Value, list[Node]] = {}
        for node in nodes:
            for operand in flow.operands(node):
                readers.setdefault(operand, []).append(node)
        frontiers = self._narrow_frontiers(nodes, readers, never)
        work = [0]
        for node in nodes:
            work.append(work[-1] + self.work_of(node))
        places = [0, *frontiers, len(nodes)]
        best: dict[int, tuple[float, list[int]]] = {0: (0, [])}
        for index, start in enumerate(places[:-1]):
            cost, chosen = best[start]
            parts = [axis.locality.exact_parts(nodes[start:]) for axis in self._axes]
            for stop in places[index + 1 :]:
                results = [*frontiers.get(stop, ()), *ends]
                made = [value for value in results if value.producer and position.get(value.producer, stop) < stop]
                factor = math.prod(axis.work(axis.locality.overlap(p, made)) for axis, p in zip(self._axes, parts))
                total = cost + (work[stop] - work[start] + 1) * factor + _PRICE_OF_A_CUT * work[-1]
                if stop not in best or total < best[stop][0]:
                    best[stop] = total, [*chosen, stop]
        kept: dict[Value, set[Node]] = {}
        for place in best[len(nodes)][1][:-1]:
            for value in frontiers[place]:
                kept.setdefault(value, set()).update(node for node in readers[value] if position[node] >= place)
        return kept

    def _narrow_frontiers(
        self, nodes: list[Node], readers: Mapping[Value, list[Node]], never: set[Value]
    ) -> dict[int, list[Value]]:
        """By the number of nodes before it, what would pass a cut. Between two heavy nodes, only the narrowest."""
        flow = self._flow
        ports = [*flow.symbolic.program.main.parameters, *flow.outputs]
        widest = _WIDEST_CUT * sum(self._elements(value) for value in ports if self._is_tiled(value))
        costly = {value for value in ports if value.producer is None and self._is_tiled(value)}
        live: dict[Value, int] = {}
        narrowest: dict[int, tuple[int, int, list[Value]]] = {}
        heavy_nodes = 0
        for place, node in enumerate(nodes[:-1], 1):
            is_heavy = operator_of(node.op).multiply_adds is not None
            heavy_nodes += is_heavy
            live = {value: width for value, width in live.items() if readers[value][-1] is not node}
            if is_heavy or not costly.isdisjoint(flow.operands(node)):  # A mask, say, is rather made again.
                made = [value for value in node.outputs if value in readers and self._is_tiled(value)]
                costly.update(made)
                live |= {value: self._elements(value) for value in made}
            width = sum(live.values())
            may_keep = live and never.isdisjoint(live) and not any(map(_is_in_a_group, live))
            if may_keep and width <= narrowest.get(heavy_nodes, (widest,))[0]:
                narrowest[heavy_nodes] = width, place, list(live)
        found = list(narrowest.values())
        return {place: values for _, place, values in found[:: len(found) // _MOST_CANDIDATES + 1]}

    def _is_tiled(self, value: Value) -> bool:
        return any(value in axis.locality.local for axis in self._axes)

    def _elements(self, value: Value) -> int:
        sizes = [size for size in sizes_of(value) or () if symbols_in(size) <= self._bounds.keys()]
        return math.prod(int(evaluate(size, self._bounds)) for size in sizes)


def _is_in_a_group(value: Value) -> bool:
    """A quantised model is cut at its integers."""
    is_dequantised = value.producer is not None and value.producer.kind == DEQUANTISE
    return is_dequantised or any(user.kind == QUANTISE for user in value.users)
