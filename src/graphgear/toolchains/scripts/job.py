"""What a script is asked to do, and how it answers: one line of JSON for each event, on its standard output."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


class Block:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.model = Path(fields["model"])
        """A self-contained ONNX file."""
        self.inputs: list[str] = fields["inputs"]
        self.outputs: list[str] = fields["outputs"]
        self._samples: list[str] = fields["samples"]
        self._results: str = fields["results"]

    def samples(self) -> Iterator[list[Any]]:
        """Values for the inputs, in their order. There is at least one sample."""
        for path in self._samples:
            with np.load(path) as arrays:
                yield [arrays[name] for name in self.inputs]


class Job:
    def __init__(self) -> None:
        fields = json.loads(Path(sys.argv[1]).read_bytes())
        self.chip: str = fields["chip"]
        self.quantise: bool = fields["quantise"]
        self.shared_binary: bool = fields["shared_binary"]
        self.folder = Path(fields["folder"])
        """All that a script leaves here becomes part of the build. Scratch files go in the current folder."""
        self.blocks = [Block(each) for each in fields["blocks"]]
        self._log = Path(fields["log"])
        self._log_offset = 0
        # Toolchains print from native code, so the descriptor itself is pointed at the log.
        self._events = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Whatever fails in here means that the toolchain is not installed, or not in full."""
        try:
            yield
        except Exception as error:
            self._tell(event="missing", message=_message(error))
            sys.exit()

    def ready(self, version: str) -> None:
        self._tell(event="ready", version=version)

    @contextmanager
    def attempt(self, block: Block) -> Iterator[None]:
        """An error in here is the toolchain's refusal of this block, and the script goes on."""
        self._tell(event="started", block=self.blocks.index(block))
        try:
            yield
        except (Exception, SystemExit) as error:
            self._tell(event="failed", block=self.blocks.index(block), message=_message(error))

    def printed(self) -> str:
        """What the toolchain has printed since this was last asked."""
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        with self._log.open("rb") as log:
            log.seek(self._log_offset)
            text, self._log_offset = log.read(), log.tell()
        return text.decode(errors="replace")

    def compiled(self, block: Block, file: Path, on_cpu: Sequence[str]) -> None:
        """`on_cpu` has the operator of each node that the accelerator does not run."""
        self._tell(event="compiled", block=self.blocks.index(block), file=file.name, on_cpu=list(on_cpu))

    def simulate(self, block: Block, run: Callable[[list[Any]], Sequence[Any]]) -> None:
        """`run` takes the inputs and gives the outputs, each in their order."""
        np.savez(block._results, *run(next(block.samples())))
        self._tell(event="simulated", block=self.blocks.index(block))

    def _tell(self, **event: Any) -> None:
        sys.stdout.flush()
        self._events.write(json.dumps(event) + "\n")


def _message(error: BaseException) -> str:
    """Some toolchains put a whole traceback in a message, with the cause last."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if lines[0].startswith("Traceback") else " ".join(lines)
