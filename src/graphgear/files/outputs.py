"""Which files belong to an output of ours, so that writing another one harms none of them."""

import glob
from pathlib import Path

import msgspec

PLAN_FILE = "plan.json"
WEIGHTS_FILE = "weights.bin"
LIST_FILE = "files.json"
MADE_BY_FILE_BROWSERS = frozenset({".DS_Store", "Thumbs.db"})


class _NamedFile(msgspec.Struct):
    file: str


class _AnyPlan(msgspec.Struct):
    """What marks a bundle of any format."""

    format: int
    gears: list[msgspec.Raw]
    blocks: list[_NamedFile] = []
    joined: list[_NamedFile] = []


def bundle_files(folder: Path) -> set[str]:
    """The names of a bundle's own files. A folder that is no bundle has none."""
    try:
        plan = msgspec.json.decode((folder / PLAN_FILE).read_bytes(), type=_AnyPlan)
    except (OSError, msgspec.MsgspecError):
        return set()
    return {PLAN_FILE, WEIGHTS_FILE, *(model.file for model in (*plan.blocks, *plan.joined))}


def listed_files(folder: Path) -> set[str]:
    """The same for a folder that `export` or `build` wrote."""
    try:
        return {LIST_FILE, *msgspec.json.decode((folder / LIST_FILE).read_bytes(), type=list[str])}
    except (OSError, msgspec.MsgspecError):
        return set()


def compiled_paths(compiled: Path) -> list[Path]:
    """A bundle with its files, or one file with the data file that a large one has beside it."""
    if compiled.is_dir():
        return [compiled, *(compiled / name for name in bundle_files(compiled))]
    return [compiled, *compiled.parent.glob(f"{glob.escape(compiled.name)}.*.data")]
