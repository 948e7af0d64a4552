"""From a compiled model's files to a function for each gear, for a bundle and for one file."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphgear.base.wording import one_line
from graphgear.errors import BundleError, GraphgearError, GraphgearWarning, RunError, UsageError
from graphgear.plan.reader import RECOMPILE, shown
from graphgear.plan.schema import Code, Joined, Plan, code_inputs
from graphgear.runtime.backends.contract import Backend, Loaded, ModelFile
from graphgear.runtime.backends.on_openvino import OpenVino
from graphgear.runtime.compiled_files import CompiledFiles
from graphgear.runtime.executor import Executor, only_block
from graphgear.runtime.models import LoadedModels
from graphgear.runtime.server import RunGear, RunSection

_ON = np.array(True)


class Opened(Protocol):
    @property
    def gears(self) -> list[RunGear]:
        """The fallback, if there is one, comes last."""

    @property
    def run_section(self) -> RunSection | None: ...

    def load_all(self) -> None: ...

    def load_main(self) -> Loaded | None:
        """The model that does the most work, if there is any model."""

    def move_to(self, backend: Backend) -> None: ...


def open_gears(files: CompiledFiles, models: LoadedModels, max_trips: int | None) -> Opened:
    if files.folder is not None:
        return _Bundle(files, models, _BlockRunner(files.folder, files.plan, models), max_trips)
    if max_trips is not None:
        raise UsageError(
            "max_trips needs a bundle: in one file, the backend runs the loops", fix="Compile to a bundle."
        )
    return _OneFile(files, models)


class _Home(NamedTuple):
    """The model in which a block runs, and the names that its inputs and outputs have there."""

    model: ModelFile
    inputs: list[str]
    outputs: list[str]
    switches: dict[str, Any]


class _BlockRunner:
    """Runs a bundle's blocks: each in a model of its own, or as a branch of a joined one."""

    def __init__(self, folder: Path, plan: Plan, models: LoadedModels) -> None:
        self._folder = folder
        self._plan = plan
        self._models = models
        self._homes: list[_Home] = []
        self.place_blocks()

    def run(self, index: int, inputs: Iterable[Any], options: Any) -> list[Any]:
        loaded = self.load(index)
        _, names, outputs, switches = self._homes[index]
        return loaded.run(outputs, dict(zip(names, inputs), **switches), options)

    def load(self, index: int) -> Loaded:
        model = self._homes[index].model
        try:
            return self._models.get(model)
        except GraphgearError:
            raise
        except Exception as error:  # The runtimes' exceptions share no base class.
            if not model.is_joined:
                raise BundleError(
                    f"the backend cannot load {model.source!s}: {one_line(error)}",
                    fix=f"If it lacks an operator, use another backend. If the file is damaged: {RECOMPILE.lower()}",
                ) from error
            message = f"each block gets its own session, which takes more memory, as {model.source!s} does not load"
            warnings.warn(f"{message}: {one_line(error)}", GraphgearWarning, 1)
        self._homes = self._find_homes([])  # Some of onnxruntime's rewrites fail only inside a branch.
        return self.load(index)

    def place_blocks(self) -> None:
        """To be called again when the backend has changed."""
        self._homes = self._find_homes(self._plan.joined if self._models.backend.runs_joined_models else [])

    def _find_homes(self, joined: Sequence[Joined]) -> list[_Home]:
        blocks, in_branches = self._plan.blocks, {branch.block for each in joined for branch in each.branches}
        apart = [block for index, block in enumerate(blocks) if not block.light and index not in in_branches]
        is_alone = len(apart) + len(joined) == 1
        homes = []
        for block in blocks:
            model = ModelFile(self._folder / block.file, block.light, is_alone=is_alone, is_for_host=block.host)
            homes.append(_Home(model, block.inputs, block.outputs, {}))
        for each in joined:
            model = ModelFile(self._folder / each.file, False, True, each.branches_read_weights, is_alone)
            for branch in each.branches:
                homes[branch.block] = _Home(model, branch.inputs, branch.outputs, {branch.switch: _ON})
        return homes


class _Bundle:
    def __init__(self, files: CompiledFiles, models: LoadedModels, blocks: _BlockRunner, max_trips: int | None) -> None:
        self._plan = plan = files.plan
        self._models = models
        self._blocks = blocks
        names = code_inputs(plan)

        def opened(code: Code) -> RunGear:
            if (block := only_block(code)) is not None:
                return lambda feeds, options: blocks.run(block, map(feeds.get, names), options)
            executor = Executor(code, files, blocks.run, max_trips)
            return lambda feeds, options: executor([feeds.get(name) for name in names], options)

        def checked(run: RunGear, feeds: dict[str, Any], options: Any) -> list[Any]:
            results = run(feeds, options)
            files.require_weights_not_overwritten()
            return results

        section_at = cache(lambda number: Executor(plan.sections[number], files, blocks.run, max_trips))

        def run_section(number: int, inputs: list[Any], options: Any) -> list[Any]:
            results: list[Any] = section_at(number)(inputs, options)
            files.require_weights_not_overwritten()
            return results

        self.run_section: RunSection = run_section
        self.gears: list[RunGear] = [
            partial(checked, opened(gear.code)) for gear in (*plan.gears, plan.fallback) if gear and gear.code
        ]

    def load_all(self) -> None:
        for index in range(len(self._plan.blocks)):
            self._blocks.load(index)

    def load_main(self) -> Loaded | None:
        blocks = self._plan.blocks
        indices = sorted(range(len(blocks)), key=lambda index: (blocks[index].host, blocks[index].light))
        return self._blocks.load(indices[0]) if indices else None

    def move_to(self, backend: Backend) -> None:
        self._models.move_to(backend)
        self._blocks.place_blocks()


class _OneFile:
    """The file chooses the gear itself, so all gears have one function."""

    run_section = None

    def __init__(self, files: CompiledFiles, models: LoadedModels) -> None:
        self._model = ModelFile(files.source)
        self._models = models
        self._outputs = [port.name for port in files.plan.outputs]
        self._defaults = {port.name for port in files.plan.inputs if port.overridable}
        self._gear_count = len(files.plan.gears) + 1
        self.load_all()

    @property
    def gears(self) -> list[RunGear]:
        return [self._run] * self._gear_count

    def load_all(self) -> None:
        self.load_main()

    def load_main(self) -> Loaded:
        try:
            return self._models.get(self._model)
        except GraphgearError:
            raise
        except Exception as error:  # The runtimes' exceptions share no base class.
            cause = f"the backend cannot load {shown(self._model.source)}: {one_line(error)}"
            raise BundleError(cause, fix="Compile to a bundle, or use another backend or provider.") from error

    def move_to(self, backend: Backend) -> None:
        self._models.move_to(backend)

    def _run(self, feeds: dict[str, Any], options: Any) -> list[Any]:
        if self._defaults and isinstance(self._models.backend, OpenVino) and (fed := self._defaults & feeds.keys()):
            raise RunError(
                f'OpenVINO makes a constant of the default of "{min(fed)}", and would ignore the value that is fed',
                fix="Compile to a bundle, whose defaults can be fed on any backend.",
            )
        return self.load_main().run(self._outputs, feeds, options)
