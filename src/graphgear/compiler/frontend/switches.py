"""Switches: inputs that are pinned to a value of each gear's own, so that a request's value chooses the gear."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphgear.compiler.frontend.dimensions import place_name
from graphgear.core.graph import Graph, Parameter, constant
from graphgear.core.program import Program
from graphgear.core.types import TensorType, numpy_dtype
from graphgear.errors import GearError
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.passes.specialiser import Specialiser
from graphgear.plan.schema import Dimension

Setting: TypeAlias = dict[str, int]
"""A value for each switch."""


def switch_inputs(main: Graph) -> list[str]:
    """The inputs that can be one: a single boolean or integer."""
    return [parameter.name for parameter in main.parameters if _is_switch(parameter)]


def take_switches(
    main: Graph, pins: Mapping[str, Any], rows: Sequence[Mapping[str, int]]
) -> tuple[dict[str, Any], list[dict[str, int]], list[Setting]]:
    """The other pins, and each gear's sizes and setting. A switch is named in a row, or is pinned to several values."""
    names, single, full = switch_inputs(main), dict(pins), [dict(row) for row in rows]
    for name, values in pins.items():
        if name in names and np.ndim(values) == 1 and len(values) > 1:
            if any(name in row for row in rows):
                raise GearError(f'"{name}" is pinned, and also given for each gear', fix="Give it once.")
            del single[name]
            full = [row | {name: value} for row in full for value in values]
    settings = [{name: _value(main, name, row.pop(name)) for name in names if name in row} for row in full]
    if differing := {name for setting in settings for name in setting if not all(name in each for each in settings)}:
        raise GearError(f'"{min(differing)}" is given for some gears only', fix="Give it a value in each.")
    if twice := [name for name in single if settings and name in settings[0]]:
        raise GearError(f'"{twice[0]}" is pinned, and also given for each gear', fix="Give it once.")
    return single, full, settings


def with_setting(program: Program, setting: Setting) -> Program:
    """A copy that still takes the switches, but does not read them."""
    if not setting:
        return program
    copy = clone(program)
    with Edit() as edit:
        for parameter in copy.main.parameters:
            if parameter.name in setting and isinstance(type_ := parameter.type, TensorType):
                value = np.full(type_.shape or (), setting[parameter.name], numpy_dtype(type_.dtype))
                edit.replace_uses(parameter, constant(value, name=parameter.name))
    return copy


def inputs_read(program: Program, settings: Sequence[Setting], specialiser: Specialiser) -> list[set[str]]:
    """For each different setting, the inputs on whose values or shapes the results then depend."""
    different = {tuple(setting.values()): setting for setting in settings if setting}
    pinned = [specialiser.run(with_setting(program, setting), {}) for setting in different.values()]
    return [{parameter.name for parameter in each.main.parameters if parameter.is_used} for each in pinned]


def untied(dimension: Dimension, read_together: Sequence[set[str]]) -> list[Dimension]:
    """Axes with one name need not be equal if no gear reads both, as with the dummy past of a decoder's first step."""
    groups: list[set[str]] = [{name} for name, _ in dimension.places]
    for names in read_together:
        touched = [group for group in groups if group & names]
        groups = [group for group in groups if not group & names] + ([set().union(*touched)] if touched else [])
    parts = {tuple(place for place in dimension.places if place[0] in group) for group in groups}
    first, *others = sorted(parts, key=lambda places: dimension.places.index(places[0]))
    return [Dimension(dimension.name, list(first)), *(Dimension(place_name(each[0]), list(each)) for each in others)]


def _is_switch(parameter: Parameter) -> bool:
    type_ = parameter.type
    if not isinstance(type_, TensorType) or type_.shape is None or not type_.dtype or parameter.default is not None:
        return False
    return numpy_dtype(type_.dtype).kind in "biu" and all(size == 1 for size in type_.shape)


def _value(main: Graph, name: str, value: Any) -> int:
    (type_,) = [parameter.type for parameter in main.parameters if parameter.name == name]
    assert isinstance(type_, TensorType)
    dtype = numpy_dtype(type_.dtype)
    try:
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        if np.array(number, dtype).astype(np.int64) == number:
            return number
    except (TypeError, OverflowError):
        pass
    raise GearError(f'the input "{name}" is {dtype}, and cannot be {value!r}', fix="Give a value that fits.")
