"""Writing a scheme as a program in standard Q/DQ form.

Each node in integers reads every operand from a DequantizeLinear of its own, and hands its result to a QuantizeLinear.
That is the group which toolchains look for. Where the width changes, a second pair converts.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value, constant
from graphgear.core.labels import NO_LABEL
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import Array, TensorType, dims_of, dtype_code
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.passes.dead_code import remove_dead_code
from graphgear.quantisation.grids import NARROW, Grid, Range
from graphgear.quantisation.layers import Weight, as_layer
from graphgear.quantisation.roles import Role, results_of
from graphgear.quantisation.scheme import FLOAT, Scheme, written_widths
from graphgear.quantisation.weights import LARGEST_WEIGHT

_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm")
_INT32 = np.iinfo(np.int32)


class Written(NamedTuple):
    program: Program
    originals: dict[Node, Node]
    """For a node of that program, the node of the scheme that it is a copy of."""


class _Stored(NamedTuple):
    integers: Value
    grid: Grid


def write(scheme: Scheme, allowed: Collection[int]) -> Written:
    """`allowed` holds the widths that the target takes."""
    main = Graph(scheme.program.main.name)
    writer = _Writer(main, ValueMap(lambda value: value), scheme, written_widths(scheme, allowed), {}, {})
    writer.copy_graph(scheme.program.main)
    program = replace(scheme.program, main=main)
    remove_dead_code(program)
    return Written(program, writer.originals)


class _Writer(BodyCopier):
    def __init__(
        self,
        target: Graph,
        values: ValueMap,
        scheme: Scheme,
        widths: dict[Node, int],
        stored: dict[tuple[Value, int], _Stored],
        originals: dict[Node, Node],
    ) -> None:
        super().__init__(target, values)
        self.originals = originals
        self._scheme = scheme
        self._widths = widths
        self._stored = stored
        """By a value of the scheme and a width, the integers that this graph can see."""
        self._label = NO_LABEL
        self._biases = _corrected_biases(scheme)

    def copy_graph(self, graph: Graph) -> Graph:
        self.copy_signature(graph)
        self.target.finish(self.copy_body(graph), graph.ports)
        self.copy_defaults(graph, self.target)
        return self.target

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self._widths:
            return self._copy(node, [self._body(each) if isinstance(each, Graph) else each for each in inputs])
        self._label, width = node.label.derived("quantise"), self._widths[node]
        if self._scheme.roles.of[node] is Role.LOOKUP:
            results = [self._looked_up(node, inputs[1], width)]
        else:
            results = self._copy(node, self._operands(node, width))
        if width != FLOAT:
            for old in results_of(node):
                is_move = self._scheme.roles.of[node] is Role.MOVE
                grid = self._stored[node.inputs[0], width].grid if is_move else self._grid(old, width)
                slot = node.outputs.index(old)
                self._stored[old, width] = self._quantised(results[slot], grid)
                results[slot] = self._dequantised(self._stored[old, width])
        return results

    def _copy(self, node: Node, inputs: list[Value]) -> list[Value]:
        copy = self.target.append(node.op, inputs, node.label, node.outputs)
        self.originals[copy] = node
        return list(copy.outputs)

    def _body(self, body: Graph) -> Graph:
        target = Graph(body.name, self.target)
        writer = _Writer(target, self.values, self._scheme, self._widths, dict(self._stored), self.originals)
        return writer.copy_graph(body)

    # Operands.

    def _operands(self, node: Node, width: int) -> list[Value]:
        given = dict(enumerate(node.inputs)) | self._biases.get(node, {})
        operands = {slot: self.values[value] for slot, value in given.items()}
        weights = self._scheme.roles.weights.get(node, {})
        for slot, weight in weights.items():
            operands[slot] = self._weight(weight)
        if width != FLOAT:
            for slot in self._scheme.roles.activation_slots(node):
                operands[slot] = self._dequantised(self._integers_of(given[slot], width))
            if node.kind in _WITH_BIAS and list(weights) == [1] and isinstance(bias := given.get(2), Constant):
                operands[2] = self._bias(bias, weights[1], self._stored[node.inputs[0], width].grid)
        return list(operands.values())

    def _integers_of(self, value: Value, width: int) -> _Stored:
        if (value, width) not in self._stored:
            grid = self._grid(value, width)
            if isinstance(value, Constant):
                self._stored[value, width] = _Stored(constant(grid.integers(value.numpy()), name=value.name), grid)
            else:
                self._stored[value, width] = self._quantised(self._own_reading(value), grid)
        return self._stored[value, width]

    def _own_reading(self, value: Value) -> Value:
        """The floats, from a DequantizeLinear that no other node reads if they come of integers."""
        stored = self._stored.get((value, self._widths.get(value.producer, FLOAT))) if value.producer else None
        return self.values[value] if stored is None else self._dequantised(stored)

    def _grid(self, value: Value, width: int) -> Grid:
        if isinstance(value, Constant) and value not in self._scheme.ranges:  # A corrected bias.
            return Grid.over(Range.of(value.numpy()), width)
        return self._scheme.grid(value, width)

    # Weights.

    def _weight(self, weight: Weight) -> Value:
        stored, scales = self._scheme.weights[weight.constant, weight.axis]
        if weight.transpose is None:
            return self._scaled(stored, scales, weight.axis)
        # The integers are transposed, and not the floats, so that the product still reads a DequantizeLinear.
        order = weight.transpose.attrs.get("perm", range(len(stored.tensor.shape))[::-1])
        turned = self._add(weight.transpose.op, [stored], weight.transpose.output, np.dtype(np.int8))
        return self._scaled(turned, scales, None if weight.axis is None else order.index(weight.axis))

    def _bias(self, bias: Constant, weight: Weight, operand: Grid) -> Value:
        """It is added to the 32-bit sums of products, and so has their scale."""
        scales = self._scheme.weights[weight.constant, weight.axis].scales * np.float32(operand.scale)
        steps = np.rint(bias.numpy().astype(float) / scales).clip(_INT32.min, _INT32.max)
        return self._scaled(constant(steps, np.int32, bias.name), scales, steps.ndim - 1 if scales.ndim else None)

    def _looked_up(self, node: Node, ids: Value, width: int) -> Value:
        """Each row has a scale, which is looked up too. A tied last layer can then read the same integers."""
        table = self._scheme.roles.weights[node][0]
        stored, scales = self._scheme.weights[table.constant, table.axis]
        unit = constant(np.float32(1 / LARGEST_WEIGHT))
        zero, largest = constant(np.int8(0)), scales[:, None] * np.float32(LARGEST_WEIGHT)

        whole = self._add(Op("DequantizeLinear"), [stored, unit, zero], stored)
        rows = self.target.append(node.op, [whole, ids], node.label, node.outputs).output
        rows = self._add(Op("QuantizeLinear"), [rows, unit, zero], rows, np.dtype(np.int8))
        rows = self._add(Op("DequantizeLinear"), [rows, unit, zero], rows)
        if width == FLOAT:
            factors = self._add(node.op, [constant(largest), ids], ABSENT)
        else:
            grid = Grid.over(Range.of(largest), width)
            column = self._dequantised(_Stored(constant(grid.integers(largest)), grid))
            factors = self._dequantised(self._quantised(self._add(node.op, [column, ids], ABSENT), grid))
            if width != NARROW:
                rows = self._dequantised(self._quantised(rows, Grid.over(Range(-1, 1, is_certain=True), width)))
        product = self.target.append(Op("Mul"), [rows, factors], self._label, node.outputs)
        self.originals[product] = node
        return product.output

    # Single nodes.

    def _quantised(self, value: Value, grid: Grid) -> _Stored:
        return _Stored(self._add(Op("QuantizeLinear"), [value, *_constants(grid)], value, grid.dtype), grid)

    def _dequantised(self, stored: _Stored) -> Value:
        return self._add(Op("DequantizeLinear"), [stored.integers, *_constants(stored.grid)], stored.integers)

    def _scaled(self, integers: Value, scales: Array, axis: int | None) -> Value:
        assert isinstance(integers.type, TensorType)
        zeros = np.zeros(scales.shape, np.int32 if integers.type.dtype == dtype_code(_INT32.dtype) else np.int8)
        op = Op("DequantizeLinear", {} if axis is None else {"axis": axis})
        return self._add(op, [integers, constant(scales), constant(zeros)], integers)

    def _add(self, op: Op, inputs: list[Value], like: Value, dtype: np.dtype[np.generic] | None = None) -> Value:
        """A node whose result has the shape of `like`, and is float unless `dtype` is given."""
        type_ = TensorType(dtype_code(dtype or np.dtype(np.float32)), dims_of(like.type))
        result = self.target.append(op, inputs, self._label, types=[type_]).output
        result.name = like.name and f"{like.name}_{'q' if dtype else 'dq'}"
        return result


def _corrected_biases(scheme: Scheme) -> dict[Node, dict[int, Value]]:
    """By the node and the slot that read each."""
    found: dict[Node, dict[int, Value]] = {}
    for node, bias in scheme.biases.items():
        if (layer := as_layer(node)) and layer.bias_place:
            reader, slot = layer.bias_place
            found[reader] = {slot: constant(bias, name=layer.weight.name and f"{layer.weight.name}_bias")}
    return found


def _constants(grid: Grid) -> list[Value]:
    return [constant(grid.scale, np.float32), constant(grid.zero_point, grid.dtype)]
