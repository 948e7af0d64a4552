"""numpy's .npy and .npz files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from graphgear.errors import UsageError
from graphgear.files.npz import read_npz, write_npz
from graphgear.files.staging import staged

Array = npt.NDArray[Any]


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
    arrays: list[tuple[str, Array]] = []
    for name, value in values.items():
        items = [(f"{name}.{i}", item) for i, item in enumerate(value)] if isinstance(value, list) else [(name, value)]
        for key, item in items:
            if isinstance(item, np.ndarray):
                arrays.append((key, item))
            elif item is not None:
                raise UsageError(
                    f'the output "{key}" is no tensor, so .npz cannot hold it', fix="Use graphgear.Session."
                )
    with staged(path, keep=keep) as draft:
        write_npz(draft, arrays)


def _read(path: Path) -> Array | dict[str, Array]:
    fix = "Save the inputs with numpy.savez(path, NAME=array, ...), and text as arrays of str."
    try:
        with path.expanduser().open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else read_npz(path.expanduser())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", fix=fix) from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged, is no .npz file, or holds pickled objects", fix=fix) from error
