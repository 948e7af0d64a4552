"""Reading an iterator ahead of its consumer."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")


class _End:
    def __init__(self, error: BaseException | None) -> None:
        self.error = error


def read_ahead(items: Iterable[_Item], depth: int) -> Generator[_Item, None, None]:
    """Yield items in order while a thread reads up to `depth` more. Its exception is raised in its turn."""
    ready: queue.SimpleQueue[_Item | _End] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(depth), threading.Event()

    def read() -> None:
        try:
            iterator = iter(items)
            while room.acquire() and not abandoned.is_set():
                ready.put(next(iterator))
        except StopIteration:
            ready.put(_End(None))
        except BaseException as error:
            ready.put(_End(error))

    reader = threading.Thread(target=read, name="graphgear-stream", daemon=True)
    reader.start()
    try:
        while not isinstance(item := ready.get(), _End):
            room.release()
            yield item
        if item.error is not None:
            raise item.error
    finally:
        abandoned.set()
        room.release()
        # An iterator that waits for input cannot be interrupted. Its thread ends when that wait does.
        reader.join(timeout=0.5)
