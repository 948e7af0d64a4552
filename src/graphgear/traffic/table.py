"""A traffic file's table: a column for each dimension and perhaps one called count, as spreadsheets save it."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from graphgear.errors import GraphgearWarning, TrafficError
from graphgear.plan.traffic_columns import COMMENT, COUNT, LOOKS_NUMERIC, column_names

LAYOUT = "Write a line that names the columns, such as sequence_length,count, and then a line for each size."

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
# Three zeros after the mark would be a thousand in some countries, and one in others.
_WHOLE = re.compile(r"\+?(\d{1,15})([.,]0{1,2})?")
_EXPONENT = re.compile(r"\d+([.,]\d+)?[eE][-+]?\d+")


class _Header(NamedTuple):
    delimiter: str
    row: int
    names: list[str]


class _BadRow(Exception):
    """Its arguments are the cause and the way out."""


def read_table(path: Path, text: str) -> tuple[list[str], npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """The names of the columns of sizes, their rows, and the count of each row."""
    header = _best_header(path, text)
    # A log repeats few rows many times, and each is parsed once.
    distinct = Counter(map(tuple, islice(_reader(text, header.delimiter), header.row + 1, None)))
    rows = {row: cells for row in distinct if _is_data(cells := _stripped(row), header)}
    columns, table = _columns_of_numbers(header.names, list(rows.values())), []
    for row, cells in rows.items():
        try:
            table.append(_numbers(cells, header.names, columns))
        except _BadRow as fault:
            cause, fix = fault.args
            raise TrafficError(f"{path}, line {_line_of(row, text, header)}: {cause}", fix=fix) from None
    numbers, names = np.array(table, np.int64).reshape(len(rows), len(columns)), [header.names[i] for i in columns]
    repeats = np.array([distinct[row] for row in rows], float)
    counts = repeats * numbers[:, names.index(COUNT)] if COUNT in names else repeats
    if not 0 < counts.sum() < 2**53:
        raise TrafficError(f"{path} holds {'too many' if counts.any() else 'no'} requests", fix=LAYOUT)
    sizes = numbers[counts > 0][:, [column for column, name in enumerate(names) if name != COUNT]]
    return [name for name in names if name != COUNT], sizes, counts[counts > 0].astype(np.int64)


def _best_header(path: Path, text: str) -> _Header:
    """A name may hold delimiters too. So the one that sets off the column of counts wins, or else the commonest."""
    if "\0" in text[:100]:
        raise TrafficError(f"{path} is not UTF-8 text", fix='Save it as "CSV UTF-8".')
    headers = [header for mark in _DELIMITERS if (header := _find_header(text, mark))]
    if not headers:
        cause = "has no line that names its columns" if text.strip(_DELIMITERS + ' "\r\n') else "is empty"
        raise TrafficError(f"{path} {cause}", fix=LAYOUT)
    header = max(headers, key=lambda header: (COUNT in header.names, len(header.names)))
    if repeated := [name for name, times in Counter(header.names).items() if name and times > 1]:
        raise TrafficError(f'{path} has the column "{repeated[0]}" twice', fix="Keep one of them.")
    if not set(header.names) - {"", COUNT}:
        raise TrafficError(f"{path} has no column of sizes", fix=LAYOUT)
    return header


def _find_header(text: str, delimiter: str) -> _Header | None:
    """The last row of words alone before the numbers start. Any row above it is a title."""
    rows = ((index, _stripped(row)) for index, row in enumerate(_reader(text, delimiter)))
    words: list[_Header] = []
    comments: list[_Header] = []  # numpy writes the header as one.
    for index, cells in islice(((index, cells) for index, cells in rows if any(cells)), _MAX_TITLE_ROWS):
        if not any(map(_holds_numbers, cells)):
            header = _Header(delimiter, index, column_names([cells[0].removeprefix(COMMENT), *cells[1:]]))
            if COUNT in header.names:
                return header
            (comments if cells[0].startswith(COMMENT) else words).append(header)
        elif words or comments:
            break
    return next(reversed(words or comments), None)


def _holds_numbers(cell: str) -> bool:
    """Under a wrong delimiter, a row of numbers is one cell."""
    parts = [part.strip(' "') for part in re.split(f"[{_DELIMITERS}]", cell)]
    return any(parts) and all(LOOKS_NUMERIC.fullmatch(part) for part in parts if part)


def _is_data(cells: list[str], header: _Header) -> bool:
    """Files that were joined repeat their header."""
    return any(cells) and not cells[0].startswith(COMMENT) and column_names(cells) != header.names


def _columns_of_numbers(names: list[str], rows: list[list[str]]) -> list[int]:
    """A column of notes or dates, with no number in it, cannot be a dimension."""
    named = [index for index, name in enumerate(names) if name]
    sizes = [index for index in named if names[index] != COUNT]
    notes = [index for index in sizes if not any(LOOKS_NUMERIC.fullmatch(_cell(cells, index)) for cells in rows)]
    if notes == sizes:  # Then the first cell that is no number gets the blame.
        return named
    for index in notes:
        warnings.warn(f'the column "{names[index]}" holds no number, and is ignored', GraphgearWarning, 2)
    return [index for index in named if index not in notes]


def _numbers(cells: list[str], names: list[str], columns: list[int]) -> list[int]:
    for index, cell in enumerate(cells):
        if cell and not _cell(names, index):
            raise _BadRow(
                f'"{cell}" stands in column {index + 1}, which has no name',
                "Name the column or remove it. Write numbers without separators, and use one delimiter throughout.",
            )
    return [_number(names[index], _cell(cells, index)) for index in columns]


def _number(column: str, cell: str) -> int:
    if whole := _WHOLE.fullmatch(cell):
        return int(whole[1])
    if _EXPONENT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer() and number < 1e15:
        return int(number)
    if not cell:
        raise _BadRow(f'the column "{column}" is empty', "Fill it in, or remove the line.")
    raise _BadRow(
        f'the column "{column}" holds "{cell[:40]}", which is not a plain whole number',
        "Write digits alone, with no separators or units. Remove totals, and columns that are no dimension.",
    )


def _line_of(row: tuple[str, ...], text: str, header: _Header) -> int:
    reader: Any = _reader(text, header.delimiter)
    return int(next(reader.line_num for cells in islice(reader, header.row + 1, None) if tuple(cells) == row))


def _reader(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _stripped(row: list[str] | tuple[str, ...]) -> list[str]:
    """DOS ends a file with the character 26."""
    return [cell.strip().removesuffix("\x1a") for cell in row]


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""
