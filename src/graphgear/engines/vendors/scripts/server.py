"""How a script is asked and how it answers: one line of JSON each way for a step. Arrays go through a file."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Runner = Callable[["list[Any]"], "Sequence[Any]"]
"""From a block's inputs to its outputs, each in ONNX's order and layout."""


class Port(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    layout: str | None = None
    scale: float | None = None
    zero_point: int = 0


class Block:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.file = Path(fields["file"])
        """The vendor's file. Scratch files go in the current folder."""
        self.model = Path(fields["model"])
        """A self-contained ONNX file. A finished build has it only if the simulator needs it."""
        self.scheme = Path(fields["scheme"])
        """The ranges by which to quantise it, if this file exists."""
        self.inputs = [Port(*port) for port in fields["inputs"]]
        self.outputs = [Port(*port) for port in fields["outputs"]]


class Report(NamedTuple):
    on_cpu: list[str]
    """The operator of each node that the accelerator does not run."""
    inputs: list[Port]
    outputs: list[Port]
    """As the vendor's file has them."""


class Vendor:
    """What a script defines. Making one imports the toolchain. Any error is a refusal, and the script goes on."""

    version: str

    def compile(self, block: Block) -> Report:
        """Write `block.file`."""
        raise NotImplementedError

    def load(self, block: Block) -> Runner:
        """The block may have been compiled by another process."""
        raise NotImplementedError

    def free(self, block: Block) -> None:
        """Drop what is held for it besides its runner."""

    def save(self, block: Block, file: Path) -> None:
        shutil.copyfile(block.file, file)

    def share(self, blocks: list[Block], files: list[Path]) -> None:
        raise NotImplementedError("this toolchain cannot put several blocks into one binary")


class Log:
    """What the toolchain prints from the moment that this is made."""

    def __init__(self) -> None:
        self._start = self._flushed().stat().st_size

    def read(self) -> str:
        with self._flushed().open("rb") as log:
            log.seek(self._start)
            return log.read().decode(errors="replace")

    @staticmethod
    def _flushed() -> Path:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        return Path("log")


class _Steps:
    def __init__(self, make_vendor: Callable[[str], Vendor]) -> None:
        self._make_vendor = make_vendor
        self._runners: dict[Path, Runner] = {}

    def start(self, chip: str) -> str:
        self._vendor = self._make_vendor(chip)
        return self._vendor.version

    def compile(self, block: Block) -> dict[str, Any]:
        return self._vendor.compile(block)._asdict()

    def load(self, block: Block) -> None:
        self._runners[block.file] = self._vendor.load(block)

    def run(self, block: Block, arrays: str) -> None:
        with np.load(arrays) as given:
            inputs = [given[name] for name in given.files]
        np.savez(arrays, *self._runners[block.file](inputs))

    def free(self, block: Block) -> None:
        self._runners.pop(block.file, None)
        self._vendor.free(block)

    def save(self, block: Block, file: str) -> None:
        self._vendor.save(block, Path(file))

    def share(self, blocks: list[dict[str, Any]], files: list[str]) -> None:
        self._vendor.share([*map(Block, blocks)], [*map(Path, files)])


def serve(make_vendor: Callable[[str], Vendor]) -> None:
    """Answer until the input ends. `make_vendor` is given the chip."""
    # Toolchains print from native code, and start programs that would read our requests. So the descriptors are moved.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    steps = _Steps(make_vendor)
    for line in requests:
        arguments = json.loads(line)
        if "block" in arguments:
            arguments["block"] = Block(arguments["block"])
        try:
            reply = {"answer": getattr(steps, arguments.pop("step"))(**arguments)}
        except (Exception, SystemExit) as error:
            reply = {"answer": None, "refusal": _message(error)}
        sys.stdout.flush()
        answers.write("\n" + json.dumps(reply) + "\n")


def _message(error: BaseException) -> str:
    """Some toolchains put a whole traceback in a message, with the cause last."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if lines[0].startswith("Traceback") else " ".join(lines)
