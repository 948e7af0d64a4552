"""Many names as few: a decoder's sixty inputs are shown as past_key_values.*."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

_Fact = TypeVar("_Fact", bound=Hashable)

_SMALLEST_GROUP = 4
SEPARATOR = re.compile(r"([._/])")
_STARS = re.compile(r"\*([._/]\*)+")


def group_labels(facts: Mapping[str, Hashable]) -> dict[str, str]:
    """A label for each name. Names that are numbered alike and share a fact get one, with a star where they differ."""
    groups: dict[object, list[str]] = {}
    for name, fact in facts.items():
        stem, *numbered = re.split(r"\d", name, maxsplit=1)
        key = (stem, tuple(SEPARATOR.findall(name)), fact) if numbered else name
        groups.setdefault(key, []).append(name)
    labels = {name: name for name in facts}
    for names in groups.values():
        if len(names) >= _SMALLEST_GROUP:
            labels |= dict.fromkeys(names, _label(names))
    return labels


def grouped(facts: Mapping[str, _Fact]) -> list[tuple[str, _Fact]]:
    """One entry for each label, with its fact."""
    return list(dict.fromkeys((label, facts[name]) for name, label in group_labels(facts).items()))


def list_names(names: Iterable[str]) -> str:
    return ", ".join(label for label, _ in grouped(dict.fromkeys(names)))


def show_places(places: Iterable[tuple[str, int]]) -> str:
    """Axes of inputs, such as "axis 0 of tokens, past.*"."""
    by_axis: dict[int, list[str]] = {}
    for name, axis in places:
        by_axis.setdefault(axis, []).append(name)
    return "; ".join(f"axis {axis} of {list_names(names)}" for axis, names in by_axis.items())


def _label(names: list[str]) -> str:
    columns = zip(*(SEPARATOR.split(name) for name in names))
    return _STARS.sub("*", "".join(map(_shared_part, columns)))


def _shared_part(parts: tuple[str, ...]) -> str:
    if len(set(parts)) == 1:
        return parts[0]
    without_numbers = {re.sub(r"\d+", "*", part) for part in parts}
    return without_numbers.pop() if len(without_numbers) == 1 else "*"
