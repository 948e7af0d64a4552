"""Running a bundle's blocks: each in a model of its own, or as a branch of a joined one."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphgear.base.wording import one_line
from graphgear.errors import BundleError, GraphgearError, GraphgearWarning
from graphgear.plan.reader import RECOMPILE
from graphgear.plan.schema import Joined, Plan
from graphgear.runtime.backends.contract import Loaded, ModelFile
from graphgear.runtime.models import LoadedModels

_ON = np.array(True)


class _Home(NamedTuple):
    """The model in which a block runs, and the names that its inputs and outputs have there."""

    model: ModelFile
    inputs: list[str]
    outputs: list[str]
    switches: dict[str, Any]


class Blocks:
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
        homes = [
            _Home(ModelFile(self._folder / block.file, block.light, is_alone=is_alone), block.inputs, block.outputs, {})
            for block in blocks
        ]
        for each in joined:
            model = ModelFile(self._folder / each.file, False, True, each.branches_read_weights, is_alone)
            for branch in each.branches:
                homes[branch.block] = _Home(model, branch.inputs, branch.outputs, {branch.switch: _ON})
        return homes
