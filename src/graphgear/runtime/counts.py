"""What a session has been asked for."""

import csv
import io
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from graphgear.errors import UsageError
from graphgear.files.staging import write_text
from graphgear.plan.schema import Dimension
from graphgear.runtime.routing import RequestShapes

Outcome = Literal["hits", "padded", "misses"]


class Counts(NamedTuple):
    """Requests by their input shapes. A miss was refused, or was run on the dynamic fallback."""

    hits: Counter[RequestShapes]
    padded: Counter[RequestShapes]
    misses: Counter[RequestShapes]


class Tally:
    def __init__(self, names: list[str], dimensions: list[Dimension]) -> None:
        self._names = names
        self._dimensions = dimensions
        self._counts: dict[Outcome, Counter[RequestShapes]] = {
            "hits": Counter(),
            "padded": Counter(),
            "misses": Counter(),
        }
        self._lock = threading.Lock()

    def add(self, outcome: Outcome, shapes: RequestShapes) -> None:
        with self._lock:
            self._counts[outcome][shapes] += 1

    def snapshot(self) -> Counts:
        with self._lock:
            return Counts(*(counter.copy() for counter in self._counts.values()))

    def write_traffic(self, path: str | os.PathLike[str]) -> None:
        if not self._dimensions:
            raise UsageError("the model has no free dimension, so there is no traffic to plan for")
        places = [(self._names.index(dimension.places[0][0]), dimension.places[0][1]) for dimension in self._dimensions]
        rows: Counter[tuple[int, ...]] = Counter()
        for counter in self.snapshot():
            for shapes, count in counter.items():
                if all(axis < len(shapes[slot]) for slot, axis in places):  # No gear could serve a wrong rank.
                    rows[tuple(shapes[slot][axis] for slot, axis in places)] += count
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*(dimension.name for dimension in self._dimensions), "count"])
        writer.writerows([*sizes, count] for sizes, count in sorted(rows.items()))
        write_text(Path(path), text.getvalue())
