"""How a long job tells its caller how far it is."""

from collections.abc import Callable

OnProgress = Callable[[str, int, int], None]


def no_progress(what: str, done: int, total: int) -> None:
    """Stands in where the caller does not ask for progress."""
