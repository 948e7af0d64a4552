"""The tokens that a request's own attention mask blanks. What a model gives at those, nobody reads."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from graphgear.core.types import Array
from graphgear.errors import RunError
from graphgear.probing.reference import Run

_TOKEN_MASK = re.compile(r"att\w*_mask|input_mask", re.IGNORECASE)


class BlankTokens:
    def __init__(self, reference: Run, feeds: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        self._reference = reference
        self._feeds = feeds
        self._wanted = wanted

    def in_output(self, name: str) -> Array:
        """True for the elements that stand at a blank token, and that depend on that token."""
        wanted = self._wanted[name]
        if not isinstance(wanted, np.ndarray) or wanted.dtype.kind not in "biuf":
            return np.zeros((), bool)
        found = np.zeros((), bool)
        for blank, answer in self._with_other_tokens:
            if wanted.ndim < 2 or len(wanted) != len(blank) or np.shape(answer[name]) != wanted.shape:
                continue
            moved = (wanted != answer[name]) & ~(np.isnan(wanted) & np.isnan(answer[name]))
            axis = 2 if wanted.ndim == 4 else 1  # A cache has its heads first.
            if 0 < (length := wanted.shape[axis]) <= blank.shape[1]:
                others = tuple(other for other in range(1, wanted.ndim) if other != axis)
                found = found | np.expand_dims(blank[:, -length:] & moved.any(others), others)
        return np.broadcast_to(found, wanted.shape)

    @cached_property
    def _with_other_tokens(self) -> list[tuple[Array, Mapping[str, Any]]]:
        """For each mask that blanks tokens: which those are, and the answer if others stand in their place."""
        arrays = {name: value for name, value in self._feeds.items() if isinstance(value, np.ndarray)}
        masks = {name: value for name, value in arrays.items() if _TOKEN_MASK.search(name)}
        found: list[tuple[Array, Mapping[str, Any]]] = []
        for blank in (mask == 0 for mask in masks.values() if mask.ndim == 2 and np.isin(mask, (0, 1)).all()):
            candidates = [name for name, value in arrays.items() if name not in masks and _holds_tokens(value, blank)]
            if blank.any() and candidates:
                name = max(candidates, key=lambda name: arrays[name].shape[1])
                try:
                    found.append((blank, self._reference({**self._feeds, name: _other_tokens(arrays[name], blank)})))
                except RunError:
                    continue
        return found


def without_blanks(value: Any, is_blank: Array) -> Any:
    """The other elements, as a vector. A value of another shape stays as it is."""
    return value[~is_blank] if is_blank.any() and np.shape(value) == is_blank.shape else value


def _holds_tokens(value: Array, blank: Array) -> bool:
    """With a cache, the mask is longer: its end stands for the new tokens."""
    is_tokens = value.ndim == (3 if value.dtype.kind == "f" else 2) and value.dtype.kind in "iuf"
    return is_tokens and len(value) == len(blank) and 0 < value.shape[1] <= blank.shape[1] and value.size > 0


def _other_tokens(tokens: Array, blank: Array) -> Array:
    other = tokens + 1 if tokens.dtype.kind == "f" else np.where(tokens > 0, tokens - 1, 1).astype(tokens.dtype)
    return np.where(np.expand_dims(blank[:, -tokens.shape[1] :], tuple(range(2, tokens.ndim))), other, tokens)
