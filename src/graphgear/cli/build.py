"""`graphgear build`."""

from pathlib import Path
from typing import Any

import click

import graphgear
from graphgear.base.limits import DEFAULT_MAX_REPAIRS
from graphgear.base.wording import show_bytes
from graphgear.cli.common_flags import PATH, json_option, tolerance_option
from graphgear.cli.request_flags import requests_option
from graphgear.cli.terminal import print_json, print_table, progress_bar, say, warn
from graphgear.errors import BuildError


@click.command("build")
@click.argument("bundle", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@click.option("--chip", metavar="NAME", help="The chip to build for, such as rk3588.")
@click.option("--python", metavar="PATH", help="The Python that has the toolchain, if this one does not.")
@click.option("--toolchain", metavar="NAME", help="The toolchain, if it is not that of the bundle's target.")
@requests_option
@click.option("--separate", is_flag=True, help="A binary for each block, as Qualcomm's emulator needs.")
@tolerance_option
@click.option(
    "--max-repairs", type=click.IntRange(0), default=DEFAULT_MAX_REPAIRS, show_default=True, help="0 only checks."
)
@click.option("--timeout", type=click.FloatRange(0, 1e6, min_open=True), help="Seconds for one step of one block.")
@json_option
def build_command(bundle: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Compile each block with its target's toolchain, check the whole on the emulator, and repair it.

    \b
    Example:
      graphgear build model.gears -o model.rk3588 --chip rk3588 --python rknn/bin/python
    """
    show = print_json if as_json else _print_build
    try:
        with progress_bar() as progress:
            result = graphgear.build(bundle, output, progress=progress, **options)
    except BuildError as error:
        if error.build is not None:
            show(error.build)
        raise
    show(result)
    if not as_json:
        say(_what_was_checked(result, output))
        say(f"Wrote {output} ({show_bytes(result.bytes)})")
    if not result.uses_npu:
        warn(
            f"this build does not use the NPU: all of it runs on the {result.chip}'s CPU cores. "
            f"{result.toolchain} uses the NPU only for a model that is quantised, as by `compile --quantise`."
        )


def _print_build(result: "graphgear.Build") -> None:
    from graphgear.inspection.builds import show_repair
    from graphgear.inspection.cpu_work import show_counts

    rows = [
        (
            block.block,
            block.verdict,
            "" if block.bytes is None else show_bytes(block.bytes),
            "" if block.largest_error is None else f"{block.largest_error:.2g}",
            block.inputs or "",
            "all" if "all" in block.on_cpu else show_counts(block.on_cpu),
        )
        for block in result.blocks
    ]
    title = f"{result.toolchain} {result.version} for {result.chip}"
    print_table(title, ["block", "verdict", "size", "error on the emulator", "inputs", "left on the CPU"], rows)
    for repair in result.repairs:
        say(show_repair(repair))
    for block in result.blocks:
        if block.refusal:
            say(f"{block.block} fails at {block.node}: {block.refusal}")
            for line in [*block.smallest_graph.splitlines(), ""]:
                say(f"  {line}".rstrip())


def _what_was_checked(result: "graphgear.Build", output: Path) -> str:
    from graphgear.inspection.builds import show_check
    from graphgear.inspection.quantised import is_quantised
    from graphgear.plan.reader import read_plan

    ties = f". At a near tie, {result.near_ties:,} went another way than on onnxruntime" if result.near_ties else ""
    in_integers = is_quantised(read_plan(output))
    return show_check(result.tolerance, result.given_requests, result.made_up_requests, in_integers) + ties
