"""Traffic files: CSV with a column for each dimension and perhaps one called count, as spreadsheets save it."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from graphgear.errors import TrafficError

_DELIMITERS = ",;\t|"
_COUNT = "count"
_LOOKS_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")
# Three zeros after the mark would be a thousand in some countries, and one in others.
_WHOLE = re.compile(r"\+?(\d{1,15})([.,]0{1,2})?")
_MAX_TITLE_LINES = 50
_LAYOUT = "Write a line that names the columns, such as sequence_length,count, and then a line for each size."


@dataclass(frozen=True)
class Traffic:
    """Distinct requests. `sizes` has a row for each, and a column for each of `names`, which are in lower case."""

    names: list[str]
    sizes: npt.NDArray[np.int64]
    counts: npt.NDArray[np.int64]


def read_traffic(path: Path) -> Traffic:
    try:
        lines = path.expanduser().read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise TrafficError(f"cannot read {path}: {error.strerror}", fix="Give a CSV file of request sizes.") from error
    except UnicodeDecodeError as error:
        raise TrafficError(f"{path} is not UTF-8 text", fix='Save it as "CSV UTF-8".') from error
    try:
        return _Table(path, lines).traffic()
    except csv.Error as error:
        raise TrafficError(f"{path} is not a CSV file: {error}", fix=_LAYOUT) from error


class _Table:
    def __init__(self, path: Path, lines: list[str]) -> None:
        self.path = path
        self.lines = lines
        self.start, self.delimiter = self._find_header()
        self.names = [name.casefold() for name in _cells(lines[self.start], self.delimiter)]

    def traffic(self) -> Traffic:
        columns = [index for index, name in enumerate(self.names) if name]
        if repeated := [name for name, times in Counter(self.names).items() if name and times > 1]:
            raise self._fault(self.lines[self.start], f'the column "{repeated[0]}" is there twice', "Keep one of them.")
        if not set(self.names) - {"", _COUNT}:
            raise TrafficError(f"{self.path} has no column of sizes", fix=_LAYOUT)
        # A log repeats few lines many times, and each is parsed once.
        rows, repeats = [], []
        for line, times in Counter(self.lines[self.start + 1 :]).items():
            if row := self._row(line, columns):
                rows.append(row)
                repeats.append(times)
        table, names = np.array(rows, np.int64).reshape(len(rows), len(columns)), [self.names[i] for i in columns]
        weights = np.array(repeats, float) * (table[:, names.index(_COUNT)] if _COUNT in names else 1)
        if not 0 < weights.sum() < 2**53:
            raise TrafficError(f"{self.path} holds {'too many' if weights.any() else 'no'} requests", fix=_LAYOUT)
        sizes = table[weights > 0][:, [name != _COUNT for name in names]]
        order = np.lexsort(sizes.T[::-1])
        firsts = np.flatnonzero(np.r_[True, np.diff(sizes[order], axis=0).any(axis=1)])
        counts = np.add.reduceat(weights[weights > 0][order].astype(np.int64), firsts)
        return Traffic([name for name in names if name != _COUNT], sizes[order][firsts], counts)

    def _find_header(self) -> tuple[int, str]:
        """The header is the last line of words alone before the numbers start. Any line above it is a title."""
        if self.lines and "\0" in self.lines[0]:
            raise TrafficError(f"{self.path} is not UTF-8 text", fix='Save it as "CSV UTF-8".')
        header, titles = None, 0
        for index, line in enumerate(self.lines):
            if _is_blank(line):
                continue
            has_numbers = any(_LOOKS_NUMERIC.fullmatch(cell) for cell in _cells(line, _delimiter(line)))
            if has_numbers and header is not None:
                break
            header, titles = header if has_numbers else index, titles + 1
            if titles > _MAX_TITLE_LINES or (
                not has_numbers and _COUNT in map(str.casefold, _cells(line, _delimiter(line)))
            ):
                break
        if header is None:
            cause = "has no line that names its columns" if titles else "is empty"
            raise TrafficError(f"{self.path} {cause}", fix=_LAYOUT)
        return header, _delimiter(self.lines[header])

    def _row(self, line: str, columns: list[int]) -> list[int]:
        cells = line.split(self.delimiter)
        if len(cells) == len(columns) == len(self.names) and len(line) < 16 and all(map(str.isdecimal, cells)):
            return list(map(int, cells))
        if _is_blank(line):
            return []
        cells = _cells(line, self.delimiter)
        if [cell.casefold() for cell in cells] == self.names:  # Files that were joined repeat their header.
            return []
        for index, cell in enumerate(cells):
            if cell and index not in columns:
                fix = (
                    "Name the column or remove it. Write numbers without separators, and use one delimiter throughout."
                )
                raise self._fault(line, f'"{cell}" stands in column {index + 1}, which has no name', fix)
        return [self._number(line, self.names[index], cells[index] if index < len(cells) else "") for index in columns]

    def _number(self, line: str, column: str, cell: str) -> int:
        if whole := _WHOLE.fullmatch(cell):
            return int(whole[1])
        if not cell:
            raise self._fault(line, f'the column "{column}" is empty', "Fill it in, or remove the line.")
        raise self._fault(
            line,
            f'the column "{column}" holds "{cell[:40]}", which is not a plain whole number',
            "Write digits alone, with no separators or units. Remove totals, and columns that are no dimension.",
        )

    def _fault(self, line: str, cause: str, fix: str) -> TrafficError:
        return TrafficError(f"{self.path}, line {self.lines.index(line, self.start) + 1}: {cause}", fix=fix)


def _is_blank(line: str) -> bool:
    return not line.strip(_DELIMITERS + ' "\u00a0\x1a') or line.lstrip().startswith("#")


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=line.count)


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
