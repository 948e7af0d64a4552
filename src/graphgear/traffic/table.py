"""A traffic file's table: a column for each dimension and perhaps one called count, as spreadsheets save it."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from graphgear.errors import GraphgearWarning, TrafficError
from graphgear.plan.traffic_columns import COMMENT, COUNT, LOOKS_NUMERIC, column_names
from graphgear.sizes.dimension_names import find_formulas

LAYOUT = "Write a line that names the columns, such as sequence_length,count, and then a line for each size."

_DELIMITERS = ";\t|,"  # In a tie the first wins. A comma may also be a decimal mark.
_ROWS_SAMPLED = 100
# Three zeros after the mark would be a thousand in some countries, and one in others.
_NUMBER = re.compile(r"\+?\d+([.,]0{1,2})?|\d+([.,]\d+)?[eE][-+]?\d+")
# Only what names no count or measurement: "n", "time" and "frequency" may be a dimension, or may not.
_USUAL_DIMENSION = re.compile(
    r"[hw]|.*:\d+|.*(batch|length|len|sequence|seq|height|width|depth|size|channels|frames|tokens)[ _]?\d*", re.DOTALL
)


def read_table(path: Path, text: str, dimensions: Collection[str]) -> tuple[list[str], npt.NDArray[np.int64]]:
    """The names of the sizes, and for each distinct line a row of its sizes and then its number of requests."""
    delimiter = max(_DELIMITERS, key=lambda mark: _numbers_found(text, mark))
    header_row, names = _header(path, text, delimiter)
    # A log repeats few rows many times, and each is parsed once.
    repeats = Counter(map(tuple, islice(_reader(text, delimiter), header_row + 1, None)))
    rows = {row: cells for row in repeats if _is_data(cells := _stripped(row), names)}
    sizes, table = _columns_of_sizes(names, list(rows.values())), []
    if COUNT not in names and len(sizes) > 1:
        _require_dimensions(path, sizes, dimensions)
    for row, cells in rows.items():
        try:
            by_name = _by_name(cells, names)
            count = repeats[row] * (_number(by_name, COUNT) if COUNT in names else 1)
            table.append([*(_number(by_name, name) for name in sizes), count])
        except TrafficError as error:
            reader = _reader(text, delimiter)
            line = next(reader.line_num for each in islice(reader, header_row + 1, None) if tuple(each) == row)
            raise TrafficError(f"{path}, line {line}: {error.cause}", fix=error.fix) from None
    requests = sum(row[-1] for row in table)
    if not 0 < requests < 2**53:
        raise TrafficError(f"{path} holds {'too many' if requests else 'no'} requests", fix=LAYOUT)
    return sizes, np.array([row for row in table if row[-1]], np.int64)


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _stripped(row: Sequence[str]) -> list[str]:
    """DOS ends a file with the character 26."""
    return [cell.strip().removesuffix("\x1a") for cell in row]


def _first_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Those that are not empty, each with its index."""
    rows = enumerate(map(_stripped, _reader(text, delimiter)))
    return list(islice(((index, cells) for index, cells in rows if any(cells)), _ROWS_SAMPLED))


def _numbers_found(text: str, delimiter: str) -> int:
    return len([cell for _, cells in _first_rows(text, delimiter) for cell in cells if _NUMBER.fullmatch(cell)])


def _header(path: Path, text: str, delimiter: str) -> tuple[int, list[str]]:
    """Of the rows of words before the numbers, the one with a count, or else the last. numpy writes it as a comment."""
    candidates = []
    for index, cells in _first_rows(text, delimiter):
        if not any(map(LOOKS_NUMERIC.fullmatch, cells)):
            names = column_names([cells[0].removeprefix(COMMENT), *cells[1:]])
            candidates.append((COUNT in names, not cells[0].startswith(COMMENT), index, names))
        elif candidates:
            break
    if not candidates:
        cause = "has no line that names its columns" if text.strip(_DELIMITERS + ' "\r\n') else "is empty"
        raise TrafficError(f"{path} {cause}", fix=LAYOUT)
    *_, index, names = max(candidates)
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise TrafficError(f'{path} has the column "{repeated[0]}" twice', fix="Keep one of them.")
    if not set(names) - {"", COUNT}:
        raise TrafficError(f"{path} has no column of sizes", fix=LAYOUT)
    return index, names


def _is_data(cells: list[str], names: list[str]) -> bool:
    """Files that were joined repeat their header."""
    return any(cells) and not cells[0].startswith(COMMENT) and column_names(cells) != names


def _columns_of_sizes(names: list[str], rows: list[list[str]]) -> list[str]:
    """A column of notes or dates, with no number in it, cannot be a dimension."""
    named = [name for name in names if name not in ("", COUNT)]
    with_numbers = {name for cells in rows for name, cell in zip(names, cells) if LOOKS_NUMERIC.fullmatch(cell)}
    if with_numbers.isdisjoint(named):  # Then the first cell that is no number gets the blame.
        return named
    for name in named:
        if name not in with_numbers:
            warnings.warn(f'the column "{name}" holds no number, and is ignored', GraphgearWarning, 2)
    return [name for name in named if name in with_numbers]


def _require_dimensions(path: Path, columns: list[str], dimensions: Collection[str]) -> None:
    """In a file without a count, any column might be the count under another name, or a time or an id."""
    known = {name.strip().casefold() for name in dimensions} | find_formulas(columns).keys()
    for column in columns:
        if column.casefold() not in known and not _USUAL_DIMENSION.fullmatch(column):
            raise TrafficError(
                f'{path}: cannot tell whether the column "{column}" is a dimension, or counts the requests',
                fix=f'If it counts them, call it "{COUNT}". If it is a dimension, give a model that has it, as with '
                f'--model, or add a column "{COUNT}" that holds 1. If it is neither, remove it.',
            )


def _by_name(cells: list[str], names: list[str]) -> dict[str, str]:
    for index, cell in enumerate(cells):
        if cell and (index >= len(names) or not names[index]):
            raise TrafficError(
                f'"{cell}" stands in column {index + 1}, which has no name',
                fix="Name the column or remove it. Write numbers without separators, and use one delimiter throughout.",
            )
    return dict(zip(names, cells))


def _number(cells: dict[str, str], column: str) -> int:
    if not (cell := cells.get(column)):
        raise TrafficError(f'the column "{column}" is empty', fix="Fill it in, or remove the line.")
    if _NUMBER.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer() and number < 1e15:
        return int(number)
    raise TrafficError(
        f'the column "{column}" holds "{cell[:40]}", which is not a plain whole number',
        fix="Write digits alone, with no separators or units. Remove totals, and columns that are no dimension.",
    )
