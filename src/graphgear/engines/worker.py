"""Objects that live in a worker process, because an engine may abort on a model instead of raising an error.

There is one worker. It starts at the first call, which most compiles never make, and serves threads in turn. It is
replaced if it dies, and ends with its parent. A forked process starts its own.

A crash reaches the caller as `EngineFailed`, which each caller turns into a result of its own:

- A constant that was being folded stays a node.
- Measuring a node's shapes at a gear gives a `ShapeError`, and interpreting a node a `RunError`.
- In `verify`, a crash of the original is a refused request, and a crash of a gear is the verdict "differs". A crash
  while loading is a `ModelError` or a `BundleError`.
"""

import atexit
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from graphgear.engines.messages import Answer, EngineFailed, Invocation
from graphgear.engines.worker_process import WorkerEnded, WorkerProcess
from graphgear.errors import GraphgearError

Held = TypeVar("Held")
Result = TypeVar("Result")


class Hosted(Generic[Held]):
    """An object that `make` makes in the worker: at the first call, and again after a crash.

    Functions and arguments are pickled. The worker imports each function's module, which should not import onnx, as
    that takes longer than all the rest of its start.
    """

    def __init__(self, make: Callable[[], Held], *, is_safe: bool = False) -> None:
        self._is_safe = is_safe
        self._make = make
        self._key = _WORKER.new_key()
        self._made_here: Held | None = None
        weakref.finalize(self, _WORKER.release, self._key).atexit = False

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(the object, *arguments)`. Raise its `GraphgearError`, or else `EngineFailed`."""
        # In a frozen program, sys.executable would start the program itself once more.
        if self._is_safe or getattr(sys, "frozen", False) or not sys.executable:
            return self._call_here(function, arguments)
        answer = _WORKER.ask(Invocation(self._key, self._make, function, arguments))
        if answer.error is not None:
            raise answer.error
        result: Result = answer.result
        return result

    def _call_here(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        try:
            if self._made_here is None:
                self._made_here = self._make()
            return function(self._made_here, *arguments)
        except GraphgearError:
            raise
        except Exception as error:
            raise EngineFailed(str(error)) from error


def stop_worker() -> None:
    """End the worker now, if there is one. A later call starts another."""
    _WORKER.stop()


class _Worker:
    def __init__(self) -> None:
        self._keys = itertools.count()
        self._process: WorkerProcess | None = None
        self._unused_keys: deque[int] = deque()
        self._turn = threading.Lock()
        self._starting = threading.Lock()
        atexit.register(self._stop_if_idle)
        if sys.platform != "win32":
            # A fork in the middle of a start would keep pipe ends that the child knows nothing of.
            os.register_at_fork(
                before=self._starting.acquire, after_in_parent=self._starting.release, after_in_child=self._after_fork
            )

    def new_key(self) -> int:
        return next(self._keys)

    def ask(self, call: Invocation) -> Answer:
        with self._turn:
            answer = self._ask_until_fresh(call)
            self._send_releases()
        return answer

    def release(self, key: int) -> None:
        """The collector calls this at any moment, even inside `ask`, so it never waits."""
        self._unused_keys.append(key)
        if self._turn.acquire(blocking=False):
            try:
                self._send_releases()
            finally:
                self._turn.release()

    def stop(self) -> None:
        with self._turn:
            self._stop()

    def _ask_until_fresh(self, call: Invocation) -> Answer:
        """Only a fresh worker's death is blamed on the call. An older one may have been harmed before it."""
        while True:
            try:
                process = self._process or self._start()
                return process.ask(call._replace(make=None) if call.key in process.keys else call)
            except WorkerEnded as ended:
                self._stop()
                if process.is_fresh:
                    return Answer(error=EngineFailed(f"the runtime crashed ({ended})"))
            except BaseException:
                self._stop()  # After an interrupt, the next call would read this one's answer.
                raise

    def _start(self) -> WorkerProcess:
        with self._starting:
            process = self._process = WorkerProcess()
        process.wait_until_ready()
        return process

    def _stop(self) -> None:
        if self._process is not None:
            self._process.stop()
            self._process = None

    def _stop_if_idle(self) -> None:
        """If a daemon thread is still waiting for it, the worker ends when this process's pipes close."""
        if not self._turn.locked():
            self.stop()

    def _send_releases(self) -> None:
        while self._unused_keys:
            key = self._unused_keys.popleft()
            if self._process is not None:
                self._process.release(key)

    def _after_fork(self) -> None:
        """The worker stays the parent's. So does the thread whose turn it was."""
        inherited, self._process = self._process, None
        self._turn = threading.Lock()
        self._starting.release()
        if inherited is not None:
            inherited.disown()


_WORKER = _Worker()
