"""`graphgear plan`."""

from dataclasses import asdict
from pathlib import Path

import click

import graphgear
from graphgear.base.wording import compile_command_line, counted, gear_flags
from graphgear.cli.terminal import PATH, json_option, print_json, print_table, say


@click.command("plan")
@click.argument("traffic", type=PATH)
@click.option("--gears", type=click.IntRange(1), default=4, show_default=True, help="How many gears to choose.")
@click.option("--model", type=PATH, help="The model, so that the printed command is complete.")
@json_option
def plan_command(traffic: Path, gears: int, model: Path | None, as_json: bool) -> None:
    """Choose the gears that waste least on the requests in TRAFFIC.

    TRAFFIC is a CSV file with a column for each free dimension, and perhaps one called count.

    \b
    Example:
      graphgear plan traffic.csv --gears 4
    """
    choice = graphgear.choose_gears(traffic, gears)
    flags = [*gear_flags(choice.gears), *(_other_dimensions(model, choice.gears[0]) if model else [])]
    command = compile_command_line(model or Path("model.onnx"), [*flags, ("--on-miss", "pad")])
    if as_json:
        print_json(asdict(choice) | {"command": command})
        return
    rows = [(*gear.values(), f"{share:.1%}") for gear, share in zip(choice.gears, choice.shares)]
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
    say("Compile with:")
    say(f"  {command}")


def _other_dimensions(model: Path, planned: dict[str, int]) -> list[tuple[str, str]]:
    """Flags for the sizes that the model needs and the traffic does not give."""
    from graphgear.compiler.dimensions import DimensionIndex, declared_dimensions

    graph = graphgear.load(model).main
    index = DimensionIndex(graph)
    given = {place for name in planned for place in index.places[index.spelling(name)]}
    independent = declared_dimensions(graph).independent
    return gear_flags([{dimension.name: 1 for dimension in independent if given.isdisjoint(dimension.places)}])
