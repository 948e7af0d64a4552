"""Running a toolchain's script in a process of its own, where a crash is a refusal like any other."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.errors import UsageError
from graphgear.toolchains.catalogue import Toolchain

_PACKAGE = "graphgear_scripts"
_MAX_MESSAGE = 400
_TRACE_LINES = ("at ", "---")


class Task(NamedTuple):
    """One model for the toolchain. The emulator runs its first sample, and writes the outputs to `results`."""

    model: Path
    inputs: list[str]
    outputs: list[str]
    samples: list[Path]
    results: Path


@dataclass
class Attempt:
    file: str | None = None
    """None until it is compiled."""
    on_cpu: list[str] = field(default_factory=list)
    is_simulated: bool = False
    failure: str = ""

    @property
    def is_settled(self) -> bool:
        return self.is_simulated or bool(self.failure)


@dataclass
class Driver:
    toolchain: Toolchain
    chip: str
    quantise: bool
    python: str | os.PathLike[str] | None
    timeout: float | None
    """How many seconds the toolchain may spend on one step."""
    shared_binary: bool
    version: str = ""

    def require_installed(self) -> None:
        self._run_once([], Path(), lambda _: None)

    def run(self, tasks: Sequence[Task], folder: Path, on_start: Callable[[Task], None] | None = None) -> list[Attempt]:
        """One process takes all tasks, so that they can share a binary. If it dies, another takes those left."""
        pairs = [(task, Attempt()) for task in tasks]
        while left := [(task, attempt) for task, attempt in pairs if not attempt.is_settled]:
            self._run_once(left, folder, on_start or (lambda _: None))
        return [attempt for _, attempt in pairs]

    def _run_once(self, pairs: list[tuple[Task, Attempt]], folder: Path, on_start: Callable[[Task], None]) -> None:
        blocks = [task._asdict() for task, _ in pairs]
        job = {"chip": self.chip, "quantise": self.quantise, "folder": folder.absolute(), "blocks": blocks}
        job["shared_binary"] = self.shared_binary and len(blocks) > 1
        current, is_ready = pairs[0][1] if pairs else Attempt(), False
        with closing(self._events(job)) as events:
            for event in events:
                match event:
                    case {"event": "ready", "version": version}:
                        self.version, is_ready = version, True
                    case {"event": "missing" | "ended", "message": message} if not is_ready:
                        raise UsageError(
                            f"{self.toolchain.title} does not start under {self._python()}: {message}",
                            fix=self.toolchain.install,
                        )
                    case {"event": "started", "block": number}:
                        task, current = pairs[number]
                        on_start(task)
                    case {"event": "compiled", "file": file, "on_cpu": on_cpu}:
                        current.file, current.on_cpu = file, on_cpu
                    case {"event": "simulated"}:
                        current.is_simulated = True
                    case {"event": "failed", "message": message}:
                        current.failure = _short(message)
                    case {"event": "ended", "message": message}:
                        # Each process settles a task, or `run` would never end.
                        suspects = [current, *(attempt for _, attempt in pairs)]
                        next((each for each in suspects if not each.is_settled), Attempt()).failure = message

    def _events(self, job: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
        """What the script says, and last how it ended."""
        with tempfile.TemporaryDirectory(prefix="graphgear-") as scratch, Path(scratch, "log").open("w+b") as log:
            shutil.copytree(Path(__file__).with_name("scripts"), Path(scratch, _PACKAGE))
            Path(scratch, "job.json").write_text(json.dumps(job | {"log": log.name}, default=str))
            with self._start(scratch, log) as process:
                assert process.stdout is not None
                watchdog = _Watchdog(process, self.timeout)
                try:
                    for line in iter(watchdog.read_line, b""):
                        if line.startswith(b'{"event"'):
                            yield json.loads(line)
                    code = process.wait()
                finally:
                    process.kill()
            if watchdog.has_fired:
                yield {"event": "ended", "message": f"it gave no answer in {self.timeout:g} s"}
            else:
                log.seek(0)
                yield {"event": "ended", "message": _how_it_ended(code, log.read().decode(errors="replace"))}

    def _start(self, scratch: str, log: Any) -> subprocess.Popen[bytes]:
        command = [self._python(), "-m", f"{_PACKAGE}.{self.toolchain.script}", "job.json"]
        # Our own import path would put our numpy before that of another environment.
        inherited = {} if self.python else {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        path = os.pathsep.join(filter(None, [scratch, *inherited.values()]))
        environment = {"ORT_DISABLE_TELEMETRY": "1", **os.environ, "PYTHONPATH": path}
        try:
            return subprocess.Popen(
                command, cwd=scratch, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            )
        except OSError as error:
            raise UsageError(
                f"cannot run {command[0]}: {error.strerror}",
                fix="Give --python the python program of the toolchain's environment, such as env/bin/python.",
            ) from error

    def _python(self) -> str:
        """Links are not followed: a virtual environment's python is one."""
        given = os.path.expanduser(self.python or sys.executable)  # noqa: PTH111  (A Path would drop a leading "./".)
        return str(Path(shutil.which(given) or given).absolute())


class _Watchdog:
    def __init__(self, process: subprocess.Popen[bytes], seconds: float | None) -> None:
        self._process = process
        self._seconds = seconds
        self.has_fired = False

    def read_line(self) -> bytes:
        """The process is killed if the line is too long in coming."""
        assert self._process.stdout is not None
        timer = threading.Timer(self._seconds or threading.TIMEOUT_MAX, self._fire)
        timer.start()
        try:
            return self._process.stdout.readline()
        finally:
            timer.cancel()

    def _fire(self) -> None:
        self.has_fired = True
        self._process.kill()


def _how_it_ended(code: int, log: str) -> str:
    how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    lines = [line for line in map(str.strip, log.splitlines()) if line and not line.startswith(_TRACE_LINES)]
    return _short(": ".join([f"it crashed ({how})", *lines[-1:]]))


def _short(message: str) -> str:
    return " ".join(message.split())[:_MAX_MESSAGE]
