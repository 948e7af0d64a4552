"""`--pin` and `--freeze-defaults`: inputs that become constants, and so leave the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.compiler.frontend.gear_shapes import GivenShapes, unknown_input
from graphgear.core.graph import Constant, Parameter, constant
from graphgear.core.program import Program
from graphgear.core.types import Array, TensorType, numpy_dtype, show_dims
from graphgear.errors import GearError
from graphgear.ir.clones import specialise
from graphgear.ir.edits import Edit


def pin_inputs(program: Program, pins: Mapping[str, Any], gears: Sequence[GivenShapes]) -> dict[str, Array]:
    """Replace inputs by values, and return the values as the model's types have them."""
    inputs = {parameter.name: parameter for parameter in program.main.parameters}
    arrays = {}
    for name, value in pins.items():
        if name not in inputs:
            raise unknown_input(name, program.main)
        shapes = {tuple(gear[name]) for gear in gears if name in gear}
        if len(shapes) > 1:
            raise GearError(
                f'the input "{name}" is pinned, yet its shape changes between gears', fix="Do one or the other."
            )
        arrays[name] = _as_input(inputs[name], value, shapes.pop() if shapes else None)
    _bind(program, {inputs[name]: constant(array, name=name) for name, array in arrays.items()})
    return arrays


def freeze_defaults(program: Program) -> list[str]:
    frozen = {each: each.default for each in program.main.parameters if isinstance(each.default, Constant)}
    _bind(program, frozen)
    return [parameter.name for parameter in frozen]


def _bind(program: Program, values: Mapping[Parameter, Constant]) -> None:
    main = program.main
    if not values:
        return
    if main.is_used:  # A recursive call passes arguments of its own, so it needs the graph as it is.
        program.main = specialise(main, values).graph
        return
    with Edit() as edit:
        for parameter, value in values.items():
            edit.replace_uses(parameter, value)
        edit.set_parameters(main, [parameter for parameter in main.parameters if parameter not in values])


def _as_input(parameter: Parameter, value: Any, shape: tuple[int | None, ...] | None) -> Array:
    type_, name = parameter.type, parameter.name
    if not isinstance(type_, TensorType) or not type_.dtype:
        raise GearError(f'the input "{name}" is no tensor of a known type, so it cannot be pinned')
    dtype = numpy_dtype(type_.dtype)
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(str).astype(object) if dtype.hasobject else given.astype(dtype)
        if (given.dtype.kind in "OSU" and not dtype.hasobject) or (
            dtype.kind in "biu" and not np.array_equal(array, given)
        ):
            raise ValueError
        dims = type_.dims if shape is None else tuple(None if size == -1 else size for size in shape)
        if dims is None:
            return array
        if array.size == 1 and array.ndim != len(dims):
            return np.full([size if isinstance(size, int) else 1 for size in dims], array.reshape(()), dtype)
        if array.ndim != len(dims):
            return array.reshape([size if isinstance(size, int) else -1 for size in dims])
        if any(isinstance(size, int) and size != actual for size, actual in zip(dims, array.shape)):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        wanted = f"{dtype}{'' if type_.dims is None else show_dims(type_.dims)}"
        raise GearError(
            f'cannot pin "{name}" to {value!r:.60}: the input is {wanted}', fix="Give a value that fits."
        ) from None
    return array
