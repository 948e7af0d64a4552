"""What a user asks of the quantiser."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypeAlias

from graphgear.errors import UsageError
from graphgear.files.request_files import Requests

Score: TypeAlias = Callable[[Mapping[str, Any], Mapping[str, Any]], float]
"""From the float model's outputs for one request and the quantised model's, both by name. Higher is better."""


@dataclass(frozen=True)
class Quantisation:
    """Weights become 8-bit integers, and `bits` is the width of the heavy operators' activations.

    With "auto", the most sensitive operators get 16 bits until the outputs' relative error is at most `goal`. If there
    is a `score`, its mean must be at least `goal` instead.
    """

    requests: Requests
    bits: Literal[8, 16, "auto"] = 8
    goal: float | None = None
    score: Score | None = None

    def __post_init__(self) -> None:
        if self.bits not in (8, 16, "auto"):
            raise UsageError(f"bits cannot be {self.bits!r:.40}", fix='Choose 8, 16 or "auto".')
        if self.score is not None and not callable(self.score):
            raise UsageError("score is no function", fix="Give one of the float outputs and the quantised ones.")
        if self.goal is None:
            if self.score is not None and self.bits == "auto":
                raise UsageError('"auto" needs a goal for the score', fix="Give the least mean score that will do.")
        elif self.bits != "auto":
            raise UsageError(f"a goal has no effect at {self.bits} bits", fix="Use --quantise auto.")
        elif not isinstance(self.goal, Real) or not math.isfinite(self.goal):
            raise UsageError(f"the goal cannot be {self.goal!r}", fix="Give a number, such as 0.05.")
        elif self.score is None and not 0 < self.goal < 1:
            raise UsageError(
                f"the goal is the outputs' relative error, and cannot be {self.goal:g}",
                fix="Give a number between 0 and 1, such as 0.05 for 5%.",
            )
