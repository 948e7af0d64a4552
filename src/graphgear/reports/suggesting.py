"""A compile command for a model, with example sizes at which it has been seen to compile."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.base.wording import compile_command_line, gear_flags
from graphgear.compiler.deciders import Decided
from graphgear.compiler.dimensions import DerivedDimension, declared_dimensions
from graphgear.compiler.pipeline import compile as compile_model
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GraphgearError, ShapeError
from graphgear.plan.schema import Dimension, OnMiss
from graphgear.probing.roles import role_of

_LENGTHS = (32, 64, 48, 128, 256, 512, 1024, 16, 8, 4, 2)
_IMAGE_SIDES = (320, 640, 224, 48, 32, 64)
_EXAMPLES = 2


class Suggestion(NamedTuple):
    command: str
    dynamic: dict[str, str] | None
    """What the command leaves dynamic, and why. None if it does not compile."""
    mask_refusal: str | None = None


def suggest_command(path: Path, program: Program, control_flow: Sequence[Decided]) -> Suggestion:
    main = program.main
    switches = {name for piece in control_flow if piece.decided_by == "input" for name in piece.inputs}
    # A pin changes what the model does, so one is offered only where the model itself names a value.
    roles = {parameter.name: role_of(parameter) for parameter in main.parameters if parameter.name in switches}
    pins = {name: role.values[-1] for name, role in roles.items() if role.kind == "choice"}
    rankless = {
        parameter.name: [1]
        for parameter in main.parameters
        if isinstance(parameter.type, TensorType) and parameter.type.dims is None and not parameter.default
    }
    independent, derived = declared_dimensions(main)
    dimensions = [dimension for dimension in independent if any(name not in pins for name, _ in dimension.places)]

    def command(rows: list[dict[str, int]], *more: tuple[str, str]) -> str:
        shape_flags = [("--input-shape", f"{name}:1") for name in rankless]
        pin_flags = [("--pin", f"{name}={value}") for name, value in pins.items()]
        return compile_command_line(path, [*shape_flags, *gear_flags(rows), *pin_flags, *more])

    def masked_if_possible(rows: list[dict[str, int]], dynamic: dict[str, str]) -> Suggestion:
        if all(size <= 1 for row in rows for size in row.values()):
            return Suggestion(command(rows), dynamic)
        refusal = _refusal(program, gears=[rankless], dims=rows, pin=pins, on_miss="mask")
        return Suggestion(command(rows) if refusal else command(rows, ("--on-miss", "mask")), dynamic, refusal)

    attempts = list(_attempts(dimensions, program))
    for rows in attempts:
        found = []
        for row in rows:
            if _empties_an_axis(row, derived):
                continue
            try:
                with warnings.catch_warnings(action="ignore"):
                    dynamic = compile_model(program, [rankless], dims=[row], pin=pins).dynamic
                found.append(row)
            except ShapeError:
                continue
            except GraphgearError:
                return Suggestion(command(rows[:_EXAMPLES]), None)
            if len(found) == _EXAMPLES:
                break
        if found:
            return masked_if_possible(sorted(found, key=lambda row: list(row.values())), dynamic)
    return Suggestion(command(attempts[0][:_EXAMPLES]), None)


def suggest_on_miss(program: Program, rows: list[dict[str, int]]) -> tuple[OnMiss, str | None]:
    """How these gears can serve the sizes between them. If that is not by masks, also why."""
    refusal = _refusal(program, dims=rows, on_miss="mask")
    if refusal is None or _refusal(program, dims=rows, on_miss="dynamic"):
        return "mask", None  # If both fail, masks are not the cause, and the command's own message will name it.
    return "dynamic", refusal


def _refusal(program: Program, **options: Any) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile_model(program, **options)
    except GraphgearError as error:
        return f"{error.cause}, at {error.where['node']}" if error.where.get("node") else error.cause
    return None


def _empties_an_axis(row: dict[str, int], derived: Sequence[DerivedDimension]) -> bool:
    sizes = [dimension.formula.size(row) for dimension in derived]
    return any(size is not None and size < 1 for size in sizes)


def _attempts(dimensions: Sequence[Dimension], program: Program) -> Iterator[list[dict[str, int]]]:
    """Lists of gears to try, likeliest first. In each, some dimensions move together and the others are 1."""
    ranks = {
        parameter.name: len(parameter.type.dims or ())
        for parameter in program.main.parameters
        if isinstance(parameter.type, TensorType)
    }
    extents = [dimension for dimension in dimensions if not _is_batch(dimension)]
    last = [extent for extent in extents if any(axis == ranks[name] - 1 for name, axis in extent.places)]
    # A decoder's cache has rank 4 too, but leaves only its axis 2 open.
    open_axes = {axis for extent in extents for name, axis in extent.places if ranks[name] == 4}
    is_image = 3 in open_axes or {1, 2} <= open_axes
    choices = [(extents, _IMAGE_SIDES), (last, _LENGTHS)] if is_image else [(last, _LENGTHS), (extents, _LENGTHS)]
    ones = {dimension.name: 1 for dimension in dimensions}
    for moving, sizes in choices:
        if moving:
            yield [ones | {dimension.name: size for dimension in moving} for size in sizes]
    yield [dict.fromkeys(ones, size) for size in (1, 4, *_LENGTHS)] if dimensions else [{}]


def _is_batch(dimension: Dimension) -> bool:
    return "batch" in dimension.name.casefold() or any(axis == 0 for _, axis in dimension.places)
