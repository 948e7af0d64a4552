"""What a session has been asked for."""

import csv
import io
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from graphgear.errors import UsageError
from graphgear.files.staging import write_text
from graphgear.plan.schema import Dimension
from graphgear.plan.traffic_columns import header_of, quoting_for
from graphgear.runtime.requests import RequestShapes

RequestOutcome = Literal["hits", "padded", "misses"]


class _ByOutcome(NamedTuple):
    hits: Counter[RequestShapes]
    padded: Counter[RequestShapes]
    misses: Counter[RequestShapes]


class Counts(_ByOutcome):
    """Requests by their input shapes. A miss was refused, or was run on the dynamic fallback."""

    inner: dict[str, Counter[int]]
    """For each inner size that has gears, the sizes that requests needed. It is no item of the tuple."""


@dataclass
class Visit:
    """What is to be counted of the request that is being served."""

    outcome: RequestOutcome = "misses"
    inner_sizes: dict[str, int] = field(default_factory=dict)


class Tally:
    def __init__(self, names: list[str], dimensions: list[Dimension]) -> None:
        self._names = names
        self._dimensions = dimensions
        self._counts: dict[RequestOutcome, Counter[RequestShapes]] = {
            "hits": Counter(),
            "padded": Counter(),
            "misses": Counter(),
        }
        self._inner: Counter[tuple[RequestShapes, tuple[tuple[str, int], ...]]] = Counter()
        self._lock = threading.Lock()

    def add(self, outcome: RequestOutcome, shapes: RequestShapes, inner_sizes: Mapping[str, int] | None = None) -> None:
        with self._lock:
            self._counts[outcome][shapes] += 1
            if inner_sizes:
                self._inner[shapes, tuple(inner_sizes.items())] += 1

    def snapshot(self) -> Counts:
        with self._lock:
            counts = Counts(*(counter.copy() for counter in self._counts.values()))
            counts.inner = {}
            for (_, inner_sizes), count in self._inner.items():
                for name, size in inner_sizes:
                    counts.inner.setdefault(name, Counter())[size] += count
        return counts

    def write_traffic(self, path: str | os.PathLike[str], keep: Iterable[Path]) -> None:
        """A request that was refused before an inner size was known has 0 for it."""
        counts = self.snapshot()
        if not self._dimensions and not counts.inner:
            raise UsageError("the model has no free dimension, so there is no traffic to plan for")
        with self._lock:
            requests = self._inner.copy()
        without_inner = counts.hits + counts.padded + counts.misses
        for (shapes, _), count in requests.items():
            without_inner[shapes] -= count
        requests.update({(shapes, ()): count for shapes, count in without_inner.items() if count > 0})
        places = [(self._names.index(dimension.places[0][0]), dimension.places[0][1]) for dimension in self._dimensions]
        rows: Counter[tuple[int, ...]] = Counter()
        for (shapes, inner_sizes), count in requests.items():
            if all(axis < len(shapes[slot]) for slot, axis in places):  # No gear could serve a wrong rank.
                inner = [dict(inner_sizes).get(name, 0) for name in counts.inner]
                rows[(*(shapes[slot][axis] for slot, axis in places), *inner)] += count
        text, header = io.StringIO(), header_of(self._dimensions, counts.inner)
        csv.writer(text, lineterminator="\n", quoting=quoting_for(header)).writerow(header)
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([*sizes, count] for sizes, count in sorted(rows.items()))
        write_text(Path(path).expanduser(), text.getvalue(), keep=keep)
