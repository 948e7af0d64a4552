"""Whether a bundle may be written over what is already at its path."""

from pathlib import Path

from graphgear.errors import OutputError
from graphgear.files.outputs import MADE_BY_FILE_BROWSERS, bundle_files


def require_replaceable(target: Path) -> None:
    """Only an empty folder may be replaced, or one that holds a bundle and nothing else."""
    if not target.exists():
        return
    fix = "Choose another output path, or remove it yourself."
    if not target.is_dir():
        raise OutputError(f"{target} is a file, and a bundle is a folder", fix=fix)
    present = {entry.name for entry in target.iterdir()} - MADE_BY_FILE_BROWSERS
    if not present:
        return
    if not (ours := bundle_files(target)):
        raise OutputError(f"{target} is a folder that is not a bundle, and will not be overwritten", fix=fix)
    if others := present - ours:
        raise OutputError(f"{target} holds {min(others)}, which is no part of the bundle and would be lost", fix=fix)
