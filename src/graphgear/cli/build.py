"""`graphgear build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphgear
from graphgear.base.wording import show_bytes
from graphgear.cli.common_flags import PATH, json_option
from graphgear.cli.request_flags import read_requests, recording_options
from graphgear.cli.terminal import print_json, print_table, progress_bar, say
from graphgear.errors import BuildError

if TYPE_CHECKING:
    from graphgear.toolchains.build import BuiltBlock


@click.command("build")
@click.argument("bundle", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@click.option("--chip", metavar="NAME", help="The chip to build for, such as rk3588.")
@click.option("--python", metavar="PATH", help="The Python that has the toolchain, if this one does not.")
@click.option("--toolchain", metavar="NAME", help="The toolchain, if it is not that of the bundle's target.")
@recording_options
@click.option("--quantise", "--quantize", is_flag=True, help="Quantise to 8 bits, calibrated on the requests.")
@click.option("--separate", is_flag=True, help="For qnn: a binary for each block, as the emulator needs.")
@click.option("--timeout", type=click.FloatRange(0, 1e6, min_open=True), help="Seconds for one step of one block.")
@json_option
def build_command(bundle: Path, output: Path, requests: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Compile each block with its target's toolchain, and run it on the emulator.

    \b
    Example:
      graphgear build model.gears -o model.rk3588 --chip rk3588 --python rknn/bin/python
    """
    show = print_json if as_json else _print_build
    try:
        with progress_bar() as progress:
            result = graphgear.build(bundle, output, requests=read_requests(requests), progress=progress, **options)
    except BuildError as error:
        show(error.build)
        raise
    show(result)
    if not as_json:
        say(f"Wrote {output} ({show_bytes(result.bytes)})")


def _print_build(result: "graphgear.Build") -> None:
    rows = [
        (
            block.block,
            block.verdict,
            "" if block.bytes is None else show_bytes(block.bytes),
            _show_error(block),
            block.inputs or "",
            ", ".join(f"{count} {operator}" for operator, count in block.on_cpu.items()),
        )
        for block in result.blocks
    ]
    title = f"{result.toolchain} {result.version} for {result.chip}"
    print_table(title, ["block", "verdict", "size", "error on the emulator", "inputs", "left on the CPU"], rows)
    for block in result.blocks:
        if block.verdict == "refused":
            say(f"{block.block} fails at {block.node}: {block.refusal}")
            for line in [*block.smallest_graph.splitlines(), ""]:
                say(f"  {line}".rstrip())


def _show_error(block: "BuiltBlock") -> str:
    if block.verdict != "taken":
        return ""
    return "not finite" if block.largest_error is None else f"{block.largest_error:.2g}"
