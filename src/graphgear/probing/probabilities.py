"""Outputs that are probabilities. A detector that sees nothing gives 1e-6 everywhere, and that sets no tolerance."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphgear.core.graph import Graph, Value
from graphgear.operators.table import operator_of

LEAST_PROBABILITY = 0.1
"""Smaller ones are judged as if the largest were this. An accelerator's Sigmoid is off by 1e-3, however small it is."""
_SUMMARIES = ("ReduceMax", "ReduceMean")


def gives_probabilities(graphs: Iterable[Graph]) -> bool:
    """Whether an output of one of them holds a Sigmoid's results, or their mean or maximum."""
    values: list[Value] = [value for graph in graphs for value in graph.outputs]
    seen = set(values)
    for node in (value.producer for value in values if value.producer):
        if node.kind == "Sigmoid":
            return True
        moves = operator_of(node.op).moves
        sources = [value for slot, value in enumerate(node.inputs) if slot in moves or node.kind in _SUMMARIES]
        values += [value for value in sources if value not in seen]
        seen.update(sources)
    return False


def is_faint(value: Any) -> bool:
    """Whether it could hold probabilities, all of them small."""
    return is_within(value, LEAST_PROBABILITY)


def is_within(value: Any, most: float) -> bool:
    """Whether it holds only floats from 0 to `most`."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and bool(((value >= 0) & (value <= most)).all())
