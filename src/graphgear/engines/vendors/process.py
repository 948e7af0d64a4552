"""One process of a toolchain, as its parent sees it: starting it, asking it, and telling why it did not answer."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, cast

from graphgear.engines.messages import send
from graphgear.engines.vendors.guard import kill_group
from graphgear.engines.vendors.workspace import Workspace
from graphgear.errors import UsageError

Python = str | os.PathLike[str] | None
"""The program that has a toolchain. None is the one that runs graphgear."""

_PACKAGE = "graphgear_scripts"
_ANSWER = b'{"answer"'
_MAX_MESSAGE = 400
_TRACE_LINES = ("at ", "---")
_SECONDS_TO_END = 5


class ToolchainFailed(Exception):
    """A toolchain refused a block, crashed, or gave no answer in time."""

    def __init__(self, kind: Literal["refused", "crashed", "timed out"], step: str, message: str) -> None:
        self.kind = kind
        self.step = step
        """One of "start", "compile", "load", "run", "free", "save" and "share"."""
        self.message = " ".join(message.split())[:_MAX_MESSAGE]
        super().__init__(kind, step, self.message)

    def __str__(self) -> str:
        return self.message


class VendorProcess:
    """It leads a process group, so that what it starts is killed with it."""

    def __init__(self, script: str, python: Python, workspace: Workspace) -> None:
        self._workspace = workspace
        self.folder = Path(tempfile.mkdtemp(dir=workspace.folder))
        """Its current folder, which takes its temporary files too."""
        self._log = self.folder / "log"
        self._has_timed_out = False
        shutil.copytree(Path(__file__).with_name("scripts"), self.folder / _PACKAGE)
        self._process = self._launch(script, python)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        workspace.watch(self._process.pid)

    def ask(self, step: str, seconds: float, **arguments: Any) -> Any:
        """Raise `ToolchainFailed`. Only after a refusal can the process be asked again."""
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._time_out)
        timer.daemon = True
        log_start = self._log.stat().st_size
        timer.start()
        try:
            line = self._exchange(json.dumps({"step": step, **arguments}, default=str))
        finally:
            timer.cancel()
            timer.join()
        if self._has_timed_out:
            raise ToolchainFailed("timed out", step, f"it gave no answer in {round(seconds, 1):g} s")
        if not line.endswith(b"\n"):
            raise ToolchainFailed("crashed", step, self._how_it_ended(log_start))
        reply = json.loads(line)
        if "refusal" in reply:
            raise ToolchainFailed("refused", step, reply["refusal"])
        return reply["answer"]

    def stop(self) -> None:
        kill_group(self._process.pid)
        self._workspace.watch(0)
        self._process.wait()
        self.disown()
        shutil.rmtree(self.folder, ignore_errors=True)

    def disown(self) -> None:
        """Close this side's files, as a forked child must."""
        self._process.poll()
        self._requests.close()
        self._answers.close()

    def _launch(self, script: str, python: Python) -> subprocess.Popen[bytes]:
        command = [python_program(python), "-m", f"{_PACKAGE}.{script}"]
        # Our own import path would put our numpy before that of another environment.
        path = [str(self.folder), "" if python else os.environ.get("PYTHONPATH", "")]
        own = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "TMPDIR": str(self.folder)}
        try:
            with self._log.open("ab") as log:
                return subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, **own},
                    bufsize=0,  # A buffer and its lock would be copied by a fork.
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise UsageError(
                f"cannot run {command[0]}: {error.strerror}",
                fix="Give --python the python program of the toolchain's environment, such as env/bin/python.",
            ) from error

    def _exchange(self, request: str) -> bytes:
        """The line that answers it, or nothing if the process has ended."""
        with suppress(OSError):
            send(self._requests, memoryview(request.encode() + b"\n"))
        # Python's start-up files may print before the script has its say.
        return next((line for line in self._answers if line.startswith(_ANSWER)), b"")

    def _time_out(self) -> None:
        self._has_timed_out = True
        kill_group(self._process.pid)

    def _how_it_ended(self, log_start: int) -> str:
        try:
            code = self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return "it crashed (it closed its pipe)"
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        with self._log.open("rb") as log:
            log.seek(log_start)
            printed = log.read().decode(errors="replace").splitlines()
        lines = [line for line in map(str.strip, printed) if line and not line.startswith(_TRACE_LINES)]
        return ": ".join([f"it crashed ({how})", *lines[-1:]])


def python_program(python: Python) -> str:
    """Links are not followed: a virtual environment's python is one."""
    given = os.path.expanduser(python or sys.executable)  # noqa: PTH111  (A Path would drop a leading "./".)
    return str(Path(shutil.which(given) or given).absolute())
