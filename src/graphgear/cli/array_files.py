"""numpy's .npy and .npz files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.errors import UsageError
from graphgear.files.staging import staged
from graphgear.plan.data import Array


def read_arrays(path: Path) -> dict[str, Array]:
    arrays = _read(path)
    if not isinstance(arrays, dict):
        raise UsageError(f"{path} holds one array with no name", fix="Save it with numpy.savez(path, NAME=array).")
    return arrays


def read_array(path: Path) -> Array:
    array = _read(path)
    if isinstance(array, dict):
        raise UsageError(f"{path} holds named arrays", fix="Save one with numpy.save.")
    return array


def write_arrays(path: Path, values: Mapping[str, Any], keep: Iterable[Path]) -> None:
    """A sequence's items are saved as NAME.0, NAME.1 and so on."""
    arrays: dict[str, Any] = {}
    for name, value in values.items():
        items = (
            {f"{name}.{index}": item for index, item in enumerate(value)} if isinstance(value, list) else {name: value}
        )
        arrays |= {key: item for key, item in items.items() if item is not None}
    # Not numpy.savez, which takes names as keywords and so has some that it cannot save.
    with staged(path, keep=keep) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise UsageError(
                    f'the output "{name}" is no tensor, so .npz cannot hold it', fix="Use graphgear.Session."
                )
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)


def _read(path: Path) -> Array | dict[str, Array]:
    fix = "Save the inputs with numpy.savez(path, NAME=array, ...), and text as arrays of str."
    try:
        with path.expanduser().open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", fix=fix) from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged, is no .npz file, or holds pickled objects", fix=fix) from error
