"""Clocks, and processes of their own in which to read them."""

import gc
import multiprocessing
import resource
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from graphgear.engines.worker import stop_worker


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
    """The best of three runs."""
    return min(cpu_seconds_once(work, output_folder) for _ in range(3))


def cpu_seconds_once(work: Callable[[], object], output_folder: Path | None = None) -> float:
    """Nothing that an earlier run made is alive, or is in the output folder.

    A run that needs graphgear's worker process pays for all of its life, imports included.
    """
    if output_folder is not None:
        shutil.rmtree(output_folder, ignore_errors=True)
        output_folder.mkdir()
    gc.collect()
    stop_worker()
    start = _cpu_clock()
    _kept_until_the_clock_is_read = work()
    stop_worker()  # A child's time is counted once it has ended.
    return _cpu_clock() - start


def in_turns(*works: Callable[[], object], rounds: int) -> list[float]:
    """The best wall time of each. They take turns, so that a slow spell of the machine falls on all."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            start = time.perf_counter()
            work()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def peak_bytes() -> int:
    """The peak memory of this process, plus that of each child that is alive, such as graphgear's worker."""
    this = psutil.Process()
    return sum(_peak_bytes_of(process.pid) for process in (this, *this.children(recursive=True)))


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


def _cpu_clock() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _peak_bytes_of(pid: int) -> int:
    # Not getrusage, whose peak starts from that of the parent process.
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def _report(sender: Connection, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    try:
        sender.send(function(*arguments))
    except Exception as error:
        sender.send(Failed("fails", repr(error)[:300]))
