"""The flags by which commands get real requests."""

from collections.abc import Callable

import click

from graphgear.cli.common_flags import PATH

requests_option = click.option(
    "--requests", type=PATH, multiple=True, help="A .npz file of real inputs, or a folder of them. Repeat it."
)


def recording_options(command: Callable[..., None]) -> Callable[..., None]:
    most = click.option(
        "--max-samples", type=click.IntRange(1), default=100, show_default=True, help="The most to record for a block."
    )
    return requests_option(most(command))
