"""Rewriting the nodes that must know where their tile lies: a Range counts on from there, and a reduction adds up."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Node, Parameter, Value, element_type
from graphgear.core.op import Op
from graphgear.core.types import TensorType, numpy_dtype
from graphgear.operators.masks.size_nodes import SizeNodes
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.reach.rules import sizes_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.passes.tiling.dataflow import Dataflow
from graphgear.passes.tiling.locality import Locality
from graphgear.passes.tiling.reductions import REDUCTIONS, reduced_by
from graphgear.sizes.expressions import LARGEST_SIZE, Atom, Size

_NEUTRAL = {"Add": 0.0, "Max": -math.inf, "Min": math.inf}
_IN_A_TILE = {"Add": "ReduceMean", "Max": "ReduceMax", "Min": "ReduceMin"}
"""A mean, unlike a sum, stays within the range of a narrow type."""


class Row(IntEnum):
    """The rows of the vector that tells a stage about its tile. Each has a number for every size."""

    LENGTH = 0
    START = 1
    KEPT_FROM = 2
    KEPT_TO = 3
    WHOLE = 4


class Total(NamedTuple):
    """What a reduction has added up, in doubles."""

    before: Value
    after: Value
    initial: float
    terms: Value
    """The operand, with a neutral element wherever another tile counts."""


class TilePlacer:
    def __init__(self, flow: Dataflow, knowledge: Knowledge, sizes: Sequence[Atom], tiled: Sequence[Locality]) -> None:
        main = flow.symbolic.program.main
        self.tile = Parameter("tile", TensorType(TensorProto.INT64, (len(Row) * len(sizes),)), main)
        self.totals: list[Total] = []
        self._flow, self._sizes, self._tiled = flow, sizes, tiled
        self._out = Emitter(main, knowledge, Symbols(LARGEST_SIZE, names_elements=False))

    def rewrite(self) -> None:
        """Lay the replacements over the dataflow. Their inputs become the last parameters of the main graph."""
        flow, main = self._flow, self._out.graph
        needed, nodes = set(flow.needed(flow.outputs, lambda _: False)[0]), []
        for node in flow.nodes:
            count = main.node_count
            if node in needed and (replacement := self._replacement(node)) is not None:
                flow.replaced[node.output] = replacement
                nodes += main.added_since(count)
            else:
                nodes.append(node)
        flow.nodes = nodes
        main.parameters += [self.tile, *(total.before for total in self.totals if isinstance(total.before, Parameter))]

    def _replacement(self, node: Node) -> Value | None:
        b = self._out.labelled(node.label.derived("tile"))
        if over := [each for each in self._tiled if node in each.reductions]:
            return self._reduction(b, node, over)
        counted = [each for each in self._tiled if node.output in each.local] if node.kind == "Range" else []
        return self._range(b, node, counted[0]) if counted else None

    def _number(self, b: Emitter, row: Row, atom: Atom) -> Value:
        number: Value = b.Gather(self.tile, row * len(self._sizes) + self._sizes.index(atom))
        return number

    def _range(self, b: Emitter, node: Node, along: Locality) -> Value:
        local = along.local[node.output]
        start = b.Mul(self._number(b, Row.START, along.dimension), local.scale.numerator)
        steps = b.Add(_positions(b, local.size), b.Div(start, local.scale.denominator))
        first, step = (b.Reshape(node.inputs[slot], [1]) for slot in (0, 2))
        counted: Value = b.Add(b.Mul(b.Cast(steps, to=element_type(node.output)), step), first)
        return counted

    def _reduction(self, b: Emitter, node: Node, over: Sequence[Locality]) -> Value:
        x, opset, (joins, of_element, of_total) = node.inputs[0], b.knowledge.opset, REDUCTIONS[node.kind]
        axes, sizes, dtype = reduced_by(node, opset), sizes_of(x) or (), element_type(x)
        terms = b.Mul(x, x) if of_element == "Square" else b.op(of_element, x) if of_element else x
        is_kept = reduce(b.And, [self._is_kept(b, x, each) for each in over])
        terms = b.Where(is_kept, terms, np.array(_NEUTRAL[joins], numpy_dtype(dtype)))
        part = b.Cast(reduced(b, opset, _IN_A_TILE[joins], terms, axes), to=TensorProto.DOUBLE)
        if joins == "Add":
            part = b.Mul(part, self._count(b, Row.LENGTH, [sizes[axis] for axis in axes]))
        before = Parameter("total", part.type, b.graph)
        result = b.op(joins, before, part)
        self.totals.append(Total(before, result, _NEUTRAL[joins], terms))
        if of_total == "Mean":
            result = b.Div(result, self._count(b, Row.WHOLE, [sizes[axis] for axis in axes]))
        elif of_total:
            result = b.op(of_total, result)
        result = b.Cast(result, to=dtype)
        for axis in () if node.attrs.get("keepdims", 1) else reversed(axes):
            result = b.along("Squeeze", result, axis)
        return result  # type: ignore[no-any-return]

    def _is_kept(self, b: Emitter, value: Value, along: Locality) -> Value:
        """True at the positions that belong to this tile and to no other."""
        axis, size, scale, _ = along.local[value]
        places = b.Mul(_positions(b, size), scale.denominator)
        start, stop = (
            b.Mul(self._number(b, row, along.dimension), scale.numerator) for row in (Row.KEPT_FROM, Row.KEPT_TO)
        )
        is_kept: Value = b.And(b.Not(b.Less(places, start)), b.Less(places, stop))
        for _ in (sizes_of(value) or ())[axis + 1 :]:
            is_kept = b.along("Unsqueeze", is_kept, 1)
        return is_kept

    def _count(self, b: Emitter, row: Row, sizes: Sequence[Size]) -> Value:
        numbers = SizeNodes(b, b.knowledge.opset, lambda atom: self._number(b, row, atom))
        count: Value = b.Cast(reduce(b.Mul, map(numbers.of, sizes)), to=TensorProto.DOUBLE)
        return count


def _positions(b: Emitter, size: Size) -> Value:
    """From 0 up to a size. The limit needs no operand, as masks write it from its formula."""
    (limit,) = b.append(Op("Size"), [], b.label, (), [TensorType(TensorProto.INT64, (), (size,))])
    operands: list[Value] = [b.constant(0), limit, b.constant(1)]
    return b.append(Op("Range"), operands, b.label, (), [TensorType(TensorProto.INT64, (size,))])[0]
