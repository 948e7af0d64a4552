"""Outputs that are probabilities. Their largest element says little about the error that float16 explains."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphgear.core.graph import Graph, Value
from graphgear.core.types import Array
from graphgear.operators.table import operator_of

_LEAST_PROBABILITY = 0.1
"""Smaller ones are judged as if the largest were this. An accelerator's Sigmoid is off by 1e-3, however small it is."""
_LARGEST_SCALE = 5
"""However large the logits are, a probability gets at most so many times the tolerance."""
_SATURATED = 1e-15
_SUMMARIES = ("ReduceMax", "ReduceMean")


class Probabilities:
    """Those that the outputs of some graphs may hold."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self._makers = _last_operators(graphs) & {"Sigmoid", "Softmax"}

    def are_faint(self, output: Any) -> bool:
        """Whether all are small, as when a detector sees nothing. A Softmax's are small if it has many classes."""
        return "Sigmoid" in self._makers and _is_within(output, _LEAST_PROBABILITY)

    def least_scale(self, output: Any) -> Array | float:
        """For each element, the least number of which the tolerance is a share.

        An accelerator loses a share of the largest logit, and a probability near a half magnifies that.
        """
        if not self._makers or not _is_within(output, 1) or not output.size:
            return 0.0
        shares = np.clip(output.astype(float), _SATURATED, 1 - _SATURATED)
        largest_logit = np.ptp(np.log(shares / (1 - shares))) / 2
        slopes = shares * (1 - shares)
        least = _LEAST_PROBABILITY if self.are_faint(output) else 0
        return np.asarray(np.clip(slopes * largest_logit, least, _LARGEST_SCALE))


def _last_operators(graphs: Iterable[Graph]) -> set[str]:
    """Those that make the outputs, or the values of which these are a copy, a mean or a maximum."""
    values: list[Value] = [value for graph in graphs for value in graph.outputs]
    seen = set(values)
    for node in (value.producer for value in values if value.producer):
        moves = operator_of(node.op).moves
        sources = [value for slot, value in enumerate(node.inputs) if slot in moves or node.kind in _SUMMARIES]
        values += [value for value in sources if value not in seen]
        seen.update(sources)
    return {value.producer.kind for value in values if value.producer}


def _is_within(value: Any, most: float) -> bool:
    """Whether it holds only floats from 0 to `most`."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and bool(((value >= 0) & (value <= most)).all())
