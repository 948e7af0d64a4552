"""Whether two results differ by more than rounding."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphgear.core.types import Array
from graphgear.errors import RunError
from graphgear.probing.reference import Run

_RELATIVE_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
_NUDGE_ULPS = 4
_NUDGES = 3
_SENSITIVITY_MARGIN = 8
LEAST_BLOCKER = 5e3
"""Models block a logit with -1e4 or less."""
_BLOCKER_GAP = 32


class Difference(NamedTuple):
    error: float
    """The largest. Infinite where types, shapes, strings or NaNs differ."""
    tolerance: float
    """What was allowed at the element with the largest error, or at the one that failed worst."""
    is_rounding: bool
    note: str = ""

    @property
    def severity(self) -> tuple[bool, float]:
        return not self.is_rounding, self.error


class Expected:
    """The original's answer to one request."""

    def __init__(self, original: Run, feeds: Mapping[str, Any]) -> None:
        self.feeds = feeds
        self.outputs = original(feeds)
        self._original = original

    def compare(self, name: str, got: Any) -> Difference:
        plain = compare(self.outputs[name], got)
        if plain.is_rounding or plain.note:
            return plain
        return compare(self.outputs[name], got, _SENSITIVITY_MARGIN * self._sensitivity[name])

    @cached_property
    def _sensitivity(self) -> dict[str, float]:
        """How far each output moves when the last bits of the inputs do."""
        generator, moved = np.random.default_rng(0), dict.fromkeys(self.outputs, 0.0)
        for _ in range(_NUDGES):
            try:
                nudged = self._original({name: _nudged(value, generator) for name, value in self.feeds.items()})
            except RunError:
                continue
            for name, value in nudged.items():
                error = compare(*_without_blockers(self.outputs[name], value)).error
                moved[name] = max(moved[name], error if math.isfinite(error) else 0.0)
        return moved


def compare(wanted: Any, got: Any, slack: float = 0.0) -> Difference:
    """An element may be off by `slack`, and by a share of its own size and of the typical element's."""
    if _is_map_of_floats(wanted) and _is_map_of_floats(got) and wanted.keys() == got.keys():
        one, other = (np.array([each[key] for key in wanted], np.float32) for each in (wanted, got))
        return compare(one, other, slack)
    if isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        parts = [compare(one, other, slack) for one, other in zip(wanted, got)]
        return max(parts, key=lambda part: part.severity, default=Difference(0.0, 0.0, True))
    if not isinstance(wanted, np.ndarray) or not isinstance(got, np.ndarray):
        return _exactly(type(wanted) is type(got) and not isinstance(wanted, list) and wanted == got, "the values")
    if (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
        return _exactly(False, f"{wanted.dtype}{list(wanted.shape)} and {got.dtype}{list(got.shape)}")
    if wanted.dtype.kind not in "biuf" or not wanted.size:
        return _exactly(np.array_equal(wanted, got), "the values")
    finite = np.isfinite(wanted)
    if not np.isfinite(got[finite]).all() or not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
        return _exactly(False, "the infinities or NaNs")
    return _numerically(wanted[finite], got[finite], slack) if finite.any() else _exactly(True, "")


def _is_map_of_floats(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, float) for item in value.values())


def _numerically(wanted: Array, got: Array, slack: float) -> Difference:
    sizes = np.abs(wanted.astype(float))
    errors = np.abs(wanted.astype(float) - got.astype(float))
    if wanted.dtype.kind != "f":
        errors = np.where(wanted != got, np.maximum(errors, 1), 0)  # A float cannot tell large integers apart.
    ordinary = sizes[(sizes > 0) & (sizes < least_blocker(sizes))]
    typical = np.median(ordinary) if ordinary.size else 0.0
    allowed = _RELATIVE_TOLERANCES.get(wanted.dtype.name, 0.0) * (sizes + typical) + slack
    is_rounding = bool((errors <= allowed).all())
    shown = np.argmax(errors if is_rounding else errors - allowed)
    return Difference(float(errors.max()), float(allowed[shown]), is_rounding)


def least_blocker(sizes: Array) -> float:
    """The size from which elements stand far above all others, as a mask of -1e9 does. They must set no tolerance."""
    if sizes.max(initial=0) < LEAST_BLOCKER:
        return math.inf
    ascending = np.unique(sizes[sizes > 0])
    above_a_gap = ascending[1:][ascending[1:] / _BLOCKER_GAP >= ascending[:-1]]
    return float(above_a_gap[above_a_gap >= LEAST_BLOCKER].min(initial=math.inf))


def _without_blockers(wanted: Any, got: Any) -> tuple[Any, Any]:
    if not isinstance(wanted, np.ndarray) or wanted.dtype.kind != "f" or np.shape(got) != wanted.shape:
        return wanted, got
    sizes = np.where(np.isfinite(wanted), np.abs(wanted.astype(float)), 0)
    is_ordinary = sizes < least_blocker(sizes)
    return wanted[is_ordinary], got[is_ordinary]


def _exactly(is_equal: bool, what: str) -> Difference:
    return Difference(0.0, 0.0, True) if is_equal else Difference(math.inf, 0.0, False, f"{what} differ")


def _nudged(value: Any, generator: np.random.Generator) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    steps = generator.integers(-_NUDGE_ULPS, _NUDGE_ULPS, value.shape, endpoint=True)
    return np.asarray(value * (1 + steps * float(np.finfo(value.dtype).eps)), value.dtype)
