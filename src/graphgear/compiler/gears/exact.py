"""Gears that serve only their own shapes, and the loop over the gears that every policy uses."""

from collections.abc import Callable

from graphgear.base.limits import MAX_TOTAL_NODES
from graphgear.compiler.frontend.dimensions import input_types
from graphgear.compiler.frontend.gear_list import GearList
from graphgear.compiler.frontend.gear_shapes import name_gear
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.shared_program import SharedProgram
from graphgear.compiler.frontend.switches import with_setting
from graphgear.core.program import Program
from graphgear.errors import LimitError, MaskError, ShapeError


def exact_gears(shared: SharedProgram, gears: GearList, options: Options) -> list[Program]:
    def exact_gear(index: int) -> Program:
        inputs = input_types(shared.program, gears.shapes[index])
        if shared.settled is None or gears.has_switches:
            return shared.specialiser.run(with_setting(shared.program, gears.settings[index]), inputs)
        return shared.specialiser.bind(shared.program, shared.settled, inputs)

    return for_each_gear(exact_gear, gears, options)


def for_each_gear(make: Callable[[int], Program], gears: GearList, options: Options) -> list[Program]:
    """Show progress, name the gear in an error, and stop after the first if all would be too large."""
    programs, count = [], len(gears.shapes)
    for index in range(count):
        options.progress("specialising gears", index, count)
        try:
            programs.append(make(index))
        except (ShapeError, MaskError) as error:
            error.where["gear"] = name_gear(gears.shapes, index)
            raise
        if index == 0 and programs[0].node_count * count > MAX_TOTAL_NODES:
            raise LimitError(
                f"{count} gears of {programs[0].node_count:,} nodes pass the limit of {MAX_TOTAL_NODES:,} in all",
                fix="List fewer gears, or lower --unroll-limit.",
            )
    return programs
