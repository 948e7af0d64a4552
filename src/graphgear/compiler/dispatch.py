"""The plan's route table as nodes, with which a one-file output picks its gear, pads its inputs and crops its outputs.

Without padding or masks they use only what opset 7 has, and read the same in every later one.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Value
from graphgear.core.types import Array, TensorType, loosen, numpy_dtype
from graphgear.errors import UsageError
from graphgear.ir.builder import Builder
from graphgear.operators.masks.size_nodes import SizeNodes, one_if_unmet
from graphgear.plan.formulas import value_of
from graphgear.plan.padding import filler
from graphgear.plan.routes import Place, list_gears, route_table
from graphgear.plan.schema import Crop, MaskedDimension, Plan
from graphgear.sizes.conditions import Comparison, Requirement
from graphgear.sizes.expressions import Size, symbol

_FIRST_OPSET_WITH_DYNAMIC_SLICE = 10
_BEYOND_ANY_END = 1 << 30  # No more, as OpenVINO computes int64 in 32 bits.


class Dispatch:
    """Adds the nodes to a graph that has the model's inputs. The gears are to read `inputs`, which are padded."""

    def __init__(self, builder: Builder, plan: Plan, opset: int) -> None:
        self._builder = b = builder
        self._table = table = route_table(plan)
        self._plan, self._opset = plan, opset
        padded = [place for place in table.places if any(r.least[place] < r.most[place] for r in table.routes)]
        if (table.padded_axes or plan.masking) and opset < _FIRST_OPSET_WITH_DYNAMIC_SLICE:
            raise UsageError(
                f"padding inside one file needs opset {_FIRST_OPSET_WITH_DYNAMIC_SLICE}, and the model has {opset}",
                fix="Write a bundle, or convert the model with onnx.version_converter.",
            )
        inputs: dict[str, Value] = {parameter.name: parameter for parameter in b.graph.parameters}
        # The position of the chosen route. The fallback's is the one after the last.
        self._position = b.value(0)
        if table.places:
            measured = dict.fromkeys(name for name, _ in table.places)
            self._sizes = b.Concat(*(b.Shape(inputs[name]) for name in measured), axis=0)
            self._position = self._first_fit()
            if not table.has_fallback:
                self._position = self._refusing_a_miss(self._position, list_gears(plan))
        for name, axis in padded:
            inputs[name] = self._padded(inputs[name], (name, axis))
        self.inputs = list(inputs.values())
        if plan.masking is not None:
            self.inputs.append(b.Gather(self._sizes, self._slots(plan.masking.dimensions)))

    def is_chosen(self, gear: int) -> Value:
        """The fallback is the gear after the last."""
        gears = [route.gear for route in self._table.routes]
        chosen: Value = self._builder.Equal(self._position, [*gears, len(gears)].index(gear))
        return chosen

    def cropped(self, value: Value, output: str) -> Value:
        for axis in self._table.padded_axes:
            for crop in axis.crops:
                if crop.output == output:
                    value = self._builder.Slice(value, [0], self._end_of(crop, axis.places[0]), [crop.axis])
        return value

    def unmasked(self, branch: Builder, gear: int, outputs: Mapping[str, Value]) -> list[Value]:
        """A masked gear's outputs at their real sizes. They fail where the model's requirements are not met."""
        masks, b = self._plan.gears[gear].masks, branch
        if masks is None:
            return list(outputs.values())
        symbols, nodes = self._real_sizes(b)
        zero = None
        for need in masks.requirements:
            any_of = tuple(
                Comparison(value_of(left, symbols), relation, value_of(right, symbols))
                for left, relation, right in need.any_of
            )
            reason = f"the model cannot run on these input shapes: {need.message}, at {need.node}"
            checked = b.Gather([0], nodes.of(one_if_unmet(Requirement(any_of, ""))), name=reason)
            zero = checked if zero is None else b.Add(zero, checked)
        results = []
        for name, value in outputs.items():
            shape = masks.outputs.get(name, [])
            ends = {axis: value_of(size, symbols) for axis, size in enumerate(shape) if isinstance(size, str | list)}
            if ends:
                stops = nodes.vector(list(ends.values()))
                value = b.Slice(value, [0] * len(ends), stops if zero is None else b.Add(stops, zero), list(ends))
            elif zero is not None and isinstance(value.type, TensorType):
                value = b.Reshape(value, b.Add(b.Shape(value), zero))
            results.append(value)
        return results

    def _real_sizes(self, b: Builder) -> tuple[dict[str, Size], SizeNodes]:
        """A symbol for each masked dimension, and what writes expressions of them."""
        dimensions = self._plan.masking.dimensions if self._plan.masking else []
        slots = {dimension.name: slot for dimension, slot in zip(dimensions, self._slots(dimensions))}
        nodes = SizeNodes(b, self._opset, lambda atom: b.Gather(self._sizes, slots[atom.text]))
        return {name: symbol(name) for name in slots}, nodes

    def _slots(self, dimensions: Sequence[MaskedDimension]) -> list[int]:
        return [self._table.places.index(dimension.places[0]) for dimension in dimensions]

    def _first_fit(self) -> Value:
        """Each route scores the places at which it takes the request. A miss scores just below a whole fit."""
        b, places = self._builder, len(self._table.places)
        scores = b.MatMul(b.Cast(self._fits(), to=TensorProto.FLOAT), np.ones(places, np.float32))
        position: Value = b.ArgMax(b.Concat(scores, [places - 0.5], axis=0), axis=0, keepdims=0)
        return position

    def _fits(self) -> Value:
        """For each route and place, whether the route takes the request's size there."""
        b, table, sizes = self._builder, self._table, self._sizes
        most = self._matrix([route.most for route in table.routes])
        if not table.equal_places:
            is_equal: Value = b.Equal(most, sizes)
            return is_equal
        least = self._matrix([route.least for route in table.routes])
        is_outside = b.Or(b.Less(sizes, least), b.Greater(sizes, most))
        fits: Value = b.And(b.Not(is_outside), b.Equal(sizes, self._expected_sizes()))
        return fits

    def _expected_sizes(self) -> Value:
        """For each place, the size that follows from the request's sizes at other places, or else its own."""
        b, table = self._builder, self._table
        sources = {place: slot for slot, place in enumerate(table.places)}
        sources |= {place: sources[places[0]] for places in table.equal_places for place in places}
        known = self._sizes
        if self._plan.masking is not None and (derived := self._plan.masking.derived):
            symbols, nodes = self._real_sizes(b)
            known = b.Concat(known, nodes.vector([value_of(each.size, symbols) for each in derived]), axis=0)
            sources |= {place: len(table.places) + slot for slot, each in enumerate(derived) for place in each.places}
        expected: Value = b.Gather(known, list(sources.values()))
        return expected

    def _refusing_a_miss(self, position: Value, gears: str) -> Value:
        """ONNX has no assert. This lookup fails for a miss, and runtimes print the name of a node that fails."""
        positions = np.arange(len(self._table.routes), dtype=np.int64)
        reason = f"no gear takes these input shapes. The gears are {gears}"
        checked: Value = self._builder.Gather(positions, position, name=reason)
        return checked

    def _padded(self, value: Value, place: Place) -> Value:
        """By Concat, as Pad takes few element types."""
        b, type_, (name, axis) = self._builder, value.type, place
        assert isinstance(type_, TensorType)
        on_axis = np.eye(len(type_.dims or ()), dtype=np.int64)[axis]
        # The input's own shape, but on the axis the gear's size less the input's.
        missing = b.Add(b.Mul(b.Shape(value), 1 - 2 * on_axis), b.Mul(self._gear_size(place), on_axis))
        filling = b.Expand(filler(self._table.pad_values, name, numpy_dtype(type_.dtype)), missing)
        padded: Value = b.Concat(value, filling, axis=axis)
        padded.type = loosen(type_, keep_sizes=False)
        return padded

    def _end_of(self, crop: Crop, place: Place) -> Value:
        b = self._builder
        size = b.Gather(self._sizes, [self._table.places.index(place)])
        by_rule = b.Div(b.Add(b.Mul(size, crop.scale), crop.offset), crop.divisor)
        # An axis that was not padded is not cropped. By arithmetic, as early runtimes lack Where for integers.
        is_whole = b.Cast(b.Equal(size, self._gear_size(place)), to=TensorProto.INT64)
        end: Value = b.Add(by_rule, b.Mul(is_whole, _BEYOND_ANY_END))
        return end

    def _gear_size(self, place: Place) -> Value:
        size: Value = self._builder.Gather([route.most[place] for route in self._table.routes], self._position)
        return size

    def _matrix(self, rows: Sequence[Mapping[Place, int]]) -> Array:
        return np.array([[row[place] for place in self._table.places] for row in rows], np.int64)
