"""One version of a compiled model's files. A recompile or a copy may replace any of them at any moment."""

import os
import weakref
from pathlib import Path
from typing import NamedTuple

from graphgear.errors import BundleError
from graphgear.plan.data import Array, Data, to_array
from graphgear.plan.reader import damaged, read_plan, require_intact
from graphgear.plan.schema import WEIGHTS_FILE


class _Version(NamedTuple):
    inode: int
    modified: int
    size: int


class CompiledFiles:
    """A bundle's files are checked on opening. After each later read, they must still be those files."""

    def __init__(self, source: Path | bytes) -> None:
        self.source = source
        self.folder = source if isinstance(source, Path) and source.is_dir() else None
        """None for one file."""
        first = self.folder / WEIGHTS_FILE if self.folder else source
        self._shared = {first: _version_of(first)} if isinstance(first, Path) else {}
        """The files that any model may read."""
        self._models: dict[Path | bytes, _Version | None] = {}
        self._weights: _OpenWeights | None = None
        try:
            self.plan = read_plan(source)
            if self.folder is not None:
                self._note_versions(self.folder)
                self._weights = _OpenWeights(self.folder) if self.plan.weights_bytes else None
                require_intact(self.folder, self.plan)
        finally:
            self.require_unchanged()

    def array(self, data: Data) -> Array:
        try:
            return to_array(data, self.folder and self.folder / WEIGHTS_FILE)
        except (OSError, ValueError) as error:
            raise damaged(self.source, f"a constant cannot be read: {error}") from error
        finally:
            if data.values is None:
                self.require_unchanged()

    def require_unchanged(self, model: Path | bytes | None = None) -> None:
        """Of the shared files, and of a model that was just read."""
        own = {model: self._models[model]} if isinstance(model, Path) and model in self._models else {}
        if any(_version_of(file) != version for file, version in (self._shared | own).items()):
            raise self._replaced()

    def require_weights_not_overwritten(self) -> None:
        """A backend maps them, and so sees what is written into their file. A new file in its place does no harm."""
        if self._weights is not None and self._weights.were_overwritten():
            raise self._replaced()

    def close(self) -> None:
        if self._weights is not None:
            self._weights.close()

    def _note_versions(self, folder: Path) -> None:
        models = {each.file for each in self.plan.blocks} | {each.file for each in self.plan.joined}
        self._models = {folder / name: _version_of(folder / name) for name in models}
        others = self.plan.checksums.keys() - models - {WEIGHTS_FILE}
        self._shared |= {folder / name: _version_of(folder / name) for name in others}

    def _replaced(self) -> BundleError:
        return BundleError(f"{self.source!s} was replaced while a session had it open", fix="Open a new Session.")


class _OpenWeights:
    """The file itself, whatever takes its name later."""

    def __init__(self, folder: Path) -> None:
        try:
            self._descriptor = os.open(folder / WEIGHTS_FILE, os.O_RDONLY)
        except OSError as error:
            raise damaged(folder, f"{WEIGHTS_FILE} cannot be read: {error.strerror}") from error
        self.close = weakref.finalize(self, os.close, self._descriptor)
        self._version = _version_of(self._descriptor)

    def were_overwritten(self) -> bool:
        return _version_of(self._descriptor) != self._version and self.close.alive


def _version_of(file: Path | int) -> _Version | None:
    try:
        status = os.fstat(file) if isinstance(file, int) else file.stat()
    except OSError:
        return None  # Reading the plan says what is missing.
    return _Version(status.st_ino, status.st_mtime_ns, status.st_size)
