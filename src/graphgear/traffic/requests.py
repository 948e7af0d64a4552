"""Traffic: the distinct requests of a traffic file, with their counts."""

import csv
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

from graphgear.errors import TrafficError
from graphgear.plan.traffic_columns import INNER_NAME
from graphgear.sizes.dimension_names import find_formulas
from graphgear.traffic.table import LAYOUT, read_table


@dataclass(frozen=True)
class Traffic:
    """Distinct requests. `sizes` has a row for each, and a column for each of `names`, which are in lower case."""

    names: list[str]
    sizes: npt.NDArray[np.int64]
    counts: npt.NDArray[np.int64]
    inner: list["Traffic"] = field(default_factory=list)
    """A table of one column for each inner size, whose name keeps its letter case."""


def read_traffic(path: Path, dimensions: Collection[str] = ()) -> Traffic:
    """`dimensions` are names that the model is known to have."""
    try:
        text = path.expanduser().read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise TrafficError(f"cannot read {path}: {error.strerror}", fix="Give a CSV file of request sizes.") from error
    except UnicodeError as error:
        raise TrafficError(f"{path} is not UTF-8 text", fix='Save it as "CSV UTF-8".') from error
    try:
        names, table = read_table(path, text, dimensions)
    except csv.Error as error:
        raise TrafficError(f"{path} is not a CSV file: {error}", fix=LAYOUT) from error
    return _without_derived_columns(_with_inner_sizes_apart(distinct_requests(names, table[:, :-1], table[:, -1])))


def _with_inner_sizes_apart(traffic: Traffic) -> Traffic:
    """Their gears are a choice of their own."""
    marked = {column: match[1] for column, name in enumerate(traffic.names) if (match := INNER_NAME.fullmatch(name))}
    if not marked:
        return traffic
    outer = [column for column in range(len(traffic.names)) if column not in marked]
    inner = [distinct_requests([name], traffic.sizes[:, [column]], traffic.counts) for column, name in marked.items()]
    names = [traffic.names[column] for column in outer]
    return replace(distinct_requests(names, traffic.sizes[:, outer], traffic.counts), inner=inner)


def distinct_requests(names: list[str], sizes: npt.NDArray[np.int64], counts: npt.NDArray[np.int64]) -> Traffic:
    order = np.lexsort(sizes.T[::-1]) if names else np.arange(len(counts))
    firsts = np.flatnonzero(np.r_[True, np.diff(sizes[order], axis=0).any(axis=1)])
    return Traffic(names, sizes[order][firsts], np.add.reduceat(counts[order], firsts))


def _without_derived_columns(traffic: Traffic) -> Traffic:
    """A size that follows from the others is no choice: planned apart, it would give gears that contradict it."""
    formulas = find_formulas(traffic.names)
    if not formulas:
        return traffic
    requests = [dict(zip(traffic.names, sizes)) for sizes in traffic.sizes.tolist()]
    derived = {
        name
        for name, formula in formulas.items()
        for reading in formula.readings
        if all(reading.size(sizes) == sizes[name] for sizes in requests)
    }
    kept = [column for column, name in enumerate(traffic.names) if name not in derived]
    return Traffic([traffic.names[column] for column in kept], traffic.sizes[:, kept], traffic.counts, traffic.inner)
