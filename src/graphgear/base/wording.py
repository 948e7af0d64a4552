"""Numbers and commands as messages and reports show them."""

import shlex
from collections.abc import Iterable
from pathlib import Path


def show_bytes(count: int | None) -> str:
    if count is None:
        return "not static"
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compile_command_line(model: Path, flags: Iterable[tuple[str, str]]) -> str:
    """A command that a POSIX shell runs as it is meant, whatever the names in it hold."""
    paths = [f"./{path}" if path.startswith("-") else path for path in (str(model), f"{model.stem}.gears")]
    return shlex.join(["graphgear", "compile", paths[0], "-o", paths[1], *(word for flag in flags for word in flag)])
