"""Operators whose results are as large as the data makes them."""

from typing import Any

import numpy as np

from graphgear.core.op import Op
from graphgear.core.types import Array
from graphgear.operators.record import Operator


def _fold_non_zero(op: Op, arrays: list[Any], shape: tuple[int, ...]) -> Array | None:
    array = arrays[0]
    return np.array(np.nonzero(array), np.int64) if array.ndim and array.dtype.kind in "biuf" else None


_SEARCHES = ("BeamSearch", "BifurcationDetector", "DynamicTimeWarping", "GreedySearch", "WhisperBeamSearch")

OPERATORS = {
    "NonZero": Operator(sized_by_data=True, fold=_fold_non_zero),
    "Compress": Operator(sizing=(1,), sized_by_data=True, measurable=True),
    **dict.fromkeys(
        (
            *("ImageDecoder", "NonMaxSuppression", "StringNormalizer", "StringSplit", "Unique"),
            *(f"com.microsoft.{name}" for name in ("Tokenizer", "Unique", *_SEARCHES)),
        ),
        Operator(sized_by_data=True),
    ),
}
