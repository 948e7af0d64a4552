"""The names of a traffic file's columns, as its writer and its reader both understand them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from graphgear.plan.schema import Dimension

COUNT = "count"
COMMENT = "# "
INNER_PREFIX = "inner "
"""It marks the column of an inner size, whose name could pass for an input's axis."""
INNER_NAME = re.compile(rf"{INNER_PREFIX}(.+:\d.*)", re.IGNORECASE | re.DOTALL)
LOOKS_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")


def column_names(cells: Sequence[str]) -> list[str]:
    """In lower case, as a spreadsheet's user may change it. Inner sizes keep theirs, and so do axes that need it."""
    times = Counter(cell.casefold() for cell in cells)
    keeps_case = [INNER_NAME.fullmatch(cell) or (":" in cell and times[cell.casefold()] > 1) for cell in cells]
    return [cell if keeps else cell.casefold() for cell, keeps in zip(cells, keeps_case)]


def header_of(dimensions: Sequence[Dimension], inner_sizes: Iterable[str]) -> list[str]:
    """A dimension whose name would not be read back goes by its place, as INPUT:AXIS."""
    read_as = Counter([COUNT, *(dimension.name.strip().casefold() for dimension in dimensions)])

    def is_read_back(name: str) -> bool:
        has_letter = any(map(str.isalpha, name))
        is_special = LOOKS_NUMERIC.fullmatch(name) or INNER_NAME.fullmatch(name) or name.startswith(COMMENT)
        return has_letter and not is_special and read_as[name.casefold()] == 1

    names = [each.name if is_read_back(each.name.strip()) else "{}:{}".format(*each.places[0]) for each in dimensions]
    return [*names, *(INNER_PREFIX + name for name in inner_sizes), COUNT]


def quoting_for(header: Sequence[str]) -> Any:
    """The csv module quotes only for its own delimiter and line ending."""
    return csv.QUOTE_ALL if re.search(r"[;\t|\r]", "".join(header)) else csv.QUOTE_MINIMAL
