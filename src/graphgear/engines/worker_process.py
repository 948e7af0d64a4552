"""One worker process, as its parent sees it: starting it, asking it, and telling why it ended."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, cast

from graphgear.engines.messages import GREETING, Answer, Invocation, Release, decode, encode, receive, send
from graphgear.errors import UsageError

# Not multiprocessing: it imports the user's __main__ again or forks their threads, and its daemons cannot use it.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from graphgear.engines.worker_main import main; main()"
_LAST_WORDS = 200
_SECONDS_TO_END = 5


class WorkerEnded(Exception):
    """The process ended before it answered. The message says how."""


class WorkerProcess:
    """It serves one thread at a time."""

    def __init__(self) -> None:
        self.keys: set[int] = set()
        """The objects that it is known to hold."""
        self.is_fresh = True
        """Whether it has answered nothing yet."""
        try:
            self._process, self._log = _launch()
        except OSError as error:
            raise _cannot_start(str(error)) from error
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def wait_until_ready(self) -> None:
        # Python's start-up files may print before the worker has its say.
        if not any(line.endswith(GREETING) for line in self._answers):
            raise _cannot_start(self._how_it_ended(log_start=0))

    def ask(self, call: Invocation) -> Answer:
        message, log_start = encode(call), self._log.tell()
        try:
            send(self._requests, message)
            answer: Answer = decode(receive(self._answers))
        except (EOFError, OSError):
            raise WorkerEnded(self._how_it_ended(log_start)) from None
        self.is_fresh = False
        if answer.error is None:
            self.keys.add(call.key)
        return answer

    def release(self, key: int) -> None:
        self.keys.discard(key)
        with suppress(OSError):  # If it has ended, the next call finds out.
            send(self._requests, encode(Release(key)))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.disown()

    def disown(self) -> None:
        """Close this side's files. A forked child does so, or it would keep its parent's worker alive."""
        self._process.poll()  # In a forked child, this tells `Popen` that there is nothing to wait for.
        for file in (self._requests, self._answers, self._log):
            file.close()

    def _how_it_ended(self, log_start: int) -> str:
        try:
            code = self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return "it closed its pipe"
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        self._log.seek(log_start)
        words = " ".join(self._log.read().decode(errors="replace").split())
        return f"{how}: {words[-_LAST_WORDS:]}" if words else str(how)


def _launch() -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    """The process, and the file that takes what it prints."""
    with ExitStack() as unless_started:
        log = unless_started.enter_context(tempfile.TemporaryFile(buffering=0))
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *_import_path()],
            bufsize=0,  # A buffer would be copied by a fork, and written twice.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # numpy only carries arrays there, and starting its threads costs as much as importing it.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        unless_started.pop_all()
    return process, log


def _import_path() -> list[str]:
    """Where the worker finds the same packages as this process, though the current folder may have changed."""
    folders = [str(Path(entry).absolute()) for entry in sys.path if isinstance(entry, str)]
    home = str(Path(__file__).parents[2])
    return folders if home in folders else [home, *folders]


def _cannot_start(reason: str) -> UsageError:
    return UsageError(
        f"cannot start the process in which graphgear runs onnxruntime: {reason}",
        fix=f"See that {sys.executable} is a Python that can import graphgear, and that it may be started from here.",
    )
