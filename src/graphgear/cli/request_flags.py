"""The flags by which `export` and `build` get real requests to record."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from graphgear.cli.common_flags import PATH
from graphgear.errors import UsageError


def recording_options(command: Callable[..., None]) -> Callable[..., None]:
    requests = click.option(
        "--requests", type=PATH, multiple=True, help="A .npz file of real inputs, or a folder of them. Repeat it."
    )
    most = click.option(
        "--max-samples", type=click.IntRange(1), default=100, show_default=True, help="The most to record for a block."
    )
    return requests(most(command))


def read_requests(paths: tuple[Path, ...]) -> Iterator[dict[str, Any]]:
    """One at a time, since they need not fit in memory together."""
    from graphgear.cli.array_files import read_arrays

    for path in paths:
        files = sorted(path.glob("*.npz")) if path.is_dir() else [path]
        if not files:
            raise UsageError(f"{path} holds no .npz file", fix="Save each request with numpy.savez(path, NAME=array).")
        yield from map(read_arrays, files)
