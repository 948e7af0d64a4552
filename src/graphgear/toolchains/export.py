"""`export`: a bundle's blocks for any converter, with calibration data."""

import os
from dataclasses import dataclass
from pathlib import Path

from graphgear.plan.schema import Block, Plan
from graphgear.toolchains.folders import staged_folder
from graphgear.toolchains.plain_blocks import read_bundle, write_plain_block, write_plan
from graphgear.toolchains.recorder import Progress, Requests, record_inputs

_CALIBRATION_FOLDER = "calibration"


@dataclass(frozen=True)
class ExportedBlock:
    file: str
    host: bool
    bytes: int
    samples: int
    """How many sets of inputs were recorded."""


def export(
    bundle: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    requests: Requests | None = None,
    max_samples: int = 100,
    progress: Progress | None = None,
) -> list[ExportedBlock]:
    """Write a folder of self-contained blocks with plain port names, and their plan. It is itself a bundle.

    `requests` are run, and up to `max_samples` of each block's inputs go to calibration/BLOCK/NUMBER.npz.
    """
    source = Path(bundle).expanduser().absolute()
    plan = read_bundle(source)
    with staged_folder(Path(output).expanduser(), source) as draft:
        blocks, samples = write_blocks(source, plan, draft, requests, max_samples, progress or silent)
        write_plan(source, plan, blocks, draft)
        return [
            ExportedBlock(block.file, block.host, (draft / block.file).stat().st_size, len(files))
            for block, files in zip(blocks, samples)
        ]


def write_blocks(
    bundle: Path, plan: Plan, folder: Path, requests: Requests | None, max_samples: int, progress: Progress
) -> tuple[list[Block], list[list[Path]]]:
    """Return the blocks as they were written, and the files of each one's samples."""
    blocks = []
    for number, block in enumerate(plan.blocks):
        progress("writing blocks", number, len(plan.blocks))
        blocks.append(write_plain_block(bundle, block, folder / f"block-{number:03}.onnx"))
    given = () if requests is None else requests
    return blocks, record_inputs(bundle, plan, blocks, given, folder / _CALIBRATION_FOLDER, max_samples, progress)


def silent(what: str, done: int, total: int) -> None:
    """Progress that nobody watches."""
