"""The real requests that a user gives to a command."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from graphgear.errors import UsageError
from graphgear.files.array_files import read_arrays

Feeds = Mapping[str, Any]
Requests = str | os.PathLike[str] | Iterable[Feeds | str | os.PathLike[str]]
"""Feeds by name, .npz files, or folders of such files."""


def request_readers(requests: Requests | None) -> Iterator[Callable[[], Feeds]]:
    """A function that gives each. Files are read only then, since they need not fit in memory together."""
    if isinstance(requests, Mapping):
        raise UsageError("requests is one request", fix="Pass a list of them.")
    for each in [] if requests is None else [requests] if isinstance(requests, str | os.PathLike) else requests:
        if isinstance(each, Mapping):
            yield deepcopy(dict(each)).copy  # An iterator may fill the same arrays again.
        elif isinstance(each, str | os.PathLike):
            yield from (partial(read_arrays, file) for file in _files_at(Path(each).expanduser()))
        else:
            raise UsageError(
                f"a request is a {type(each).__name__}",
                fix="Give a dict of arrays by name, or the path of a .npz file.",
            )


def _files_at(path: Path) -> list[Path]:
    if not os.path.lexists(path):
        raise UsageError(f"cannot read {path}: no such file or folder", fix="Give a .npz file, or a folder of them.")
    files = sorted(filter(_is_request, path.glob("*"))) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} holds no .npz file", fix="Save each request with numpy.savez(path, NAME=array).")
    return files


def _is_request(file: Path) -> bool:
    """On other file systems and in archives, macOS puts a hidden ._NAME beside each file."""
    return file.suffix.lower() == ".npz" and not file.name.startswith(".")
