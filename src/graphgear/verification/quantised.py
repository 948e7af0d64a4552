"""Judging what graphgear has quantised, beside the float original.

Only real requests lie within the ranges that were calibrated. On those, the error must be near the one that the plan
records. Other requests still show shapes, refusals and NaNs, and that the answer does not depend on the padding.
"""

import math
from collections.abc import Collection, Mapping
from statistics import median_low
from typing import Any

import numpy as np

from graphgear.plan.findings import Quantised
from graphgear.probing.blank_tokens import BlankTokens, without_blanks
from graphgear.probing.comparison import Difference, compare, least_blocker
from graphgear.probing.judge import DEFAULT_TOLERANCE, judge, root_mean_square
from graphgear.verification.compiled_runs import CompiledRuns

Outputs = Mapping[str, Any]

_MARGIN = 3
"""The plan's error is a mean over a few requests, and an emulator's roundings add to it."""
_FEWEST_FOR_A_MEDIAN = 3
_AGREES = Difference(0.0, 0.0, True)


class QuantisedJudge:
    def __init__(
        self, recorded: Quantised, gears: CompiledRuns, unmeasured: Collection[str], tolerance: float | None
    ) -> None:
        """The recorded error says nothing of the `unmeasured` outputs. A rounding may tip a decision on their way."""
        self._allowed = max(_MARGIN * recorded.error, tolerance or DEFAULT_TOLERANCE)
        self._gears = gears
        self._unmeasured = unmeasured
        self._tolerance = tolerance
        self._errors: dict[str, list[tuple[int, float]]] = {}
        """By output, the gear and the relative error of each real request."""

    def differences(self, feeds: Mapping[str, Any], wanted: Outputs, got: Outputs) -> dict[str, Difference]:
        """What any request can show."""
        in_noise, in_larger_gear = self._gears.run_with_other_padding(feeds)
        found = {}
        for name, value in got.items():
            checks = [self._in_form(name, wanted[name], value)]
            if name in in_noise:
                checks.append(self._beside_other_numbers(value, in_noise[name]))
            if name in in_larger_gear and name not in self._unmeasured:
                checks.append(self._beside_larger_gear(wanted[name], value, in_larger_gear[name]))
            found[name] = next((each for each in checks if not each.is_rounding), _AGREES)
        return found

    def note_real_request(self, gear: int, wanted: Outputs, got: Outputs, blank_tokens: BlankTokens) -> None:
        for name in got.keys() - self._unmeasured:
            pair = (without_blanks(each[name], blank_tokens.in_output(name)) for each in (wanted, got))
            self._errors.setdefault(name, []).append((gear, _relative_error(*pair)))

    def why_unmeasured(self, name: str) -> str:
        if name in self._unmeasured:
            return "it is carried, or follows from a decision that a rounding may tip"
        return "" if name in self._errors else "only real inputs show its error. Give --requests that the gears serve."

    def accuracy(self, gear: int, name: str) -> Difference:
        """The median counts, since a right model errs much on a request that lies between two answers."""
        own = [error for each, error in self._errors[name] if each == gear]
        errors = own if len(own) >= _FEWEST_FOR_A_MEDIAN else [error for _, error in self._errors[name]]
        error = median_low(errors)
        return Difference(error, self._allowed, error <= self._allowed, "the relative error on real requests")

    def _in_form(self, name: str, wanted: Any, got: Any) -> Difference:
        if not _are_numbers(wanted, got):
            return _AGREES
        is_like = wanted.ndim == got.ndim if name in self._unmeasured else wanted.shape == got.shape
        if wanted.dtype != got.dtype or not is_like:
            return compare(wanted, got)
        if np.isfinite(wanted).all() and not np.isfinite(got).all():
            return Difference(math.inf, 0.0, False, "it holds infinities or NaNs, and the original does not")
        return _AGREES

    def _beside_other_numbers(self, got: Any, other: Any) -> Difference:
        """The same kernels get the same real elements, so no rounding has cause to differ."""
        difference = judge(got, other, self._tolerance) if self._tolerance else compare(got, other)
        return difference._replace(note="it depends on the numbers in the padding")

    def _beside_larger_gear(self, wanted: Any, got: Any, other: Any) -> Difference:
        """Sums in another order move some roundings. That does less than all the rounding does."""
        own = min(_relative_error(wanted, got), _relative_error(wanted, other))
        error, allowed = _relative_error(got, other), max(self._allowed, own)
        return Difference(error, allowed, error <= allowed, "the next larger gear answers otherwise")


def _relative_error(wanted: Any, got: Any) -> float:
    """As the plan records it, without what a mask has blocked."""
    if isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        return max(map(_relative_error, wanted, got), default=0.0)
    if not _are_numbers(wanted, got) or wanted.shape != got.shape:
        return 0.0 if compare(wanted, got).is_rounding else math.inf
    sizes = np.abs(wanted.astype(float))
    counts = sizes < least_blocker(sizes[np.isfinite(sizes)])
    noise, power = root_mean_square(got[counts] - wanted[counts].astype(float)), root_mean_square(sizes[counts])
    return noise / power if power and math.isfinite(noise) else math.inf if noise else 0.0


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in values)
