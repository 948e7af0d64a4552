"""Giving one model to a toolchain, and running it once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.engines.vendors.emulator import Emulator, Outline, ToolchainFailed, VendorBlock
from graphgear.files.npz import read_npz


class Task(NamedTuple):
    """The emulator runs the first sample."""

    model: Path
    outline: Outline
    samples: Sequence[Path]
    quantise: bool = False


@dataclass
class Attempt:
    block: VendorBlock | None = None
    """None if it did not compile."""
    results: list[Any] = field(default_factory=list)
    failure: str = ""


def try_task(emulator: Emulator, task: Task) -> Attempt:
    attempt, sample = Attempt(), read_npz(task.samples[0])
    try:
        attempt.block = emulator.compile(task.model, task.outline, task.samples if task.quantise else ())
        attempt.results = emulator.run(attempt.block, [sample[port.name] for port in task.outline.inputs])
    except ToolchainFailed as failure:
        attempt.failure = failure.message
    return attempt
