"""Whether an accelerator's answer differs from the reference's by more than float16 or integers explain."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from graphgear.core.types import Array
from graphgear.errors import RunError, UsageError
from graphgear.probing.blank_tokens import BlankTokens
from graphgear.probing.comparison import Difference, compare, least_blocker
from graphgear.probing.probabilities import Probabilities
from graphgear.probing.reference import Run

DEFAULT_TOLERANCE = 0.02
"""Of an output's largest element: what an accelerator may lose over many layers in float16."""
LARGEST_HALF = 65504.0
_GAP = 8
"""Slices that are this much smaller than all others hold another kind of number, as scores do beside pixels."""
_HEADROOM = 3
"""Such numbers are mostly made from larger ones, whose error they inherit."""
_DITHERS = 16
_DITHER_MARGIN = 2
"""An integer kernel also rounds inside, and may look a function up in a table."""


def checked_tolerance(given: float | None) -> float:
    if given is not None and not 0 < given < math.inf:
        raise UsageError(f"the tolerance is {given}", fix="Give a share of an output's largest element, such as 0.05.")
    return given or DEFAULT_TOLERANCE


def excess(difference: Difference) -> float:
    """The error as a multiple of what is allowed."""
    return difference.error / difference.tolerance if difference.tolerance else math.inf if difference.error else 0.0


class Judge:
    """Holds the reference's answer to one request."""

    def __init__(
        self,
        reference: Run,
        feeds: Mapping[str, Any],
        wanted: Mapping[str, Any],
        tolerance: float,
        probabilities: Probabilities,
        dithered: Callable[[int], Mapping[str, Any]] | None = None,
    ) -> None:
        """If the reference is quantised, `dithered` gives its answer under each pattern of other roundings."""
        self.wanted = wanted
        self._blank_tokens = BlankTokens(reference, feeds, wanted)
        self._tolerance = tolerance
        self._probabilities = probabilities
        self._dithered = dithered and cache(dithered)

    def compare(self, name: str, got: Any, *, wanted: Any = None, least_scale: float = 0.0) -> Difference:
        """`wanted` takes the place of the reference's answer, if that went the other way at a near tie."""
        wanted = self.wanted[name] if wanted is None else wanted
        least = np.maximum(least_scale, self._probabilities.least_scale(wanted))
        excused = self._at_blank_tokens(name, wanted)
        difference = judge(wanted, got, self._tolerance, excused, least)
        for other in () if difference.is_rounding else self._dithered_answers(name):
            difference = min(difference, _beside(self.wanted[name], other, wanted, got, excused), key=excess)
            if difference.is_rounding:
                break
        return difference

    def compare_with_ties(self, name: str, got: Any, other_answers: Iterable[Mapping[str, Any]]) -> Difference:
        """`other_answers` are the reference's where near ties went other ways. What differs in them is excused."""
        wanted, difference = self.wanted[name], self.compare(name, got)
        if difference.is_rounding or not isinstance(wanted, np.ndarray) or wanted.dtype.kind not in "biuf":
            return difference
        excused, least = self._at_blank_tokens(name, wanted), self._probabilities.least_scale(wanted)
        for other in (answer[name] for answer in other_answers):
            if other.shape == wanted.shape:
                excused = excused | (_errors(wanted, other) > _allowed(wanted, self._tolerance, 0.0) / 2)
            elif np.shape(got) != wanted.shape:
                return Difference(0.0, 0.0, True, "a near tie decides its shape")
            if (rest := judge(wanted, got, self._tolerance, excused, least)).is_rounding:
                return rest._replace(note=f"near ties decide {excused.sum():,} of {excused.size:,} elements")
        return difference

    def _dithered_answers(self, name: str) -> Iterator[Any]:
        for draw in range(_DITHERS):
            with suppress(RunError):
                if self._dithered is not None:
                    yield self._dithered(draw)[name]

    def _at_blank_tokens(self, name: str, wanted: Any) -> Array:
        is_blank, shape = self._blank_tokens.in_output(name), getattr(wanted, "shape", ())
        return is_blank if is_blank.shape == shape else np.zeros(shape, bool)


def judge(
    wanted: Any, got: Any, tolerance: float, excused: Array | None = None, least_scale: Array | float = 0.0
) -> Difference:
    """Floats may be off by a share of the largest of their kind. An excused element need only be finite."""
    if isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        parts = [judge(one, other, tolerance) for one, other in zip(wanted, got)]
        return max(parts, key=excess, default=Difference(0.0, 0.0, True))
    are_numbers = all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in (wanted, got))
    if not are_numbers or (wanted.dtype, wanted.shape) != (got.dtype, got.shape) or not wanted.size:
        return compare(wanted, got, tolerance)
    errors = _errors(wanted, got)
    if excused is not None and excused.any():
        is_ignored = excused & (np.isfinite(got) | ~np.isfinite(wanted))
        errors, wanted = np.where(is_ignored, 0, errors), np.where(excused, np.zeros_like(wanted), wanted)
    if np.isinf(errors).any():
        return Difference(math.inf, 0.0, False, "the infinities or NaNs differ")
    allowed = _allowed(wanted, tolerance, least_scale)
    worst = np.argmax(errors / np.maximum(allowed, np.finfo(np.float32).tiny))
    return Difference(float(errors.flat[worst]), float(allowed.flat[worst]), bool((errors <= allowed).all()))


def _beside(plain: Any, dithered: Any, wanted: Any, got: Any, excused: Array) -> Difference:
    """The error may be a few times what dither does to an answer, both at its largest and over all elements."""
    answers = plain, dithered, wanted, got
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in answers):
        return compare(wanted, got)
    if plain.shape != dithered.shape and wanted.shape != got.shape:
        return Difference(0.0, 0.0, True, "a rounding decides its shape")
    if len({(each.dtype, each.shape) for each in answers}) > 1 or np.isinf(errors := _errors(wanted, got)).any():
        return compare(wanted, got)
    errors, noise = np.where(excused, 0, errors), np.where(excused, 0, _errors(plain, dithered))
    noise = np.where(np.isinf(noise), 0, noise)
    pairs = [(float(size(errors)), _DITHER_MARGIN * float(size(noise))) for size in (np.max, root_mean_square)]
    return max((Difference(error, allowed, error <= allowed) for error, allowed in pairs), key=excess)


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.square(values, dtype=float).sum() / max(values.size, 1)))


def is_close(wanted: Array, got: Array, tolerance: float) -> Array:
    """The verdict of `judge` on each element."""
    return np.asarray(_errors(wanted, got) <= _allowed(wanted, tolerance, 0.0))


def unblocked(value: Any) -> Any:
    """Inside a model, minus infinity, the lowest float32 and what an accelerator makes of them all block alike."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return np.asarray(np.maximum(value, value.dtype.type(-LARGEST_HALF))) if is_float else value


def _errors(wanted: Array, got: Array) -> Array:
    """0 where both are NaN or the same infinity, and infinite where only one is."""
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(wanted.astype(float) - got.astype(float)), nan=np.inf, posinf=np.inf)
    if wanted.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # A float cannot tell large integers apart.
    return np.where((wanted == got) | (np.isnan(wanted) & np.isnan(got)), 0, errors)


def _allowed(wanted: Array, tolerance: float, least_scale: Array | float) -> Array:
    if wanted.dtype.kind != "f":
        return np.zeros(wanted.shape)
    sizes = np.where(np.isfinite(wanted), np.abs(wanted.astype(float)), 0)
    ordinary = np.where(sizes < least_blocker(sizes), sizes, 0)
    scale = np.full(wanted.shape, ordinary.max(initial=0))
    for axis in range(wanted.ndim if wanted.size else 0):
        others = tuple(other for other in range(wanted.ndim) if other != axis)
        scale = np.minimum(scale, _HEADROOM * np.expand_dims(_largest_of_kind(ordinary.max(others)), others))
    return np.asarray(tolerance * np.maximum(np.maximum(scale, least_scale), sizes))


def _largest_of_kind(peaks: Array) -> Array:
    """For each slice's peak, the largest that follows it with no gap. All below 1 are of one kind."""
    peaks = np.maximum(peaks, 1)
    ascending = np.unique(peaks)
    tops = ascending[np.append(ascending[1:] >= _GAP * ascending[:-1], True)]
    return np.asarray(tops[np.searchsorted(tops, peaks)])
