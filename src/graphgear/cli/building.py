"""`graphgear export` and `graphgear build`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphgear
from graphgear.base.wording import counted, show_bytes
from graphgear.cli.terminal import PATH, json_option, print_json, print_table, progress_bar, say
from graphgear.errors import BuildError, UsageError

if TYPE_CHECKING:
    from graphgear.toolchains.build import BuiltBlock


def _recording_options(command: Callable[..., None]) -> Callable[..., None]:
    requests = click.option(
        "--requests", type=PATH, multiple=True, help="A .npz file of real inputs, or a folder of them. Repeat it."
    )
    most = click.option(
        "--max-samples", type=click.IntRange(1), default=100, show_default=True, help="The most to record for a block."
    )
    return requests(most(command))


@click.command("export")
@click.argument("bundle", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@_recording_options
@json_option
def export_command(bundle: Path, output: Path, requests: tuple[Path, ...], max_samples: int, as_json: bool) -> None:
    """Write self-contained blocks for any converter, with their plan and calibration data.

    \b
    Example:
      graphgear export model.gears -o blocks --requests requests/
    """
    with progress_bar() as progress:
        blocks = graphgear.export(
            bundle, output, requests=_read_requests(requests), max_samples=max_samples, progress=progress
        )
    if as_json:
        print_json({"blocks": blocks})
        return
    rows = [(b.file, "host" if b.host else "accelerator", show_bytes(b.bytes), b.samples) for b in blocks]
    print_table("Blocks", ["file", "for", "size", "samples"], rows)
    say(f"Wrote {counted(len(blocks), 'block')} to {output}")
    if requests and (unreached := sum(not block.samples and not block.host for block in blocks)):
        say(f"No request reached {counted(unreached, 'block')}. Give some for every gear and every branch.")


@click.command("build")
@click.argument("bundle", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@click.option("--chip", metavar="NAME", help="The chip to build for, such as rk3588.")
@click.option("--python", metavar="PATH", help="The Python that has the toolchain, if this one does not.")
@click.option("--toolchain", metavar="NAME", help="The toolchain, if it is not that of the bundle's target.")
@_recording_options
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
            result = graphgear.build(bundle, output, requests=_read_requests(requests), progress=progress, **options)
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


def _read_requests(paths: tuple[Path, ...]) -> Iterator[dict[str, Any]]:
    """One at a time, since they need not fit in memory together."""
    from graphgear.cli.array_files import read_arrays

    for path in paths:
        files = sorted(path.glob("*.npz")) if path.is_dir() else [path]
        if not files:
            raise UsageError(f"{path} holds no .npz file", fix="Save each request with numpy.savez(path, NAME=array).")
        yield from map(read_arrays, files)
