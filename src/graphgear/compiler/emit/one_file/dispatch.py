"""The plan's route table as nodes, with which a one-file output picks its gear, pads its inputs and crops its outputs.

Without padding or masks they use only what opset 7 has, and read the same in every later one.
"""

import numpy as np
from onnx import TensorProto

from graphgear.compiler.emit.one_file.choice import Choice
from graphgear.core.graph import Value
from graphgear.core.opsets import FIRST_OPSET_WITH_SLICE_INPUTS
from graphgear.core.types import TensorType, loosen, numpy_dtype
from graphgear.errors import UsageError
from graphgear.ir.builder import Builder
from graphgear.operators.masks.size_nodes import SizeNodes
from graphgear.plan.formulas import value_of
from graphgear.plan.padding import filler
from graphgear.plan.routes import VALUE, Place, gears_in_brief, route_table
from graphgear.plan.schema import Crop, Plan
from graphgear.sizes.expressions import symbol

BEYOND_ANY_END = 1 << 30  # No more, as OpenVINO computes int64 in 32 bits.


class Dispatch:
    """Adds the nodes to a graph that has the model's inputs. The gears are to read `inputs`, which are padded."""

    def __init__(self, builder: Builder, plan: Plan, opset: int) -> None:
        self._builder = b = builder
        self._plan, self._opset = plan, opset
        self._table = table = route_table(plan)
        if (table.padded_axes or plan.masking) and opset < FIRST_OPSET_WITH_SLICE_INPUTS:
            raise UsageError(
                f"padding inside one file needs opset {FIRST_OPSET_WITH_SLICE_INPUTS}, and the model has {opset}",
                fix="Write a bundle, or convert the model with onnx.version_converter.",
            )
        self.inputs: dict[str, Value] = {parameter.name: parameter for parameter in b.graph.parameters}
        self.given = dict(self.inputs)
        """As they are before any padding."""
        self._dimensions = {each.name: each.places[0] for each in (plan.masking.dimensions if plan.masking else ())}
        if table.places:
            shapes = [b.Shape(self.inputs[name]) for name, axis in table.places if axis == 0]
            switches = [self.inputs[name] for name, axis in table.places if axis == VALUE]
            values = [b.Cast(b.Reshape(switch, [1]), to=TensorProto.INT64) for switch in switches]
            self._sizes = b.Concat(*shapes, *values, axis=0)
            self.choice = Choice(b, table.routes, self._sizes, self._expected_sizes() if table.equal_places else None)
            if not table.has_fallback:
                self.choice.refuse_a_miss(f"no gear takes these input shapes. The gears are {gears_in_brief(plan)}")
        else:
            self.choice = Choice(b, table.routes, None)
        for name, axis in table.places:
            if any(route.least[name, axis] < route.most[name, axis] for route in table.routes):
                self.inputs[name] = self._padded(self.inputs[name], (name, axis))
        if plan.masking is not None:
            slots = np.array([table.places.index(place) for place in self._dimensions.values()], np.int64)
            self.inputs[plan.masking.sizes_input] = b.Gather(self._sizes, slots) if table.places else b.value(slots)

    def real_size(self, dimension: str) -> Value:
        size: Value = self._builder.Gather(self._sizes, self._table.places.index(self._dimensions[dimension]))
        return size

    def cropped(self, value: Value, output: str) -> Value:
        for axis in self._table.padded_axes:
            for crop in axis.crops:
                if crop.output == output:
                    value = self._builder.Slice(value, [0], self._end_of(crop, axis.places[0]), [crop.axis])
        return value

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

    def _padded(self, value: Value, place: Place) -> Value:
        """By Concat, as Pad takes few element types."""
        b, type_, (name, axis) = self._builder, value.type, place
        assert isinstance(type_, TensorType)
        on_axis = np.eye(len(type_.dims or ()), dtype=np.int64)[axis]
        # The input's own shape, but on the axis the gear's size less the input's.
        missing = b.Add(b.Mul(b.Shape(value), 1 - 2 * on_axis), b.Mul(self.choice.gear_size(place), on_axis))
        filling = b.Expand(filler(self._table.pad_values, name, numpy_dtype(type_.dtype)), missing)
        padded: Value = b.Concat(value, filling, axis=axis)
        padded.type = loosen(type_, keep_sizes=False)
        return padded

    def _end_of(self, crop: Crop, place: Place) -> Value:
        b = self._builder
        size = b.Gather(self._sizes, [self._table.places.index(place)])
        by_rule = b.Div(b.Add(b.Mul(size, crop.scale), crop.offset), crop.divisor)
        # An axis that was not padded is not cropped. By arithmetic, as early runtimes lack Where for integers.
        is_whole = b.Cast(b.Equal(size, self.choice.gear_size(place)), to=TensorProto.INT64)
        end: Value = b.Add(by_rule, b.Mul(is_whole, BEYOND_ANY_END))
        return end
