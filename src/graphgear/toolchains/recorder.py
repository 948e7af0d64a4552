"""Recording what each block is fed while a bundle answers requests."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.base.progress import OnProgress
from graphgear.errors import RunError, UsageError
from graphgear.files.npz import write_npz
from graphgear.plan.schema import Block, Plan
from graphgear.runtime.backends.contract import Loaded, ModelFile
from graphgear.runtime.backends.on_onnxruntime import OnnxRuntime
from graphgear.runtime.session import Session


def record_inputs(
    bundle: Path,
    plan: Plan,
    requests: Iterable[Mapping[str, Any]],
    folder: Path,
    most: int,
    progress: OnProgress,
) -> list[list[Path]]:
    """Write up to `most` samples for each of a bundle's blocks. Return the files of each."""
    if most < 1:
        raise UsageError("max_samples must be at least 1")
    recorder = _Recorder(bundle, plan, folder, most)
    with Session(bundle, backend=recorder) as session:
        for number, request in enumerate(requests):
            progress(f"recording request {number + 1}", 0, 1)
            try:
                session.run(None, request)
            except RunError as error:
                error.where["request"] = f"number {number + 1}"
                raise
    return [sorted((folder / Path(block.file).stem).glob("*.npz")) for block in plan.blocks]


class _Recorder:
    """A backend that keeps an even draw from all runs of each block, however many trips a loop makes."""

    runs_joined_models = False

    def __init__(self, bundle: Path, plan: Plan, folder: Path, most: int) -> None:
        self._blocks: dict[Path | bytes, Block] = {bundle / block.file: block for block in plan.blocks}
        self._folder = folder
        self._most = most
        self._runtime = OnnxRuntime(plan, None, None, None, ())
        self._runs: Counter[str] = Counter()
        self._random = random.Random(0)

    def load(self, model: ModelFile) -> Loaded:
        loaded, block = self._runtime.load(model), self._blocks[model.source]

        def recorded(names: Sequence[str], feeds: dict[str, Any], options: Any) -> list[Any]:
            self._offer(block, [feeds.get(name) for name in block.inputs])
            return loaded.run(names, feeds, options)

        return loaded._replace(run=recorded)

    def _offer(self, block: Block, values: list[Any]) -> None:
        earlier = self._runs[block.file]
        self._runs[block.file] += 1
        place = earlier if earlier < self._most else self._random.randrange(earlier + 1)
        if place < self._most and all(isinstance(value, np.ndarray) for value in values):
            write_npz(self._folder / Path(block.file).stem / f"{place:04}.npz", zip(block.inputs, values))
