"""The folders that `export` and `build` write. Each lists its files, so that a later one replaces nothing else."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from graphgear.errors import OutputError
from graphgear.files.outputs import LIST_FILE, MADE_BY_FILE_BROWSERS, listed_files
from graphgear.files.staging import require_apart, staged

_FIX = "Choose another output path, or remove it yourself."


@contextmanager
def staged_folder(target: Path, bundle: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `target` if nothing is raised."""
    require_apart(target, [bundle])
    if bundle.resolve() in target.resolve().parents:
        raise OutputError(f"{target} is inside the bundle {bundle}", fix="Choose another output path.")
    _require_replaceable(target)
    with _ending_in_order(), staged(target) as draft:
        draft.mkdir()
        yield draft
        (draft / LIST_FILE).write_bytes(msgspec.json.encode(sorted(_files(draft))) + b"\n")
        _require_replaceable(target)  # A build can take long enough for someone to put a file there.


class _Terminated(BaseException):
    """SIGTERM, on its way out through every `finally`."""


@contextmanager
def _ending_in_order() -> Iterator[None]:
    """SIGTERM would end the process at once, and leave the draft. It now does so only when that is removed."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        was_sent = signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_IGN
        if was_sent:
            signal.raise_signal(signal.SIGTERM)


def _require_replaceable(target: Path) -> None:
    if target.exists() and not target.is_dir():
        raise OutputError(f"{target} is a file, and the output is a folder", fix=_FIX)
    if others := _files(target) - listed_files(target):
        raise OutputError(f"{target} holds {min(others)}, which is of no export or build and would be lost", fix=_FIX)


def _files(folder: Path) -> set[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix() for path in paths if path.name not in MADE_BY_FILE_BROWSERS}
