"""Whether a bundle may be written over what is already at its path."""

from pathlib import Path

import msgspec

from graphgear.errors import OutputError
from graphgear.plan.schema import PLAN_FILE, WEIGHTS_FILE

_MADE_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db"}


class _NamedFile(msgspec.Struct):
    file: str


class _EarlierPlan(msgspec.Struct):
    """What marks a bundle of any format."""

    format: int
    gears: list[msgspec.Raw]
    blocks: list[_NamedFile] = []
    joined: list[_NamedFile] = []


def require_replaceable(target: Path) -> None:
    """Only an empty folder may be replaced, or one that holds a bundle and nothing else."""
    if not target.exists():
        return
    fix = "Choose another output path, or remove it yourself."
    if not target.is_dir():
        raise OutputError(f"{target} is a file, and a bundle is a folder", fix=fix)
    present = {entry.name for entry in target.iterdir()} - _MADE_BY_FILE_BROWSERS
    if not present:
        return
    try:
        earlier = msgspec.json.decode((target / PLAN_FILE).read_bytes(), type=_EarlierPlan)
    except (OSError, msgspec.MsgspecError) as error:
        raise OutputError(f"{target} is a folder that is not a bundle, and will not be overwritten", fix=fix) from error
    models = {model.file for model in (*earlier.blocks, *earlier.joined)}
    if others := present - {PLAN_FILE, WEIGHTS_FILE, *models}:
        raise OutputError(f"{target} holds {min(others)}, which is no part of the bundle and would be lost", fix=fix)
