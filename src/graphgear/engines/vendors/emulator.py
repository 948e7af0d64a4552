"""A vendor's compiler and emulator, in a process that lives on between calls and is replaced when it dies."""

import math
import os
import shutil
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from graphgear.engines.vendors.block_files import keep_sources, kept_model, kept_scheme
from graphgear.engines.vendors.catalogue import Toolchain
from graphgear.engines.vendors.outline import Outline, Port
from graphgear.engines.vendors.process import Python, ToolchainFailed, VendorProcess, python_program
from graphgear.engines.vendors.workspace import Workspace
from graphgear.errors import UsageError

__all__ = ["WHOLE_BLOCK", "Emulator", "FilePort", "Outline", "Port", "ToolchainFailed", "VendorBlock"]

WHOLE_BLOCK = "all"
"""In `on_cpu`, in place of the operators. nncase says this of a block that is not quantised."""

_SECONDS_TO_START = 300
_LEAST_SECONDS = 60
_SECONDS_A_NODE = 0.25
_SECONDS_A_BYTE = 2e-6
_SECONDS_A_MULTIPLY_ADD = 1e-7


class FilePort(NamedTuple):
    """A port as the vendor's runtime takes or gives it."""

    name: str
    dtype: str
    shape: list[int]
    """In the order of the layout."""
    layout: str | None = None
    """It is "NHWC" if the channels come last, and None if the axes are in ONNX's order."""
    scale: float | None = None
    zero_point: int = 0
    """With `scale`: the block has integers here, and the vendor's runtime the numbers that they stand for."""


@dataclass(eq=False)
class VendorBlock:
    """A block that the toolchain has compiled."""

    file: Path
    outline: Outline
    on_cpu: list[str] = field(default_factory=list)
    """The operator of each node that the accelerator does not run. Only `compile` finds this and the ports."""
    inputs: list[FilePort] = field(default_factory=list)
    outputs: list[FilePort] = field(default_factory=list)


class Emulator:
    """Use it in a `with` block, or `close` it. Calls from several threads take turns.

    A step that goes wrong raises `ToolchainFailed`, and all blocks stay usable: after a crash the next call starts a
    new process and loads what it needs. `timeout` is in seconds, for one step of one block. By default it grows with
    the block. Scratch files go in a new folder in `scratch`.
    """

    def __init__(
        self,
        toolchain: Toolchain,
        chip: str,
        python: Python = None,
        timeout: float | None = None,
        *,
        scratch: Path | None = None,
    ) -> None:
        self.toolchain = toolchain
        self.chip = chip
        self.version = ""
        """The toolchain's, once it has started."""
        self._python = python and python_program(python)
        self._timeout = timeout
        self._numbers = count()
        self._children = _Children(scratch)
        weakref.finalize(self, self._children.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Raise `UsageError` if the toolchain is not installed. Any other call does this by itself."""
        with self._children.lock:
            if self._children.process is not None:
                return
            self._children.launch(self.toolchain.script, self._python)
            try:
                self.version = self._ask("start", _SECONDS_TO_START, chip=self.chip)
            except ToolchainFailed as failure:
                self._children.stop_process()
                raise UsageError(
                    f"{self.toolchain.title} does not start under {python_program(self._python)}: {failure}",
                    fix=self.toolchain.install,
                ) from None

    def compile(self, model: Path, outline: Outline, scheme: Path | None = None) -> VendorBlock:
        """`model` is a self-contained ONNX file. `scheme` has its ranges, for a toolchain that takes them so.

        The files are copied, so the caller may delete them. The result is in the scratch folder until it is freed.
        """
        with self._children.lock:
            folder = self._children.workspace().folder / f"block-{next(self._numbers)}"
            block = VendorBlock(folder / f"{model.stem}{self.toolchain.suffix}", outline)
            try:
                keep_sources(block.file, model, scheme)
                report = self._ask_about(block, "compile")
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        block.on_cpu = report["on_cpu"]
        block.inputs, block.outputs = ([FilePort(*port) for port in report[side]] for side in ("inputs", "outputs"))
        return block

    def load(self, file: Path, outline: Outline) -> VendorBlock:
        """A block of a finished build. Its files must stay in place, as it is loaded again after a crash."""
        block = VendorBlock(file.absolute(), outline)
        with self._children.lock:
            self._require_loaded(block)
        return block

    def run(self, block: VendorBlock, inputs: Sequence[Any]) -> list[Any]:
        """The inputs and the results have ONNX's order, types and layout, whatever the vendor's file has."""
        with self._children.lock:
            self._require_loaded(block)
            assert self._children.process is not None
            arrays = self._children.process.folder / "arrays.npz"
            np.savez(arrays, *inputs)
            self._ask_about(block, "run", arrays=arrays)
            try:
                with np.load(arrays) as results:
                    return _as_declared([results[name] for name in results.files], block.outline.outputs)
            except ToolchainFailed:
                self._children.stop_process()  # It may have written past a buffer, and would crash on a sound block.
                raise

    def save(self, block: VendorBlock, folder: Path, name: str) -> Path:
        """Write all that a build needs of a compiled block. Return the file for the plan: `name` and a suffix."""
        file = folder.absolute() / f"{name}{self.toolchain.suffix}"
        with self._children.lock:
            self._ask_about(block, "save", file=file)
        if self.toolchain.simulates_from_onnx:
            keep_sources(file, kept_model(block.file))
        return file

    def share(self, blocks: Mapping[str, VendorBlock], folder: Path) -> list[Path]:
        """As `save`, for compiled blocks by name, with one binary and one copy of the weights for all of them.

        Sharing is part of compiling, so each block is compiled a second time.
        """
        files = [folder.absolute() / f"{name}{self.toolchain.suffix}" for name in blocks]
        with self._children.lock:
            self.start()
            try:
                seconds = sum(map(self._time_limit, blocks.values()))
                self._ask("share", seconds, blocks=[*map(_described, blocks.values())], files=files)
            except ToolchainFailed:
                self._children.stop_process()  # It holds a part of a binary, to which the next would be added.
                raise
        return files

    def free(self, block: VendorBlock) -> None:
        """Give back its memory, and the scratch files of one that was compiled here."""
        with self._children.lock:
            self._children.loaded.discard(block.file)
            try:
                if self._children.process is not None:
                    self._ask_about(block, "free")
            except ToolchainFailed:
                self._children.stop_process()
            if block.file.parent.parent == self._children.workspace().folder:
                shutil.rmtree(block.file.parent, ignore_errors=True)

    def close(self) -> None:
        """Kill the toolchain and all that it started, and remove the scratch files."""
        with self._children.lock:
            self._children.close()

    def _require_loaded(self, block: VendorBlock) -> None:
        if block.file not in self._children.loaded:
            self._ask_about(block, "load")
            self._children.loaded.add(block.file)

    def _ask_about(self, block: VendorBlock, step: str, **arguments: Any) -> Any:
        self.start()
        return self._ask(step, self._time_limit(block), block=_described(block), **arguments)

    def _ask(self, step: str, seconds: float, **arguments: Any) -> Any:
        assert self._children.process is not None
        try:
            return self._children.process.ask(step, seconds, **arguments)
        except BaseException as error:  # After an interrupt, too, it is in the middle of a step.
            if not (isinstance(error, ToolchainFailed) and error.kind == "refused"):
                self._children.stop_process()
            raise

    def _time_limit(self, block: VendorBlock) -> float:
        if self._timeout is not None:
            return self._timeout
        outline, source = block.outline, next(filter(Path.exists, [kept_model(block.file), block.file]), None)
        ports = sum(4 * math.prod(port.shape or ()) for port in (*outline.inputs, *outline.outputs))
        size = ports + (source.stat().st_size if source else 0)
        a_run = ports * _SECONDS_A_BYTE + outline.multiply_adds * _SECONDS_A_MULTIPLY_ADD
        return _LEAST_SECONDS + outline.nodes * _SECONDS_A_NODE + size * _SECONDS_A_BYTE + a_run


class _Children:
    """All that an emulator must clear up. It is apart from it, so that this can be done when that is collected."""

    def __init__(self, scratch: Path | None) -> None:
        self.lock = threading.RLock()
        self.process: VendorProcess | None = None
        self.loaded: set[Path] = set()
        self._scratch = scratch
        self._workspace: Workspace | None = None
        _ALL_CHILDREN.add(self)

    def workspace(self) -> Workspace:
        self._workspace = self._workspace or Workspace(self._scratch)
        return self._workspace

    def launch(self, script: str, python: Python) -> None:
        self.process = VendorProcess(script, python, self.workspace())

    def stop_process(self) -> None:
        process, self.process, self.loaded = self.process, None, set()
        if process is not None:
            process.stop()

    def close(self) -> None:
        workspace, self._workspace = self._workspace, None
        try:
            self.stop_process()
        finally:
            if workspace is not None:
                workspace.remove()

    def leave_to_parent(self) -> None:
        """After a fork. This process starts a toolchain of its own if it needs one."""
        for child in filter(None, [self.process, self._workspace]):
            child.disown()
        self.lock, self.process, self.loaded, self._workspace = threading.RLock(), None, set(), None


_ALL_CHILDREN: weakref.WeakSet[_Children] = weakref.WeakSet()


def _after_fork() -> None:
    for children in _ALL_CHILDREN:
        children.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _described(block: VendorBlock) -> dict[str, Any]:
    """The fields of a script's `Block`."""
    files = {"file": block.file, "model": kept_model(block.file), "scheme": kept_scheme(block.file)}
    return files | {"inputs": block.outline.inputs, "outputs": block.outline.outputs}


def _as_declared(results: list[Any], ports: Sequence[Port]) -> list[Any]:
    """Emulators change element types, and add or drop axes of 1."""
    if len(results) != len(ports):
        raise ToolchainFailed("refused", "run", f"it gave {len(results)} outputs for {len(ports)}")
    for result, port in zip(results, ports):
        if port.shape is not None and result.size != math.prod(port.shape):
            shapes = f"{list(result.shape)}, not {list(port.shape)}"
            raise ToolchainFailed("refused", "run", f"it gave {port.name} the shape {shapes}")
    with np.errstate(all="ignore"):
        typed = [result.astype(port.dtype, copy=False) for result, port in zip(results, ports)]
    return [result if port.shape is None else result.reshape(port.shape) for result, port in zip(typed, ports)]
