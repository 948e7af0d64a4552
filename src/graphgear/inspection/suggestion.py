"""A compile command for a model, with sizes at which it has been seen to compile."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.base.wording import compile_command_line, gear_flags, inner_gear_flags
from graphgear.compiler.analysis.branch_conditions import BranchCondition
from graphgear.compiler.compiled import Compiled
from graphgear.compiler.frontend.dimensions import DerivedDimension, declared_dimensions
from graphgear.compiler.pipeline import compile as compile_model
from graphgear.core.graph import Graph
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import GraphgearError, ShapeError, UsageError
from graphgear.inspection.inner_sizes import InnerChooser, InnerSizeFacts
from graphgear.inspection.input_kinds import input_kinds
from graphgear.inspection.real_requests import looks_like_batch
from graphgear.plan.schema import Dimension, OnMiss
from graphgear.probing.roles import role_of

_LENGTHS = (32, 64, 48, 128, 256, 512, 1024, 16, 8, 4, 2)
_IMAGE_SIDES = (320, 640, 224, 48, 32, 64)
_EXAMPLES = 2
_NO_KIND = "nothing tells what the inputs are"


class Suggestion(NamedTuple):
    command: str
    dynamic: dict[str, str] | None
    """What the command leaves dynamic, and why. None if it does not compile."""
    mask_refusal: str | None = None
    inner_sizes: Sequence[InnerSizeFacts] = ()
    guess: str | None = None
    """What the sizes rest on, unless the user gave them."""
    tileable: Sequence[str] = ()


class _Attempt(NamedTuple):
    rows: list[dict[str, int]]
    wanted: int = _EXAMPLES
    """How many of the rows that compile become gears."""
    guess: str | None = _NO_KIND
    inner_gears: Sequence[int] = ()


def suggest_command(
    path: Path,
    program: Program,
    control_flow: Sequence[BranchCondition],
    sample: Mapping[str, Any] | None = None,
) -> Suggestion:
    main = program.main
    pins = _pins(main, control_flow)
    rankless = {name: [1] for name in rankless_inputs(main)}
    independent, derived = declared_dimensions(main)
    dimensions = [dimension for dimension in independent if any(name not in pins for name, _ in dimension.places)]

    def command(rows: list[dict[str, int]], *more: tuple[str, str]) -> str:
        shape_flags = [("--input-shape", f"{name}:1") for name in rankless]
        pin_flags = [("--pin", f"{name}={value}") for name, value in pins.items()]
        return compile_command_line(path, [*shape_flags, *gear_flags(rows), *pin_flags, *more])

    def masked_if_possible(rows: list[dict[str, int]], dynamic: dict[str, str], chooser: InnerChooser) -> Suggestion:
        has_bounds = any(size > 1 for row in rows for size in row.values())
        if not has_bounds and not dynamic:
            return Suggestion(command(rows), dynamic)
        options = {"gears": [rankless], "dims": rows, "pin": pins, "on_miss": "mask"}
        masked = try_compile(program, **options)
        if isinstance(masked, str):
            return Suggestion(command(rows), dynamic, masked)
        if not has_bounds and not masked.inner_sizes:
            return Suggestion(command(rows), dynamic)
        inner = with_inner_gears(program, masked, chooser, options)
        flags = inner_gear_flags({each.name: each.suggested_gears for each in inner if each.suggested_gears})
        tileable = tileable_axes(program, rows, inner, options)
        return Suggestion(command(rows, ("--on-miss", "mask"), *flags), dynamic, None, inner, tileable=tileable)

    def exactly(rows: list[dict[str, int]]) -> dict[str, str]:
        with warnings.catch_warnings(action="ignore"):
            return compile_model(program, [rankless], dims=rows, pin=pins).dynamic

    attempts = [_Attempt([sample_sizes(sample, dimensions)], guess=None)] if sample else _attempts(dimensions, main)
    for attempt in attempts:
        rows = [row for row in attempt.rows if not _empties_an_axis(row, derived)]
        try:
            found, dynamic = _rows_that_compile(rows, attempt.wanted, exactly)
        except GraphgearError:
            return Suggestion(command(rows[:_EXAMPLES]), None)
        if found:
            chooser = InnerChooser(program, [sample] if sample else [], attempt.inner_gears)
            suggestion = masked_if_possible(sorted(found, key=lambda row: list(row.values())), dynamic, chooser)
            has_sizes = dimensions or any(each.suggested_gears for each in suggestion.inner_sizes)
            return suggestion._replace(guess=attempt.guess if has_sizes else None)
    return Suggestion(command(attempts[0].rows[:_EXAMPLES]), None)


def rankless_inputs(main: Graph) -> list[str]:
    return [
        parameter.name
        for parameter in main.parameters
        if isinstance(parameter.type, TensorType) and parameter.type.dims is None and not parameter.default
    ]


def _pins(main: Graph, control_flow: Sequence[BranchCondition]) -> dict[str, int]:
    """A pin changes what the model does, so one is offered only where the model itself names a value."""
    switches = {name for piece in control_flow if piece.decided_by == "input" for name in piece.inputs}
    roles = {parameter.name: role_of(parameter) for parameter in main.parameters if parameter.name in switches}
    return {name: role.values[-1] for name, role in roles.items() if role.kind == "choice"}


def _rows_that_compile(
    rows: list[dict[str, int]], wanted: int, compile_rows: Callable[[list[dict[str, int]]], dict[str, str]]
) -> tuple[list[dict[str, int]], dict[str, str]]:
    """The first that do, and what they leave dynamic."""
    if len(rows) == wanted:
        with suppress(ShapeError):  # All at once is quicker.
            return rows, compile_rows(rows)
    found, dynamic = [], {}
    for row in rows:
        with suppress(ShapeError):
            dynamic = compile_rows([row])
            found.append(row)
        if len(found) == wanted:
            break
    return found, dynamic


def suggest_on_miss(
    program: Program, rows: list[dict[str, int]], inner: Mapping[str, Sequence[int]]
) -> tuple[OnMiss, str | None]:
    """How these gears can serve the sizes between them. If that is not by masks, also why."""
    refusal = try_compile(program, dims=rows, on_miss="mask", inner_dims=inner or None)
    if not isinstance(refusal, str) or isinstance(try_compile(program, dims=rows, on_miss="dynamic"), str):
        return "mask", None  # If both fail, masks are not the cause, and the command's own message will name it.
    return "dynamic", refusal


def with_inner_gears(
    program: Program, compiled: Compiled, chooser: InnerChooser, options: Mapping[str, Any]
) -> list[InnerSizeFacts]:
    """While heavy work is dynamic, the next size without a bound gets gears. That may give later ones a bound."""
    gears: dict[str, list[int]] = {}
    tried: set[str] = set()
    while compiled.dynamic:
        name = next((each.name for each in compiled.inner_sizes if each.bound is None and each.name not in tried), None)
        if name is None:
            break
        tried.add(name)
        more = gears | {name: chooser.gears(name)}
        if not isinstance(geared := try_compile(program, inner_dims=more, **options), str):
            compiled, gears = geared, more
    return [
        InnerSizeFacts(
            each.name,
            each.node,
            None if each.gears else each.bound,
            max(chooser.sizes(each.name), default=None),
            each.gears,
        )
        for each in compiled.inner_sizes
    ]


def tileable_axes(
    program: Program, rows: Sequence[Mapping[str, int]], inner: Sequence[InnerSizeFacts], options: Mapping[str, Any]
) -> list[str]:
    """Those that the last gear tiles. A batch does not count, as it is split without tiles."""
    gears = {each.name: each.suggested_gears[-1:] for each in inner if each.suggested_gears}
    last = {**options, "dims": list(rows[-1:]), "inner_dims": gears or None, "on_miss": "mask"}
    if isinstance(tiled := try_compile(program, tile=True, **last), str):
        return []
    batches = {each.name for each in declared_dimensions(program.main).independent if looks_like_batch(each)}
    return [each.name for each in tiled.tiles if not each.obstacle and each.name not in batches]


def sample_sizes(sample: Mapping[str, Any], dimensions: Sequence[Dimension]) -> dict[str, int]:
    sizes = {}
    for dimension in dimensions:
        name, axis = dimension.places[0]
        if name not in sample or axis >= sample[name].ndim:
            raise UsageError(
                f'the sample has no input "{name}" with an axis {axis}', fix="Give an array for each input."
            )
        sizes[dimension.name] = sample[name].shape[axis]
    return sizes


def try_compile(program: Program, **options: Any) -> Compiled | str:
    """The result of a compile, or why there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile_model(program, **options)
    except GraphgearError as error:
        return f"{error.cause}, at {error.where['node']}" if error.where.get("node") else error.cause


def _empties_an_axis(row: dict[str, int], derived: Sequence[DerivedDimension]) -> bool:
    sizes = [dimension.formula.size(row) for dimension in derived]
    return any(size is not None and size < 1 for size in sizes)


def _attempts(dimensions: Sequence[Dimension], main: Graph) -> list[_Attempt]:
    """Likeliest first."""
    ones = {dimension.name: 1 for dimension in dimensions}
    extents = {dimension.name for dimension in dimensions if not looks_like_batch(dimension)}
    by_kind = [
        _Attempt([ones | gear for gear in kind.gears], len(kind.gears), kind.description, kind.inner_gears)
        for kind in input_kinds(main, dimensions)
        if extents <= kind.gears[0].keys()
    ]
    return by_kind + [_Attempt(rows) for rows in _examples(dimensions, main)]


def _examples(dimensions: Sequence[Dimension], main: Graph) -> Iterator[list[dict[str, int]]]:
    """Lists of gears for inputs of any kind. In each, some dimensions move together and the others are 1."""
    ranks = {
        parameter.name: len(parameter.type.dims or ())
        for parameter in main.parameters
        if isinstance(parameter.type, TensorType)
    }
    extents = [dimension for dimension in dimensions if not looks_like_batch(dimension)]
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
