"""`--on-miss pad`: what stands in the way of padding without masks, and its part of the plan."""

import math
from collections.abc import Sequence

import numpy as np

from graphgear.compiler.frontend.dimensions import place_name
from graphgear.compiler.frontend.gear_shapes import unknown_input
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.frontend.source import Source
from graphgear.compiler.gears.crops import find_crops, require_formulas
from graphgear.compiler.gears.padded_axes import PaddedAxes
from graphgear.compiler.gears.padding_analysis import PaddingAnalyser
from graphgear.compiler.gears.rows import independent_rows
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType, numpy_dtype
from graphgear.errors import UsageError
from graphgear.plan.padding import seams_of
from graphgear.plan.routes import sizes_by_place
from graphgear.plan.schema import Crop, Dimension, PaddedAxis, Padding


class PlainPadding:
    def __init__(self, source: Source, shared: SharedProgram, options: Options) -> None:
        main = source.program.main
        self._values = {name: _pad_value(main, name, value) for name, value in options.pad_values.items()}
        self._axes = axes = PaddedAxes(main, source.gears.shapes)
        self._analyser = PaddingAnalyser(shared, axes, self._values, options)
        self._analysis = self._analyser.run() if axes.all else None
        self._crops = find_crops(axes, self._analysis)
        padded = filter(self._is_ever_padded, axes.all)
        self.obstacles = {axis.name: obstacle for axis in padded if (obstacle := self._obstacle(axis))}
        """By axis, why padding it is not proved to give the original's answer."""

    @property
    def exact_axes(self) -> list[str]:
        """Those that are not padded, each as INPUT:AXIS."""
        padded = {place for axis in self._axes.all for place in axis.places}
        return [place_name(place) for place in sizes_by_place(self._axes.gears[0]) if place not in padded]

    @property
    def warnings(self) -> list[str]:
        """What is at risk if the obstacles are overruled."""
        unproved = [f'"{name}" is padded without a proof: {why}' for name, why in self.obstacles.items()]
        outputs = self._analysis.outputs if self._analysis and unproved else {}
        unknown = [name for name, sizes in outputs.items() if sizes is None or None in sizes]
        return unproved + [f'the output "{name}" is not cut back where its size has no formula' for name in unknown]

    def describe(self, gears: Sequence[Program]) -> Padding:
        """Raise `PaddingError` if not even a guess says where to cut an output."""
        if self.obstacles:
            require_formulas(self._analysis, [gear.main for gear in gears])
        axes = [self._padded_axis(axis) for axis in self._axes.all]
        for axis in axes:
            axis.splits = self._may_split(axis)
        return Padding(axes, self._values)

    def _may_split(self, axis: PaddedAxis) -> bool:
        """Whether a request above the largest gear may be served in parts, as a batch may and a sentence may not."""
        in_formulas = {name for each in self._axes.derived for name in (each.name, *each.formula.operands)}
        keeps_its_size = bool(axis.crops) and all(crop == Crop(crop.output, crop.axis) for crop in axis.crops)
        # The last part may have a single row.
        if axis.name in in_formulas or axis.smallest > 1 or not keeps_its_size:
            return False
        # A branch that no gear's size takes may be taken by a request that is larger than all of them.
        wide = self._analyser.run(unbounded=[axis.name])
        if wide is None or wide.uncovered_size():
            return False
        return independent_rows(wide.gear.symbolic, wide.gear.masked.domain, axis.name) == seams_of(axis).output_axes

    def _is_ever_padded(self, axis: Dimension) -> bool:
        return self._axes.has_gaps(axis, self._crops[axis.name].smallest)

    def _obstacle(self, axis: Dimension) -> str:
        if self._analysis is None:
            return f"the model cannot be analysed: {self._analyser.failure}"
        reasons = [self._analysis.obstacle(axis.name), *self._crops[axis.name].obstacles[:1]]
        return ", and ".join(filter(None, reasons))

    def _padded_axis(self, axis: Dimension) -> PaddedAxis:
        crops, is_proved = self._crops[axis.name], axis.name not in self.obstacles
        if not is_proved:
            finding = f"padded without a proof: {self.obstacles[axis.name]}"
        elif not self._is_ever_padded(axis):
            finding = "no size lies between the gears"
        elif crops.smallest > 1:
            finding = f"proved from size {crops.smallest} up: no node sees the padding"
        else:
            finding = "proved: no node sees the padding"
        return PaddedAxis(
            axis.name,
            axis.places,
            crops.rules,
            crops.smallest,
            verdict="passed" if is_proved else "failed",
            sizes_tested=[],
            largest_error=None,
            finding=finding,
            splits=False,
            proved=is_proved,
        )


def _pad_value(main: Graph, name: str, value: int | float | str) -> int | float | str:
    """The value as the plan stores it. JSON has no infinities, and numpy reads them back from strings."""
    type_ = next((parameter.type for parameter in main.parameters if parameter.name == name), None)
    if not isinstance(type_, TensorType):
        raise unknown_input(name, main)
    dtype = numpy_dtype(type_.dtype)
    if dtype.hasobject:
        return str(value)
    try:
        number = np.array(value, dtype).item()
        if np.ndim(value) or (dtype.kind in "biu" and number != value):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise UsageError(
            f'"{name}" is {dtype}, and cannot be padded with {value!r}', fix="Give one such value."
        ) from None
    return int(number) if dtype.kind in "biu" else float(number) if math.isfinite(number) else str(number)
