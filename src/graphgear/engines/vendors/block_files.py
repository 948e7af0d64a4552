"""Where the files of a compiled block lie, in a build and in an emulator's scratch folder alike."""

import glob
import shutil
from pathlib import Path

SIMULATOR_FOLDER = "simulator"
"""In a build, for what only a simulator reads. It need not be shipped."""


def shipped_bytes(file: Path) -> int:
    """With the binaries that are named after it. One that several blocks share is named after the first of them."""
    return sum(each.stat().st_size for each in (file, *file.parent.glob(f"{glob.escape(file.stem)}_*.bin")))


def kept_model(file: Path) -> Path:
    """The ONNX model from which the vendor's `file` was compiled."""
    return file.parent / SIMULATOR_FOLDER / f"{file.stem}.onnx"


def kept_scheme(file: Path) -> Path:
    """The ranges by which it was quantised. Only a toolchain that takes no Q/DQ has this file."""
    return kept_model(file).with_suffix(".json")


def keep_sources(file: Path, model: Path, scheme: Path | None = None) -> None:
    kept_model(file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(model, kept_model(file))
    if scheme is not None:
        shutil.copyfile(scheme, kept_scheme(file))
