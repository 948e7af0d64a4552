"""Traffic files: CSV with a column for each dimension and perhaps one called count, as spreadsheets save it."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import numpy.typing as npt

from graphgear.base.wording import INNER_COLUMN
from graphgear.errors import GraphgearWarning, TrafficError
from graphgear.sizes.dimension_names import find_formulas

_DELIMITERS = ",;\t|"
_COUNT = "count"
_INNER = re.compile(rf"{INNER_COLUMN}(.+:\d.*)", re.IGNORECASE)
_LOOKS_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")
# Three zeros after the mark would be a thousand in some countries, and one in others.
_WHOLE = re.compile(r"\+?(\d{1,15})([.,]0{1,2})?")
_EXPONENT = re.compile(r"\d+([.,]\d+)?[eE][-+]?\d+")
_COMMENT = "# "
_MAX_TITLE_LINES = 50
_LAYOUT = "Write a line that names the columns, such as sequence_length,count, and then a line for each size."


@dataclass(frozen=True)
class Traffic:
    """Distinct requests. `sizes` has a row for each, and a column for each of `names`, which are in lower case."""

    names: list[str]
    sizes: npt.NDArray[np.int64]
    counts: npt.NDArray[np.int64]
    inner: list["Traffic"] = field(default_factory=list)
    """A table of one column for each inner size, whose name keeps its letter case."""


def read_traffic(path: Path) -> Traffic:
    try:
        lines = path.expanduser().read_text(encoding="utf-8-sig").split("\n")
        if "\0" in lines[0]:
            raise UnicodeError
    except OSError as error:
        raise TrafficError(f"cannot read {path}: {error.strerror}", fix="Give a CSV file of request sizes.") from error
    except UnicodeError as error:
        raise TrafficError(f"{path} is not UTF-8 text", fix='Save it as "CSV UTF-8".') from error
    try:
        return _without_derived_columns(_with_inner_sizes_apart(_Table(path, lines).traffic()))
    except csv.Error as error:
        raise TrafficError(f"{path} is not a CSV file: {error}", fix=_LAYOUT) from error


def _with_inner_sizes_apart(traffic: Traffic) -> Traffic:
    """Their gears are a choice of their own."""
    marked = {column: match[1] for column, name in enumerate(traffic.names) if (match := _INNER.fullmatch(name))}
    if not marked:
        return traffic
    outer = [column for column in range(len(traffic.names)) if column not in marked]
    inner = [_distinct([name], traffic.sizes[:, [column]], traffic.counts) for column, name in marked.items()]
    names = [traffic.names[column] for column in outer]
    return replace(_distinct(names, traffic.sizes[:, outer], traffic.counts), inner=inner)


def _distinct(names: list[str], sizes: npt.NDArray[np.int64], counts: npt.NDArray[np.int64]) -> Traffic:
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
        name for name, formula in formulas.items() if all(formula.size(sizes) == sizes[name] for sizes in requests)
    }
    kept = [column for column, name in enumerate(traffic.names) if name not in derived]
    return Traffic([traffic.names[column] for column in kept], traffic.sizes[:, kept], traffic.counts, traffic.inner)


class _Table:
    def __init__(self, path: Path, lines: list[str]) -> None:
        self.path = path
        self.lines = lines
        self.start = self._find_header()
        self.delimiter = _delimiter(lines[self.start])
        self.names = _column_names(_cells(lines[self.start].removeprefix(_COMMENT), self.delimiter))
        # Most lines are digits alone, and this reads those several times as fast as the csv module.
        self._plain_row = re.compile(re.escape(self.delimiter).join([r' *"?(\d{1,15})"? *'] * len(self.names)))

    def traffic(self) -> Traffic:
        if repeated := [name for name, times in Counter(self.names).items() if name and times > 1]:
            raise self._fault(self.lines[self.start], f'the column "{repeated[0]}" is there twice', "Keep one of them.")
        if not set(self.names) - {"", _COUNT}:
            raise TrafficError(f"{self.path} has no column of sizes", fix=_LAYOUT)
        # A log repeats few lines many times, and each is parsed once.
        distinct = Counter(self.lines[self.start + 1 :])
        columns, rows, repeats = self._columns_of_numbers(distinct), [], []
        for line, times in distinct.items():
            if row := self._row(line, columns):
                rows.append(row)
                repeats.append(times)
        table, names = np.array(rows, np.int64).reshape(len(rows), len(columns)), [self.names[i] for i in columns]
        weights = np.array(repeats, float) * (table[:, names.index(_COUNT)] if _COUNT in names else 1)
        if not 0 < weights.sum() < 2**53:
            raise TrafficError(f"{self.path} holds {'too many' if weights.any() else 'no'} requests", fix=_LAYOUT)
        sizes = table[weights > 0][:, [column for column, name in enumerate(names) if name != _COUNT]]
        return _distinct([name for name in names if name != _COUNT], sizes, weights[weights > 0].astype(np.int64))

    def _find_header(self) -> int:
        """The header is the last line of words alone before the numbers start. Any line above it is a title."""
        filled = list(islice((index for index, line in enumerate(self.lines) if not _is_blank(line)), _MAX_TITLE_LINES))
        headers: list[int] = []
        for index in filled:
            cells = _cells(self.lines[index], _delimiter(self.lines[index]))
            if not any(map(_LOOKS_NUMERIC.fullmatch, cells)):
                if _COUNT in map(str.casefold, cells):
                    return index
                headers.append(index)
            elif headers:
                break
        if not headers:
            cause = "has no line that names its columns" if filled else "is empty"
            raise TrafficError(f"{self.path} {cause}", fix=_LAYOUT)
        # numpy writes the header as a comment.
        return ([index for index in headers if not self.lines[index].startswith(_COMMENT)] or headers)[-1]

    def _columns_of_numbers(self, lines: Iterable[str]) -> list[int]:
        """A column of notes or dates, with no number in it, cannot be a dimension."""
        named = [index for index, name in enumerate(self.names) if name]
        sizes = {index for index in named if self.names[index] != _COUNT}
        without_numbers = set(sizes)
        for line in lines:
            cells = _cells(line, self.delimiter)
            without_numbers -= {index for index, cell in enumerate(cells) if _LOOKS_NUMERIC.fullmatch(cell)}
            if not without_numbers:
                break
        if without_numbers == sizes:  # Then the first cell that is no number gets the blame.
            return named
        for index in sorted(without_numbers):
            warnings.warn(f'the column "{self.names[index]}" holds no number, and is ignored', GraphgearWarning, 2)
        return [index for index in named if index not in without_numbers]

    def _row(self, line: str, columns: list[int]) -> list[int]:
        if len(columns) == len(self.names) and (plain := self._plain_row.fullmatch(line)):
            return list(map(int, plain.groups()))
        if _is_blank(line) or line.startswith(_COMMENT):
            return []
        cells = _cells(line, self.delimiter)
        if _column_names(cells) == self.names:  # Files that were joined repeat their header.
            return []
        for index, cell in enumerate(cells):
            if cell and not any(self.names[index : index + 1]):
                fix = (
                    "Name the column or remove it. Write numbers without separators, and use one delimiter throughout."
                )
                raise self._fault(line, f'"{cell}" stands in column {index + 1}, which has no name', fix)
        return [self._number(line, self.names[index], cells[index] if index < len(cells) else "") for index in columns]

    def _number(self, line: str, column: str, cell: str) -> int:
        if whole := _WHOLE.fullmatch(cell):
            return int(whole[1])
        if _EXPONENT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer() and number < 1e15:
            return int(number)
        if not cell:
            raise self._fault(line, f'the column "{column}" is empty', "Fill it in, or remove the line.")
        raise self._fault(
            line,
            f'the column "{column}" holds "{cell[:40]}", which is not a plain whole number',
            "Write digits alone, with no separators or units. Remove totals, and columns that are no dimension.",
        )

    def _fault(self, line: str, cause: str, fix: str) -> TrafficError:
        return TrafficError(f"{self.path}, line {self.lines.index(line, self.start) + 1}: {cause}", fix=fix)


def _column_names(cells: list[str]) -> list[str]:
    return [cell if _INNER.fullmatch(cell) else cell.casefold() for cell in cells]


def _is_blank(line: str) -> bool:
    return not line.strip(_DELIMITERS + ' "\u00a0\x1a')


def _delimiter(line: str) -> str:
    """A name may hold delimiters too. So the one that sets off the column of counts wins, or else the commonest."""
    outside_quotes = re.sub(r'"[^"]*"', "", line)
    commonest_first = sorted(_DELIMITERS, key=outside_quotes.count, reverse=True)
    beside_count = [mark for mark in commonest_first if _COUNT in _cells(line.casefold(), mark)]
    return (beside_count or commonest_first)[0]


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
