"""The layers of a quantised model in the order in which they run, each with its width and its error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from graphgear.plan.findings import QuantisedLayer

_WIDTHS = {8: "8 bits", 16: "16 bits", 32: "float"}
_TOPS = (0.001, 0.002, 0.004, 0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 1.0)
"""The errors at which the axis may end. Past the last, a result is all noise, and its size tells nothing."""
_STEEPEST_LISTED = 8


@dataclass(frozen=True)
class Column:
    number: int
    layer: QuantisedLayer
    width: str
    height: float
    """As a share of the chart's."""
    error_before: float
    """The largest of the layers before it. The last of them may lie on a side branch."""
    share_of_work: float


@dataclass(frozen=True)
class LayerChart:
    columns: list[Column]
    top: float
    steepest: list[Column]
    """Those whose error lies furthest above all before them."""
    ticks: range
    """The numbers that the axis shows."""


def layer_chart(layers: Sequence[QuantisedLayer]) -> LayerChart:
    errors = [layer.error for layer in layers]
    top = next((top for top in _TOPS if top >= max(errors, default=0)), _TOPS[-1])
    work = sum(layer.multiply_adds for layer in layers) or 1
    columns = [
        Column(number, layer, _WIDTHS[layer.bits], min(layer.error / top, 1), before, layer.multiply_adds / work)
        for number, (layer, before) in enumerate(zip(layers, accumulate(errors, max, initial=0.0)), 1)
    ]
    rising = [column for column in columns if column.layer.error > column.error_before]
    rising.sort(key=lambda column: column.error_before - column.layer.error)
    step = 1 if len(layers) <= 10 else 5 * math.ceil(len(layers) / 50)
    return LayerChart(columns, top, rising[:_STEEPEST_LISTED], range(step, len(layers) + 1, step))
