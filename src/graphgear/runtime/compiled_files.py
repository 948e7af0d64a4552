"""One version of a compiled model's files. A recompile may replace them at any moment."""

from pathlib import Path

from graphgear.errors import BundleError
from graphgear.plan.data import Array, to_array
from graphgear.plan.reading import damaged, read_plan
from graphgear.plan.schema import WEIGHTS_FILE, Data


class CompiledFiles:
    """Whatever is read from them is followed by `require_unchanged`, so that two versions are never mixed."""

    def __init__(self, source: Path | bytes) -> None:
        self.source = source
        self.folder = source if isinstance(source, Path) and source.is_dir() else None
        """None for one file."""
        self._version = self._current_version()
        try:
            self.plan = read_plan(source)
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

    def require_unchanged(self) -> None:
        if self._current_version() != self._version:
            raise BundleError(f"{self.source!s} was replaced while a session had it open", fix="Open a new Session.")

    def _current_version(self) -> tuple[int, ...]:
        if isinstance(self.source, bytes):
            return ()
        try:
            status = (self.folder / WEIGHTS_FILE if self.folder else self.source).stat()
        except OSError:
            return ()  # Reading the plan says what is missing.
        return status.st_ino, status.st_mtime_ns, status.st_size
