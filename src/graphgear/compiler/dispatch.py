"""The nodes with which a one-file output picks its gear, pads its inputs and crops its outputs.

Without padding they use only what opset 7 has, and read the same in every later one.
"""

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Graph, Value
from graphgear.core.types import Array, TensorType, Type, loosen, numpy_dtype
from graphgear.errors import UsageError
from graphgear.ir.builder import Builder
from graphgear.plan.padding import cheapest_first
from graphgear.plan.schema import PaddedAxis, Plan, gear_shapes, show_shapes

_FIRST_OPSET_WITH_DYNAMIC_SLICE = 10
_FIRST_OPSET_WITH_UNEQUAL_BRANCHES = 11
_MAX_GEARS_SHOWN = 16


class Dispatch:
    def __init__(self, builder: Builder, plan: Plan, opset: int) -> None:
        self._builder = b = builder
        self._plan = plan
        self._branches_may_differ = opset >= _FIRST_OPSET_WITH_UNEQUAL_BRANCHES
        self._axes = plan.padding.axes if plan.padding else []
        if self._axes and opset < _FIRST_OPSET_WITH_DYNAMIC_SLICE:
            raise UsageError(
                f"padding inside one file needs opset {_FIRST_OPSET_WITH_DYNAMIC_SLICE}, and the model has {opset}",
                fix="Write a bundle, or convert the model with onnx.version_converter.",
            )
        self._gears = [gear_shapes(gear) for gear in plan.gears]
        self._order = cheapest_first(self._gears)
        self._places = [(name, axis) for name, shape in self._gears[0].items() for axis in range(len(shape))]
        inputs: dict[str, Value] = {parameter.name: parameter for parameter in b.graph.parameters}
        shapes = [b.Shape(inputs[name]) for name, shape in self._gears[0].items() if shape]
        self._sizes = b.Concat(*shapes, axis=0) if shapes else None
        self._table = np.array(
            [[self._gears[i][name][axis] for name, axis in self._places] for i in self._order], np.int64
        )
        self._rank = self._first_fit()
        for axis in self._axes:
            for name, index in axis.places:
                inputs[name] = self._padded(inputs[name], name, index)
        self.inputs = list(inputs.values())

    def is_chosen(self, gear: int) -> Value:
        """The fallback is the gear after the last."""
        rank = self._order.index(gear) if gear < len(self._order) else gear
        chosen: Value = self._builder.Equal(self._rank, rank)
        return chosen

    def leaving(self, branch: Graph, value: Value, type_: Type | None) -> tuple[Value, Type | None]:
        """A branch's result and its declared type. An old If's branches may not be seen to differ in shape."""
        if self._branches_may_differ or not isinstance(type_, TensorType) or not type_.dims:
            return value, type_
        b = Builder.extending(branch)
        # Zeros copy every size, and inference cannot tell that these are zeros.
        same: Value = b.Reshape(value, b.Mul(np.zeros(len(type_.dims), np.int64), self._rank))
        same.type = loosen(type_, keep_sizes=False)
        return same, same.type

    def cropped(self, value: Value, output: str) -> Value:
        b = self._builder
        for axis in self._axes:
            for crop in axis.crops:
                if crop.output == output:
                    end = b.Div(b.Add(b.Mul(self._size_of(axis), crop.scale), crop.offset), crop.divisor)
                    value = b.Slice(value, [0], end, [crop.axis])
        return value

    def _first_fit(self) -> Value:
        """The position of the cheapest gear that fits. If there is none: the next position, or an error."""
        b, gears = self._builder, len(self._order)
        if self._sizes is None:
            return b.value(0)
        matches = (
            self._padded_matches() if self._axes else b.Cast(b.Equal(self._table, self._sizes), to=TensorProto.FLOAT)
        )
        scores = b.MatMul(matches, np.ones(len(self._places), np.float32))
        rank: Value = b.ArgMax(b.Concat(scores, [len(self._places) - 0.5], axis=0), axis=0, keepdims=0)
        if self._plan.fallback is not None:
            return rank
        # ONNX has no assert. This lookup fails for a miss, and runtimes print the name of a node that fails.
        listed = "; ".join(map(show_shapes, self._gears[:_MAX_GEARS_SHOWN])) + "; ..." * (gears > _MAX_GEARS_SHOWN)
        checked: Value = b.Gather(
            np.arange(gears, dtype=np.int64), rank, name=f"no gear takes these input shapes. The gears are {listed}"
        )
        return checked

    def _padded_matches(self) -> Value:
        b, least = self._builder, self._table.copy()
        leaders: Array = np.arange(len(self._places), dtype=np.int64)
        for axis in self._axes:
            columns = [self._places.index(place) for place in axis.places]
            least[:, columns], leaders[columns] = axis.smallest, columns[0]
        is_outside = b.Or(b.Less(self._sizes, least), b.Greater(self._sizes, self._table))
        inputs_agree = b.Equal(self._sizes, b.Gather(self._sizes, leaders))
        matches: Value = b.Cast(b.And(b.Not(is_outside), inputs_agree), to=TensorProto.FLOAT)
        return matches

    def _padded(self, value: Value, name: str, axis: int) -> Value:
        """By Concat, as Pad takes few element types."""
        b, type_ = self._builder, value.type
        assert isinstance(type_, TensorType)
        assert self._plan.padding is not None
        dtype = numpy_dtype(type_.dtype)
        filler = np.array(self._plan.padding.values.get(name, "" if dtype.hasobject else 0), dtype)
        on_axis = np.eye(len(type_.dims or ()), dtype=np.int64)[axis]
        wanted = b.Gather(self._table[:, self._places.index((name, axis))], self._rank)
        shape = b.Add(b.Mul(b.Shape(value), 1 - 2 * on_axis), b.Mul(wanted, on_axis))
        padded: Value = b.Concat(value, b.Expand(filler, shape), axis=axis)
        padded.type = loosen(type_, keep_sizes=False)
        return padded

    def _size_of(self, axis: PaddedAxis) -> Value:
        size: Value = self._builder.Gather(self._sizes, [self._places.index(axis.places[0])])
        return size
