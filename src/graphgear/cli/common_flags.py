"""The flags that several commands share."""

from pathlib import Path
from typing import Any

import click


class _UserPath(click.Path):
    """A shell leaves the tilde of --output=~/x alone."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(value).expanduser()


PATH = _UserPath()
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else.")
python_option = click.option(
    "--python", metavar="PATH", help="For a build for rknn or nncase: the Python that has the toolchain."
)
tolerance_option = click.option(
    "--tolerance",
    type=click.FloatRange(0, min_open=True),
    metavar="SHARE",
    help="How far an output of a build may be off, as a share of its largest element. In float16, 0.02 by default.",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["onnxruntime", "openvino"], case_sensitive=False),
    default="onnxruntime",
    show_default=True,
    help="The runtime that runs the gears.",
)
