"""Clocks, and processes of their own in which to read them."""

import gc
import multiprocessing
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    """One figure against its target."""

    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def holds(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or float("inf"))


class Failed(Exception):
    """A measurement crashed, raised or took too long."""


def cpu_seconds(work: Callable[[], object], output_folder: Path | None = None) -> float:
    """The best of three runs. Nothing that one run made is alive in the next, or is in the output folder."""
    times = []
    for _ in range(3):
        if output_folder is not None:
            shutil.rmtree(output_folder, ignore_errors=True)
            output_folder.mkdir()
        gc.collect()
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
        del result
    return min(times)


def isolated(function: Callable[..., Any], *arguments: object, timeout: float = 600) -> Any:
    context = multiprocessing.get_context("spawn")
    results, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        if not results.poll(timeout):
            raise Failed("too slow")
        result = results.recv()
    except EOFError:
        raise Failed("crashes") from None
    finally:
        process.kill()
        process.join()
    if isinstance(result, Failed):
        raise result
    return result


def _report(sender: Connection, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    try:
        sender.send(function(*arguments))
    except Exception as error:
        sender.send(Failed("fails", repr(error)[:300]))
