"""The requests of a traffic file along each dimension, with the gears' sizes marked."""

from dataclasses import dataclass

import numpy as np

from graphgear.errors import TrafficError
from graphgear.plan.schema import Plan, gear_shapes
from graphgear.traffic.one_dimension import Numbers
from graphgear.traffic.requests import Traffic

_MAX_BARS = 96
_LABEL_GAP = 0.04


@dataclass(frozen=True)
class Bar:
    """Its place and size are shares of the chart's width and height."""

    left: float
    width: float
    height: float
    sizes: str
    requests: int
    is_served: bool


@dataclass(frozen=True)
class Mark:
    place: float
    size: int
    is_labelled: bool


@dataclass(frozen=True)
class Histogram:
    dimension: str
    bars: list[Bar]
    marks: list[Mark]
    tallest: int
    unserved_share: float


def histograms(traffic: Traffic, plan: Plan) -> list[Histogram]:
    places = {dimension.name.casefold(): dimension for dimension in plan.dimensions}
    charts = []
    for name, sizes in zip(traffic.names, traffic.sizes.T):
        if name not in places:
            known = ", ".join(dimension.name for dimension in plan.dimensions) or "none"
            raise TrafficError(f'the model has no free dimension "{name}"', fix=f"Its free dimensions are: {known}.")
        port, axis = places[name].places[0]
        gears = sorted({gear_shapes(gear)[port][axis] for gear in plan.gears})
        charts.append(_histogram(places[name].name, sizes, traffic.counts, gears))
    inner_gears = {inner.name: inner.gears for inner in plan.report.inner if inner.gears}
    for inner in traffic.inner:
        if (name := inner.names[0]) in inner_gears:
            charts.append(_histogram(name, inner.sizes[:, 0], inner.counts, inner_gears[name]))
    return charts


def _histogram(name: str, sizes: Numbers, counts: Numbers, gears: list[int]) -> Histogram:
    step = max(int(sizes.max()), gears[-1]) // _MAX_BARS + 1
    totals = np.bincount(sizes // step, counts, gears[-1] // step + 1)
    bars = [
        Bar(
            left=index / len(totals),
            width=1 / len(totals),
            height=total / totals.max(),
            sizes=str(index) if step == 1 else f"{index * step} to {index * step + step - 1}",
            requests=int(total),
            is_served=index * step <= gears[-1],
        )
        for index, total in enumerate(totals)
        if total
    ]
    unserved = float(counts[sizes > gears[-1]].sum() / counts.sum())
    return Histogram(name, bars, _marks(gears, len(totals) * step), int(totals.max()), unserved)


def _marks(gears: list[int], span: int) -> list[Mark]:
    """A label that would overlap its right-hand neighbour is left out."""
    marks, last_label = [], float("inf")
    for size in reversed(gears):
        place = (size + 1) / span
        marks.append(Mark(place, size, last_label - place >= _LABEL_GAP))
        last_label = place if marks[-1].is_labelled else last_label
    return marks
