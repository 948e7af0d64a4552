"""`graphgear report`."""

from pathlib import Path

import click

from graphgear.cli.common_flags import PATH, json_option
from graphgear.cli.terminal import print_json, say


@click.command("report")
@click.argument("compiled", type=PATH)
@click.option("-o", "--output", type=PATH, default="report.html", show_default=True, help="The page to write.")
@click.option("--traffic", type=PATH, help="Draw the gears on the histogram of this traffic file.")
@json_option
def report_command(compiled: Path, output: Path, traffic: Path | None, as_json: bool) -> None:
    """Write one offline HTML page about a bundle, a build or a compiled file.

    \b
    Example:
      graphgear report model.gears -o report.html --traffic traffic.csv
    """
    from graphgear.report.page import write_report

    write_report(compiled, output, traffic)
    if as_json:
        print_json({"output": str(output)})
    else:
        say(f"Wrote {output}")
