"""A compile command for a model, with example sizes at which it has been seen to compile."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphgear.base.wording import compile_command_line
from graphgear.compiler.gears import free_dimensions
from graphgear.compiler.pipeline import compile as compile_model
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GraphgearError, ShapeError
from graphgear.plan.schema import Dimension
from graphgear.probing.roles import role_of
from graphgear.reports.deciders import Decided

_LENGTHS = (32, 64, 48, 128, 256, 512, 1024, 16, 8, 4, 2)
_IMAGE_SIDES = (320, 640, 224, 48, 32, 64)
_EXAMPLES = 2


class Suggestion(NamedTuple):
    command: str
    dynamic: dict[str, str] | None
    """What the command leaves dynamic, and why. None if it does not compile."""


def suggest_command(path: Path, program: Program, control_flow: Sequence[Decided]) -> Suggestion:
    main = program.main
    switches = {name for piece in control_flow if piece.decided_by == "input" for name in piece.inputs}
    # A pin changes what the model does, so one is offered only where the model itself names a value.
    roles = {parameter.name: role_of(parameter) for parameter in main.parameters if parameter.name in switches}
    pins = {name: role.values[-1] for name, role in roles.items() if role.kind == "choice"}
    rankless = {
        p.name: [1] for p in main.parameters if isinstance(p.type, TensorType) and p.type.dims is None and not p.default
    }
    dimensions = [d for d in free_dimensions(main) if any(name not in pins for name, _ in d.places)]

    def command(rows: list[dict[str, int]]) -> str:
        flags = [("--input-shape", ";".join(f"{name}:1" for name in rankless))] if rankless else []
        if sum(len({row[name] for row in rows}) > 1 for name in rows[0]) > 1:
            flags += [("--gear", ",".join(f"{name}={size}" for name, size in row.items())) for row in rows]
        else:
            flags += [
                ("--dim", f"{name}={','.join(dict.fromkeys(str(row[name]) for row in rows))}") for name in rows[0]
            ]
        return compile_command_line(path, [*flags, *(("--pin", f"{name}={value}") for name, value in pins.items())])

    attempts = list(_attempts(dimensions, program))
    for rows in attempts:
        found = []
        for row in rows:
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
            return Suggestion(command(sorted(found, key=lambda row: list(row.values()))), dynamic)
    return Suggestion(command(attempts[0][:_EXAMPLES]), None)


def _attempts(dimensions: Sequence[Dimension], program: Program) -> Iterator[list[dict[str, int]]]:
    """Lists of gears to try, likeliest first. In each, some dimensions move together and the others are 1."""
    ranks = {p.name: len(p.type.dims or ()) for p in program.main.parameters if isinstance(p.type, TensorType)}
    inner = [d for d in dimensions if "batch" not in d.name.casefold() and all(axis for _, axis in d.places)]
    last = [d for d in inner if any(axis == ranks[name] - 1 for name, axis in d.places)]
    is_image = any(ranks[name] == 4 and axis > 1 for d in inner for name, axis in d.places)
    choices = [(inner, _IMAGE_SIDES), (last, _LENGTHS)] if is_image else [(last, _LENGTHS), (inner, _LENGTHS)]
    for moving, sizes in choices:
        if moving:
            yield [{d.name: size if d in moving else 1 for d in dimensions} for size in sizes]
    yield [{d.name: size for d in dimensions} for size in (1, 4, *_LENGTHS)] if dimensions else [{}]
