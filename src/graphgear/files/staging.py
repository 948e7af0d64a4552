"""Writing without loss. Output is made beside its target and moved into place only when it is whole."""

import ctypes
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphgear.errors import OutputError
from graphgear.files.outputs import bundle_files, listed_files

_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2


@contextmanager
def staged(target: Path, *, keep: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder, which then replaces `target`. No path in `keep` is harmed."""
    final = target.resolve()
    try:
        require_apart(target, keep)
        for path in (target, final):
            _require_no_part_of_an_output(path)
        final.parent.mkdir(parents=True, exist_ok=True)
        # Not by tempfile: on Windows, what is made in its private folders stays private when it is moved out.
        scratch = final.with_name(f".{final.name[:50]}.{secrets.token_hex(6)}.partial")
        scratch.mkdir()
        try:
            draft = scratch / "new"
            yield draft
            if draft.is_dir() and final.is_dir():
                _swap_folders(draft, final, scratch / "old")
            else:
                draft.replace(final)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise OutputError(
            f"cannot write {target}: {error.strerror}",
            fix="Free some space or choose another output path. Any earlier output is unchanged.",
        ) from error


def require_apart(target: Path, sources: Iterable[Path]) -> None:
    for source in sources:
        both_exist = os.path.exists(target) and os.path.exists(source)  # noqa: PTH110  (This one never raises.)
        if both_exist and (target.samefile(source) or target.resolve() in source.resolve().parents):
            raise OutputError(f"writing {target} would overwrite {source}, an input", fix="Choose another output path.")


def write_text(target: Path, text: str, *, keep: Iterable[Path] = ()) -> None:
    with staged(target, keep=keep) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def _require_no_part_of_an_output(path: Path) -> None:
    """A bundle, an export and a build are replaced whole or not at all."""
    if path.is_file() and path.name in bundle_files(path.parent) | listed_files(path.parent):
        raise OutputError(
            f"writing {path} would damage the compiled model in {path.parent}", fix="Choose another output path."
        )


def _swap_folders(new: Path, target: Path, old: Path) -> None:
    """A rename cannot replace a full folder. Linux can exchange two in one step; elsewhere it takes two."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = (_CURRENT_FOLDER, os.fsencode(new), _CURRENT_FOLDER, os.fsencode(target))
    if exchange is not None and exchange(*paths, _RENAME_EXCHANGE) == 0:
        return
    target.rename(old)
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise
