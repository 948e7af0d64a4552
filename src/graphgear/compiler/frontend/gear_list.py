"""From what the user said about the inputs to the list of gears. Inputs that are pinned leave the model here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphgear.compiler.frontend.dimensions import required_dimensions
from graphgear.compiler.frontend.gear_shapes import GearShapes, resolve_gears
from graphgear.compiler.frontend.options import Options
from graphgear.compiler.frontend.pins import freeze_defaults, pin_inputs
from graphgear.compiler.frontend.shape_override import free_fixed_axes
from graphgear.compiler.frontend.switches import Setting, take_switches
from graphgear.core.program import Program
from graphgear.core.types import Array
from graphgear.errors import UsageError
from graphgear.plan.routes import Place


@dataclass(frozen=True)
class GearList:
    shapes: list[GearShapes]
    settings: list[Setting]
    """For each gear, the values of its switches."""
    pins: dict[str, Array]
    overridden: dict[Place, int]
    """The axes that the file fixes and a gear changes, with the file's sizes."""
    exact: list[str]
    """The dimensions and axes that are not to be masked."""

    @property
    def has_switches(self) -> bool:
        return any(self.settings)


def list_gears(program: Program, options: Options) -> GearList:
    pin, rows, settings = take_switches(program.main, options.pin, options.dims)
    pins = pin_inputs(program, pin, options.gears)
    removed = {*pins, *(freeze_defaults(program) if options.freeze_defaults else ())}
    given = [_without(gear, removed) for gear in options.gears]
    overridden = free_fixed_axes(program.main, given, rows) if options.override_shape else {}
    gears = GearList(
        shapes=resolve_gears(program.main, given, rows, settings, required_dimensions(program)),
        settings=settings * len(given),
        pins=pins,
        overridden=overridden,
        exact=[place for place in options.exact if place.rpartition(":")[0] not in removed],
    )
    if gears.has_switches and options.on_miss == "pad":
        raise UsageError("a pin that differs by gear cannot be combined with padding", fix="Use --on-miss mask.")
    return gears


def _without(by_input: Mapping[str, Any], removed: set[str]) -> dict[str, Any]:
    return {name: value for name, value in by_input.items() if name not in removed}
