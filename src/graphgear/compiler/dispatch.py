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
from graphgear.operators.masks.size_nodes import SizeNodes
from graphgear.plan.formulas import value_of
from graphgear.plan.padding import filler
from graphgear.plan.routes import VALUE, Place, list_gears, route_table
from graphgear.plan.schema import Crop, Plan
from graphgear.sizes.expressions import symbol

_FIRST_OPSET_WITH_DYNAMIC_SLICE = 10
BEYOND_ANY_END = 1 << 30  # No more, as OpenVINO computes int64 in 32 bits.


class Dispatch:
    """Adds the nodes to a graph that has the model's inputs. The gears are to read `inputs`, which are padded."""

    def __init__(self, builder: Builder, plan: Plan, opset: int) -> None:
        self._builder = b = builder
        self._plan, self._opset = plan, opset
        self._table = table = route_table(plan)
        if (table.padded_axes or plan.masking) and opset < _FIRST_OPSET_WITH_DYNAMIC_SLICE:
            raise UsageError(
                f"padding inside one file needs opset {_FIRST_OPSET_WITH_DYNAMIC_SLICE}, and the model has {opset}",
                fix="Write a bundle, or convert the model with onnx.version_converter.",
            )
        self.inputs: dict[str, Value] = {parameter.name: parameter for parameter in b.graph.parameters}
        self.given = dict(self.inputs)
        """As they are before any padding."""
        self._dimensions = {each.name: each.places[0] for each in (plan.masking.dimensions if plan.masking else ())}
        # The position of the chosen route. The fallback's is the one after the last.
        self._position = b.value(0)
        if table.places:
            shapes = [b.Shape(self.inputs[name]) for name, axis in table.places if axis == 0]
            switches = [self.inputs[name] for name, axis in table.places if axis == VALUE]
            values = [b.Cast(b.Reshape(switch, [1]), to=TensorProto.INT64) for switch in switches]
            self._sizes = b.Concat(*shapes, *values, axis=0)
            self._position = self._first_fit()
            if not table.has_fallback:
                self._position = self._refusing_a_miss(self._position, list_gears(plan))
        for name, axis in table.places:
            if any(route.least[name, axis] < route.most[name, axis] for route in table.routes):
                self.inputs[name] = self._padded(self.inputs[name], (name, axis))
        if plan.masking is not None:
            slots = np.array([table.places.index(place) for place in self._dimensions.values()], np.int64)
            self.inputs[plan.masking.sizes_input] = b.Gather(self._sizes, slots) if table.places else b.value(slots)

    def is_chosen(self, gear: int) -> Value:
        """The fallback is the gear after the last."""
        gears = [route.gear for route in self._table.routes]
        chosen: Value = self._builder.Equal(self._position, [*gears, len(gears)].index(gear))
        return chosen

    def for_chosen(self, choices: Value) -> Value:
        """The chosen gear's entry of a vector that has one for each gear."""
        gear = self._builder.Gather([route.gear for route in self._table.routes], self._position)
        entry: Value = self._builder.Gather(choices, gear)
        return entry

    def real_size(self, dimension: str) -> Value:
        size: Value = self._builder.Gather(self._sizes, self._table.places.index(self._dimensions[dimension]))
        return size

    def inner_gear(self, size: Value, name: str, gears: Sequence[int]) -> Value:
        """The position of the first gear that an inner size fits in."""
        b = self._builder
        is_past = b.Cast(b.Less(list(gears), self.checked_inner_size(size, name, gears[-1])), to=TensorProto.FLOAT)
        position: Value = b.ArgMin(is_past, axis=0, keepdims=0)
        return position

    def checked_inner_size(self, size: Value, name: str, largest: int) -> Value:
        """The error of the lookup gives its index, and so the size that was needed."""
        b, reason = self._builder, f'the inner size "{name}" is past its largest gear, {largest}. It is the index'
        checked: Value = b.Add(size, b.Gather(b.Expand(0, [largest + 1]), size, name=reason))
        return checked

    def cropped(self, value: Value, output: str) -> Value:
        for axis in self._table.padded_axes:
            for crop in axis.crops:
                if crop.output == output:
                    value = self._builder.Slice(value, [0], self._end_of(crop, axis.places[0]), [crop.axis])
        return value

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
            symbols = {name: symbol(name) for name in self._dimensions}
            nodes = SizeNodes(b, self._opset, lambda atom: self.real_size(atom.text))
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
        end: Value = b.Add(by_rule, b.Mul(is_whole, BEYOND_ANY_END))
        return end

    def _gear_size(self, place: Place) -> Value:
        size: Value = self._builder.Gather([route.most[place] for route in self._table.routes], self._position)
        return size

    def _matrix(self, rows: Sequence[Mapping[Place, int]]) -> Array:
        return np.array([[row[place] for place in self._table.places] for row in rows], np.int64)
