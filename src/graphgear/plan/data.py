"""The plan's tensors as arrays."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from graphgear.plan.schema import Data

Array: TypeAlias = npt.NDArray[Any]


def written_out(array: Array) -> Data:
    # JSON has no infinities, and numpy reads them back from strings.
    values = [str(v) if isinstance(v, float) and not np.isfinite(v) else v for v in array.ravel().tolist()]
    return Data(array.dtype.name, list(array.shape), values=values)


def to_array(data: Data, weights: Path | None = None) -> Array:
    """The array is read-only."""
    if data.values is not None or weights is None:
        array = np.array(data.values, data.dtype).reshape(data.shape)
    else:
        array = np.fromfile(weights, data.dtype, int(np.prod(data.shape)), offset=data.offset or 0).reshape(data.shape)
    array.flags.writeable = False
    return array
