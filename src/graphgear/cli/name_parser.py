"""Finding a model's names in a flag. A name may hold the flag's own punctuation, so the model tells where it ends."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphgear.cli.terminal import warn

QUOTES = "'\"\u2018\u2019\u201c\u201d"
# A Chinese or Japanese keyboard gives the wide forms.
_PLAIN_PUNCTUATION = str.maketrans("\uff0c\uff1b\uff1a\uff5e\uff1d", ",;:~=")
_ESCAPE = re.compile(r"\\x(?P<code>[0-9a-f]{2})|\\(?P<character>[,;:=\\])")


def plain_punctuation(text: str) -> str:
    """Each character keeps its position."""
    return text.translate(_PLAIN_PUNCTUATION)


def bare(text: str) -> str:
    """Without spaces around it, and without the quotes that some shells leave on."""
    return text.strip().strip(QUOTES).strip()


class Entry(NamedTuple):
    name: str
    """As the model spells it, or as it was typed if the model lacks it."""
    value: str | None
    """None if the entry has no mark between a name and a value."""
    is_known: bool


class Names:
    """The names that one flag can take."""

    def __init__(self, known: Iterable[str], *, ignore_case: bool = False) -> None:
        self._known = set(known)
        self._ignore_case = ignore_case
        self._by_loose_form: dict[str, list[str]] = {}
        for name in self._known:
            self._by_loose_form.setdefault(self._loose_form(name), []).append(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def find(self, typed: str) -> str | None:
        """The name that is meant. Escapes are those of punctuation, and those with which we print a line break."""
        unescaped = _ESCAPE.sub(lambda escape: escape["character"] or chr(int(escape["code"], 16)), typed)
        for spelling in (typed, bare(typed), unescaped, bare(unescaped)):
            if spelling in self._known:
                return spelling
        alike = self._by_loose_form.get(self._loose_form(unescaped), [])
        return alike[0] if len(alike) == 1 else None

    def entry(self, text: str, mark: str | None = None, *, value_may_hold_mark: bool = False) -> Entry:
        """Read NAME, or NAME and a value with `mark` between them."""
        if mark is None:
            name = self.find(text)
            return Entry(name or bare(text), None, is_known=name is not None)
        cuts = _positions(text, mark)
        if not cuts:
            return Entry(bare(text), None, is_known=False)
        cuts = cuts if value_may_hold_mark else cuts[-1:]
        readings = [Entry(name, text[cut + 1 :], is_known=True) for cut in cuts if (name := self.find(text[:cut]))]
        for other in readings[1:]:
            _warn_of_other_reading(text, other.name)
        return readings[0] if readings else Entry(bare(text[: cuts[0]]), text[cuts[0] + 1 :], is_known=False)

    def entries(self, text: str, separators: str, mark: str | None = None) -> list[Entry]:
        """Read a list so that the fewest names are unknown. Where readings tie, a separator separates."""
        cuts = _positions(text, separators)
        starts, ends = [0, *(cut + 1 for cut in cuts)], [*cuts, len(text)]
        longest = 1 + max((len(_positions(name, separators)) for name in self._known), default=0)
        # The best reading from each piece on: how many of its names are unknown, and its entries.
        best: dict[int, tuple[int, list[Entry]]] = {len(starts): (0, [])}
        joined_names = []
        for first in reversed(range(len(starts))):
            piece = text[starts[first] : ends[first]]
            entry, (unknown, rest) = self.entry(piece, mark), best[first + 1]
            if entry.is_known:
                best[first] = (unknown, [entry, *rest])
            else:
                best[first] = (unknown + 1, [entry, *rest]) if bare(piece) else (unknown, rest)
            for last in range(first + 1, min(first + longest, len(starts))):
                entry, (unknown, rest) = self.entry(text[starts[first] : ends[last]], mark), best[last + 1]
                is_whole = not _positions(entry.value or "", separators)
                if entry.is_known and is_whole and _positions(entry.name, separators):
                    joined_names.append(entry.name)
                    if unknown < best[first][0]:
                        best[first] = (unknown, [entry, *rest])
        _, chosen = best[0]
        for name in joined_names:
            if not any(name in entry.name for entry in chosen):
                _warn_of_other_reading(text, name)
        return chosen

    def _loose_form(self, name: str) -> str:
        form = "".join(plain_punctuation(bare(name)).split())
        return form.casefold() if self._ignore_case else form


def _positions(text: str, characters: str) -> list[int]:
    return [match.start() for match in re.finditer(f"[{characters}]", plain_punctuation(text))]


def _warn_of_other_reading(text: str, name: str) -> None:
    escaped = re.sub(r"[,;:=\\]", r"\\\g<0>", name)
    warn(f'"{text}" can be read in two ways, and is not taken to name "{name}". To name that, write {escaped}')
