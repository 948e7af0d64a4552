"""A bundle's blocks, each loaded when it is first run."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.errors import BundleError
from graphgear.plan.reading import RECOMPILE
from graphgear.plan.schema import WEIGHTS_FILE, Plan
from graphgear.runtime.backends import Backend, OnnxRuntime, Runner
from graphgear.runtime.nesting import nest_blocks, output_name, switch_name

_OFF, _ON = np.array(False), np.array(True)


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
        plan, backend = self._plan, self._backend
        file = self._folder / plan.blocks[index].file
        try:
            if self._weights_identity() != self._weights:
                raise BundleError(f"{self._folder} was replaced while a session had it open", fix="Open a new Session.")
            if plan.blocks_nest and not self and isinstance(backend, OnnxRuntime) and backend.is_cpu:
                with suppress(Exception):  # Joining only saves memory. If it fails, the blocks run one by one.
                    model = nest_blocks([(self._folder / block.file).read_bytes() for block in plan.blocks])
                    run = backend.load_joined(model, self._folder / WEIGHTS_FILE)
                    self.update({number: self._branch(run, number) for number in range(len(plan.blocks))})
            if index not in self:
                self[index] = backend.load(file)
        except BundleError:
            raise
        except Exception as error:  # The runtimes' exceptions share no base class.
            raise BundleError(
                f"the backend cannot load {file}: {' '.join(str(error).split())}",
                fix=f"If it lacks an operator, use another backend. If the file is damaged: {RECOMPILE.lower()}",
            ) from error

    def _branch(self, run: Runner, index: int) -> Runner:
        switches = {switch_name(other): _ON if other == index else _OFF for other in range(len(self._plan.blocks))}
        outputs = [output_name(index, slot) for slot in range(len(self._plan.blocks[index].outputs))]

        def run_branch(names: Sequence[str], feeds: dict[str, Any], options: Any) -> list[Any]:
            return run(outputs, feeds | switches, options)

        return run_branch

    def _weights_identity(self) -> tuple[int, int]:
        status = (self._folder / WEIGHTS_FILE).stat()
        return status.st_ino, status.st_mtime_ns
