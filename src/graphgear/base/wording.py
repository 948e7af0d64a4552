"""Numbers and commands as messages and reports show them."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def show_bytes(count: int | None) -> str:
    if count is None:
        return "not static"
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gear_flags(gears: Sequence[Mapping[str, int]]) -> list[tuple[str, str]]:
    """The flags that list these gears. Several --dim give their product, and --gear gives any other list."""
    sizes = {name: list(dict.fromkeys(gear[name] for gear in gears)) for name in gears[0]}
    is_product = math.prod(map(len, sizes.values())) == len(gears)
    moving = [] if is_product else [name for name in sizes if len(sizes[name]) > 1]
    dims = [("--dim", f"{name}={','.join(map(str, column))}") for name, column in sizes.items() if name not in moving]
    return dims + [("--gear", ",".join(f"{name}={gear[name]}" for name in moving)) for gear in gears if moving]


def inner_gear_flags(gears: Mapping[str, Sequence[int]]) -> list[tuple[str, str]]:
    return [("--inner-dim", f"{name}={','.join(map(str, sizes))}") for name, sizes in gears.items()]


def compile_command_line(model: Path, flags: Iterable[tuple[str, str]]) -> str:
    """A command that a POSIX shell runs as it is meant, whatever the names in it hold."""
    paths = [f"./{path}" if path.startswith("-") else path for path in (str(model), f"{model.stem}.gears")]
    return shlex.join(["graphgear", "compile", paths[0], "-o", paths[1], *(word for flag in flags for word in flag)])
