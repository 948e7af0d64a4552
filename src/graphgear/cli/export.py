"""`graphgear export`."""

from pathlib import Path

import click

import graphgear
from graphgear.base.wording import counted, show_bytes
from graphgear.cli.common_flags import PATH, json_option
from graphgear.cli.request_flags import requests_option
from graphgear.cli.terminal import print_json, print_table, progress_bar, say


@click.command("export")
@click.argument("bundle", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write.")
@requests_option
@click.option(
    "--max-samples", type=click.IntRange(1), default=100, show_default=True, help="The most to record for a block."
)
@json_option
def export_command(bundle: Path, output: Path, requests: tuple[Path, ...], max_samples: int, as_json: bool) -> None:
    """Write self-contained blocks for any converter, with their plan and calibration data.

    \b
    Example:
      graphgear export model.gears -o blocks --requests requests/
    """
    with progress_bar() as progress:
        blocks = graphgear.export(bundle, output, requests=requests, max_samples=max_samples, progress=progress)
    if as_json:
        print_json({"blocks": blocks})
        return
    rows = [(b.file, "host" if b.host else "accelerator", show_bytes(b.bytes), b.samples) for b in blocks]
    print_table("Blocks", ["file", "for", "size", "samples"], rows)
    say(f"Wrote {counted(len(blocks), 'block')} to {output}")
    if requests and (unreached := sum(not block.samples and not block.host for block in blocks)):
        say(f"No request reached {counted(unreached, 'block')}. Give some for every gear and every branch.")
