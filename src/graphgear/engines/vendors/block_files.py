"""Where the files of a compiled block lie, in a build and in an emulator's scratch folder alike."""

import glob
import shutil
from collections.abc import Sequence
from pathlib import Path

SIMULATOR_FOLDER = "simulator"
"""In a build, for what only a simulator reads. It need not be shipped."""


def shipped_bytes(file: Path) -> int:
    """With the binaries that are named after it. One that several blocks share is named after the first of them."""
    return sum(each.stat().st_size for each in (file, *file.parent.glob(f"{glob.escape(file.stem)}_*.bin")))


def kept_model(file: Path) -> Path:
    """The ONNX model from which the vendor's `file` was compiled."""
    return file.parent / SIMULATOR_FOLDER / f"{file.stem}.onnx"


def kept_samples(file: Path) -> list[Path]:
    """The inputs on which it was calibrated, in their order. There are none unless it is quantised."""
    return sorted(_samples_folder(file).glob("*.npz"))


def keep_sources(file: Path, model: Path, samples: Sequence[Path]) -> None:
    kept_model(file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(model, kept_model(file))
    for number, sample in enumerate(samples):
        _samples_folder(file).mkdir(exist_ok=True)
        shutil.copyfile(sample, _samples_folder(file) / f"{number:06}.npz")


def _samples_folder(file: Path) -> Path:
    return file.parent / SIMULATOR_FOLDER / file.stem
