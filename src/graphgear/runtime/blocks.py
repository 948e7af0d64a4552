"""A bundle's blocks, each loaded when it is first run."""

import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.errors import BundleError, GraphgearWarning
from graphgear.plan.reading import RECOMPILE, damaged
from graphgear.plan.schema import WEIGHTS_FILE, Joined, Plan
from graphgear.runtime.backends import Backend, OnnxRuntime, Runner


class Blocks(dict[int, Runner]):
    """Block numbers to runners."""

    def __init__(self, folder: Path, plan: Plan, backend: Backend) -> None:
        self._folder = folder
        self._plan = plan
        self._backend = backend
        self._lock = threading.Lock()
        self._weights = self._weights_identity()

    def __missing__(self, index: int) -> Runner:
        with self._lock:
            if index not in self:
                self._load(index)
            return self[index]

    def _load(self, index: int) -> None:
        file, joined, backend = self._folder / self._plan.blocks[index].file, self._plan.joined, self._backend
        if self._weights_identity() != self._weights:
            raise BundleError(f"{self._folder} was replaced while a session had it open", fix="Open a new Session.")
        if joined is not None and not self and isinstance(backend, OnnxRuntime) and backend.is_cpu:
            self._load_joined(joined, backend)
        if index in self:
            return
        try:
            self[index] = backend.load(file)
        except Exception as error:  # The runtimes' exceptions share no base class.
            raise BundleError(
                f"the backend cannot load {file}: {' '.join(str(error).split())}",
                fix=f"If it lacks an operator, use another backend. If the file is damaged: {RECOMPILE.lower()}",
            ) from error

    def _load_joined(self, joined: Joined, backend: OnnxRuntime) -> None:
        file = self._folder / joined.file
        try:
            run = backend.load_joined(file)
        except Exception as error:  # Some of onnxruntime's rewrites fail only inside a branch.
            cause = " ".join(str(error).split())
            message = f"each block gets its own session, which takes more memory, as {file} does not load: {cause}"
            warnings.warn(message, GraphgearWarning, 1)
        else:
            self.update({index: _one_branch(run, joined, index) for index in range(len(joined.switches))})

    def _weights_identity(self) -> tuple[int, int]:
        try:
            status = (self._folder / WEIGHTS_FILE).stat()
        except OSError as error:
            raise damaged(self._folder, f"{WEIGHTS_FILE} cannot be read: {error.strerror}") from error
        return status.st_ino, status.st_mtime_ns


def _one_branch(run: Runner, joined: Joined, index: int) -> Runner:
    switches = {name: np.array(other == index) for other, name in enumerate(joined.switches)}
    outputs = joined.outputs[index]

    def run_branch(names: Sequence[str], feeds: dict[str, Any], options: Any) -> list[Any]:
        return run(outputs, feeds | switches, options)

    return run_branch
