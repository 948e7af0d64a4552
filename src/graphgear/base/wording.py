"""Numbers and commands as messages and reports show them."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

INNER_COLUMN = "inner "
"""In a traffic file it marks the column of an inner size, whose name could pass for an input's axis."""


def show_bytes(count: int | None) -> str:
    if count is None:
        return "not static"
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gear_flags(gears: Sequence[Mapping[str, int]]) -> list[tuple[str, str]]:
    """The flags that list these gears. Several --dim would give a product, so they serve if one dimension moves."""
    sizes = {name: list(dict.fromkeys(gear[name] for gear in gears)) for name in gears[0]}
    moving = [name for name in sizes if len(sizes[name]) > 1]
    if len(moving) <= 1:
        return [("--dim", f"{name}={','.join(map(str, column))}") for name, column in sizes.items()]
    return [("--gear", ",".join(f"{name}={size}" for name, size in gear.items())) for gear in gears]


def inner_gear_flags(gears: Mapping[str, Sequence[int]]) -> list[tuple[str, str]]:
    return [("--inner-dim", f"{name}={','.join(map(str, sizes))}") for name, sizes in gears.items()]


def compile_command_line(model: Path, flags: Iterable[tuple[str, str]]) -> str:
    """A command that a POSIX shell runs as it is meant, whatever the names in it hold."""
    paths = [f"./{path}" if path.startswith("-") else path for path in (str(model), f"{model.stem}.gears")]
    return shlex.join(["graphgear", "compile", paths[0], "-o", paths[1], *(word for flag in flags for word in flag)])
