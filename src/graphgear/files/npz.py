"""numpy's .npz files, with arrays of any name. Nothing in them is ever pickled or unpickled."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from graphgear.errors import OutputError

_SUFFIX = ".npy"


def write_npz(path: Path, arrays: Iterable[tuple[str, npt.NDArray[Any]]]) -> None:
    """Not numpy.savez, which takes names as keywords and so has some that it cannot save."""
    arrays = list(arrays)
    _require_names_read_back([name for name, _ in arrays])
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(name + _SUFFIX, "w", force_zip64=True) as file:
                np.save(file, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)


def read_npz(path: Path) -> dict[str, npt.NDArray[Any]]:
    """Not numpy.load, which gives the array "x" when it is asked for "x.npy"."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                arrays[member.removesuffix(_SUFFIX)] = np.lib.format.read_array(file, allow_pickle=False)
    return arrays


def _require_names_read_back(names: list[str]) -> None:
    """numpy.load finds an array by its name, and also by the name of its file in the archive."""
    fix = "Rename that tensor in the model, or get the arrays from graphgear.Session."
    taken: set[str] = set()
    for name in names:
        member = name + _SUFFIX
        if zipfile.ZipInfo(member).filename != member:
            raise OutputError(f"a .npz file cannot hold the name {name!r}", fix=fix)
        if clash := taken & {name, member}:
            raise OutputError(f'two arrays would go by "{min(clash)}" in a .npz file, and one would be lost', fix=fix)
        taken |= {name, member}
