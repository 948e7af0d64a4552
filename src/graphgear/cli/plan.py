"""`graphgear plan`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

import graphgear
from graphgear.base.wording import compile_command_line, counted, gear_flags, inner_gear_flags
from graphgear.cli.common_flags import PATH, json_option
from graphgear.cli.request_flags import requests_option
from graphgear.cli.terminal import print_json, print_table, say
from graphgear.errors import UsageError

if TYPE_CHECKING:
    from graphgear.core.graph import Graph
    from graphgear.core.program import Program


@click.command("plan")
@click.argument("traffic", type=PATH, required=False)
@click.option("--gears", type=click.IntRange(1), default=4, show_default=True, help="How many gears to choose.")
@click.option("--model", type=PATH, help="The model, which tells its dimensions and completes the printed command.")
@requests_option
@json_option
def plan_command(
    traffic: Path | None, gears: int, model: Path | None, requests: tuple[Path, ...], as_json: bool
) -> None:
    """Choose the gears that waste least on the requests in TRAFFIC.

    TRAFFIC is a CSV file with a column for each free dimension, and perhaps one called count. In its place, --requests
    with --model takes the sizes from real inputs, and keeps the last gear as room above them.

    \b
    Example:
      graphgear plan traffic.csv --gears 4
      graphgear plan --model model.onnx --requests requests/
    """
    program = None if model is None else graphgear.load(model)
    if traffic and not requests:
        choice = graphgear.choose_gears(traffic, gears, dimensions=_dimension_names(program.main) if program else ())
    elif requests and model and not traffic:
        choice = graphgear.gears_for_requests(model, requests, gears)
    else:
        raise UsageError(
            "plan needs either a traffic file, or --requests with --model",
            fix="Write `graphgear plan traffic.csv`, or `graphgear plan --model model.onnx --requests FOLDER`.",
        )
    command, mask_refusal = _command(model, program, choice.gears, choice.inner_gears)
    if as_json:
        print_json(asdict(choice) | {"command": command, "mask_refusal": mask_refusal})
        return
    if choice.gears != [{}]:
        _print_gears(choice, gears - choice.shares.count(0) if requests else gears)
    inner = [
        (
            name,
            ", ".join(map(str, sizes)),
            f"{choice.inner_waste[name]:.1%}" if name in choice.inner_waste else "a guess",
        )
        for name, sizes in choice.inner_gears.items()
    ]
    print_table("Inner sizes", ["name", "gears", "waste"], inner)
    if mask_refusal:
        say(f"Sizes between the gears cannot be served with --on-miss mask: {mask_refusal}")
    say("Compile with:")
    say(f"  {command}")


def _print_gears(choice: "graphgear.GearChoice", gears: int) -> None:
    rows = [
        (*gear.values(), f"{share:.1%}" if share else "room above") for gear, share in zip(choice.gears, choice.shares)
    ]
    print_table(
        f"{counted(len(rows), 'gear')} for {counted(choice.requests, 'request')}", [*choice.gears[0], "requests"], rows
    )
    nearness = "optimal" if choice.optimal else f"no choice wastes less than {choice.least_possible_waste:.1%}"
    comparison = [
        ("these gears", f"{choice.waste:.1%}", nearness),
        (f"the best {gears} powers of two", f"{choice.powers_of_two_waste:.1%}", ""),
        ("one largest gear", f"{choice.one_gear_waste:.1%}", ""),
    ]
    print_table("The share of all work that is padding", ["choice", "waste", ""], comparison)


def _command(
    model: Path | None, program: "Program | None", gears: list[dict[str, int]], inner: dict[str, list[int]]
) -> tuple[str, str | None]:
    """The command, and the reason if it cannot use masks."""
    if model is None or program is None:
        return compile_command_line(
            Path("model.onnx"), [*gear_flags(gears), ("--on-miss", "mask"), *inner_gear_flags(inner)]
        ), None
    from graphgear.inspection.suggestion import suggest_on_miss

    others = _other_dimensions(program.main, gears[0])
    on_miss, mask_refusal = suggest_on_miss(program, [gear | others for gear in gears], inner)
    flags = [
        *gear_flags(gears),
        *gear_flags([others]),
        ("--on-miss", on_miss),
        *inner_gear_flags(inner if on_miss == "mask" else {}),
    ]
    return compile_command_line(model, flags), mask_refusal


def _dimension_names(graph: "Graph") -> list[str]:
    from graphgear.compiler.frontend.dimensions import DimensionIndex

    return list(DimensionIndex(graph).places)


def _other_dimensions(graph: "Graph", planned: dict[str, int]) -> dict[str, int]:
    """The sizes that the model needs and the traffic does not give."""
    from graphgear.compiler.frontend.dimensions import DimensionIndex, declared_dimensions

    index = DimensionIndex(graph)
    given = {place for name in planned for place in index.places[index.spelling(name)]}
    return {each.name: 1 for each in declared_dimensions(graph).independent if given.isdisjoint(each.places)}
