"""Unique names. In the IR a name is only a hint; text and ONNX need one for each value."""


class NamePool:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._last_suffix: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        """`hint` if it is free, or else `hint` with a number."""
        name, taken = hint, self.taken
        while name in taken:
            suffix = self._last_suffix[hint] = self._last_suffix.get(hint, 1) + 1
            name = f"{hint}_{suffix}"
        taken.add(name)
        return name

    def restart_numbers(self) -> None:
        """So that the next names depend only on those that are taken now."""
        self._last_suffix.clear()

    def fresh_for_all(self, hints: list[str]) -> list[str]:
        """Mostly no hint clashes, and that is quicker to see for all at once."""
        distinct = set(hints)
        if len(distinct) < len(hints) or not distinct.isdisjoint(self.taken):
            return list(map(self.fresh, hints))
        self.taken |= distinct
        return hints
