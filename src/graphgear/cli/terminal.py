"""What commands print. A model's names are shown as they are, never read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from graphgear.base.name_groups import grouped

_PIPE_WIDTH = 10_000
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def say(line: str = "") -> None:
    click.echo(line.translate(_CONTROL_CHARACTERS))


def warn(message: str) -> None:
    # A progress bar replaces sys.stderr, to keep its own line clear. With err=True, click would write past that.
    click.echo(f"warning: {message.translate(_CONTROL_CHARACTERS)}", file=sys.stderr)


def complain(error: Exception) -> None:
    lines = [line.translate(_CONTROL_CHARACTERS) for line in str(error).split("\n")]
    click.echo("error: " + "\n".join(lines), err=True)


def print_json(value: Any) -> None:
    import msgspec

    click.echo(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2))


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print nothing if there is no row."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(header), overflow="fold") for header in headers), box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*(Text(str(cell).translate(_CONTROL_CHARACTERS)) for cell in row))
    if table.row_count:
        console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
        drawn = ["".join(part.text for part in line).rstrip() for line in console.render_lines(table, pad=False)]
        for line in (title, *drawn, ""):
            say(line)


def print_named_rows(title: str, headers: Sequence[str], rows: Mapping[str, tuple[object, ...]]) -> None:
    """Equal rows whose names are numbered alike are printed as one."""
    print_table(title, headers, [(label, *row) for label, row in grouped(rows)])


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that takes what is being done, and how many of how many steps are done. Silent in a pipe."""
    if not sys.stderr.isatty():
        yield lambda what, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda what, done, total: bar.update(
            task, description=what, completed=done, total=total, refresh=not done
        )
