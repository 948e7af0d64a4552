"""Whether a request above the largest gear may be served in parts, as a batch may and a sentence may not."""

from graphgear.compiler.gears.masked import independent_rows
from graphgear.compiler.gears.padded_axes import Axes
from graphgear.compiler.gears.padding_analysis import Analyser
from graphgear.plan.padding import seams_of
from graphgear.plan.schema import Crop, PaddedAxis


def may_split(axis: PaddedAxis, axes: Axes, analyser: Analyser) -> bool:
    in_formulas = {name for each in axes.derived for name in (each.name, *each.formula.operands)}
    keeps_its_size = bool(axis.crops) and all(crop == Crop(crop.output, crop.axis) for crop in axis.crops)
    # The last part may have a single row.
    if axis.name in in_formulas or axis.smallest > 1 or not keeps_its_size:
        return False
    # A branch that no gear's size takes may be taken by a request that is larger than all of them.
    wide = analyser.run(unbounded=[axis.name])
    if wide is None or wide.uncovered_size():
        return False
    return independent_rows(wide.gear, axis.name) == seams_of(axis).output_axes
