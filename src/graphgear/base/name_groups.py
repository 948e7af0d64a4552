"""Many names as few: a decoder's sixty inputs are shown as past_key_values.*."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

_Fact = TypeVar("_Fact", bound=Hashable)

_SMALLEST_GROUP = 4
_SEPARATOR = re.compile(r"([._/])")
_STARS = re.compile(r"\*([._/]\*)+")


def grouped(facts: Mapping[str, _Fact]) -> list[tuple[str, _Fact]]:
    """Names that are numbered alike and share a fact become one entry. A star stands for the parts that differ."""
    groups: dict[object, list[str]] = {}
    for name, fact in facts.items():
        stem, *numbered = re.split(r"\d", name, maxsplit=1)
        key = (stem, tuple(_SEPARATOR.findall(name)), fact) if numbered else name
        groups.setdefault(key, []).append(name)
    labels: dict[str, str] = {}
    for names in groups.values():
        labels |= dict.fromkeys(names, _label(names)) if len(names) >= _SMALLEST_GROUP else {}
    return list(dict.fromkeys((labels.get(name, name), fact) for name, fact in facts.items()))


def list_names(names: Iterable[str]) -> str:
    return ", ".join(label for label, _ in grouped(dict.fromkeys(names)))


def _label(names: list[str]) -> str:
    columns = zip(*(_SEPARATOR.split(name) for name in names))
    return _STARS.sub("*", "".join(map(_shared_part, columns)))


def _shared_part(parts: tuple[str, ...]) -> str:
    if len(set(parts)) == 1:
        return parts[0]
    without_numbers = {re.sub(r"\d+", "*", part) for part in parts}
    return without_numbers.pop() if len(without_numbers) == 1 else "*"
