"""Running a build for RKNN or nncase on the vendor's simulator, which lives in a process of its own."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.engines.vendors.block_files import SIMULATOR_FOLDER, kept_model
from graphgear.engines.vendors.catalogue import find_chip, find_toolchain
from graphgear.engines.vendors.emulator import Emulator, Outline, Port, ToolchainFailed, VendorBlock
from graphgear.engines.vendors.process import Python
from graphgear.errors import BundleError, RunError, UsageError
from graphgear.plan.reader import changed_simulator_files, damaged
from graphgear.plan.schema import Block, Plan
from graphgear.runtime.backends.contract import Backend, Loaded, ModelFile
from graphgear.runtime.compiled_files import CompiledFiles


class Simulator:
    """Host blocks run on `host`."""

    runs_joined_models = False

    def __init__(self, files: CompiledFiles, host: Backend, python: Python) -> None:
        folder, plan, toolchain = files.folder, files.plan, find_toolchain(files.plan.built_by)
        assert folder is not None
        if any(block.file_ports is None for block in plan.blocks if not block.host):
            raise UsageError(
                f"{folder} was built by an earlier graphgear, and its plan lacks the types that a simulator needs",
                fix="Build it again from its bundle. On a board it runs as before.",
            )
        self._files = files
        self._host = host
        self._outlines: dict[Path, list[Outline]] = {}
        """A file that several gears share has one for each."""
        for block in plan.blocks:
            if not block.host:
                self._outlines.setdefault(folder / block.file, []).append(_outline(block, plan))
        self._dropped: list[VendorBlock] = []
        """Blocks that the session has let go. That can happen at any moment, so they are freed at the next load."""
        if toolchain.simulates_from_onnx:
            _require_kept_models(folder, plan, list(self._outlines), toolchain.title)
        # These blocks have been built and run before, so a slow step is no hang.
        self._emulator = Emulator(toolchain, find_chip(toolchain, plan.chip), python, math.inf)
        self._emulator.start()

    def load(self, model: ModelFile) -> Loaded:
        if not isinstance(model.source, Path) or model.source not in self._outlines:
            return self._host.load(model)
        while self._dropped:
            self._emulator.free(self._dropped.pop())
        name, outlines = f"{self._emulator.toolchain.title} simulator", self._outlines[model.source]
        try:
            block = self._emulator.load(model.source, outlines[0])
        except ToolchainFailed as failure:
            raise BundleError(
                f"the {name} cannot load {model.source}: {failure}",
                fix="Use the version of the toolchain that built it, or build it again.",
            ) from None

        def run(outputs: Sequence[str], feeds: dict[str, Any], _: Any) -> list[Any]:
            inputs = [feeds[port.name] for port in block.outline.inputs]
            try:
                return self._emulator.run(replace(block, outline=_outline_for(inputs, outlines)), inputs)
            except ToolchainFailed as failure:
                raise RunError(f"the {name} fails on {block.file.name}: {failure}") from None
            finally:
                self._files.require_unchanged(block.file)  # After a crash, the file is read again.

        weakref.finalize(run, self._dropped.append, block)
        return Loaded(run, {name: {"chip": self._emulator.chip}})

    def close(self) -> None:
        self._emulator.close()


def _outline(block: Block, plan: Plan) -> Outline:
    def port(name: str, type_number: int) -> Port:
        dtype, shape = plan.types[type_number].dtype, plan.types[type_number].shape
        return Port(name, dtype, None if shape is None or None in shape else tuple(size or 0 for size in shape))

    return Outline([*map(port, block.inputs, block.input_types)], [*map(port, block.outputs, block.output_types)])


def _outline_for(inputs: Sequence[Any], outlines: Sequence[Outline]) -> Outline:
    """As on a board, the input shapes choose among the gears of a file."""
    shapes = [np.shape(array) for array in inputs]
    return next((each for each in outlines if [port.shape for port in each.inputs] == shapes), outlines[0])


def _require_kept_models(folder: Path, plan: Plan, files: Sequence[Path], title: str) -> None:
    if not all(kept_model(file).is_file() for file in files):
        raise UsageError(
            f"{folder} lacks the models in {SIMULATOR_FOLDER}/, and {title}'s simulator cannot load a compiled file",
            fix="Copy that folder too, or build again, which writes it. A board does not need it.",
        )
    if changed := changed_simulator_files(folder, plan):
        raise damaged(folder, f"{changed[0]} is missing, has changed, or is from another build")
