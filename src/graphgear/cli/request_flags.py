"""The flags by which commands get real requests."""

import click

from graphgear.cli.common_flags import PATH

requests_option = click.option(
    "--requests", type=PATH, multiple=True, help="A .npz file of real inputs, or a folder of them. Repeat it."
)
