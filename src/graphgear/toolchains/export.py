"""`export`: a bundle's blocks for any converter, with calibration data."""

import os
from dataclasses import dataclass
from pathlib import Path

from graphgear.base.progress import OnProgress, no_progress
from graphgear.compiler.partition.reader import read_partition
from graphgear.engines.vendors.catalogue import TOOLCHAINS
from graphgear.files.request_files import Requests, request_readers
from graphgear.probing.dither import is_quantised
from graphgear.toolchains.folders import staged_folder
from graphgear.toolchains.plain_blocks import write_plain_bundle
from graphgear.toolchains.recorder import record_inputs
from graphgear.toolchains.schemes.writing import write_with_scheme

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
    progress: OnProgress | None = None,
) -> list[ExportedBlock]:
    """Write a folder of self-contained blocks with plain port names, and their plan. It is itself a bundle.

    `requests` are feeds, .npz files or folders of them. They are run, and up to `max_samples` of each block's inputs
    go to calibration/BLOCK/NUMBER.npz. If the target takes no Q/DQ, a folder of its name has each quantised block as
    floats, with its scheme file.
    """
    source = Path(bundle).expanduser().absolute()
    partition, progress = read_partition(source), progress or no_progress
    with staged_folder(Path(output).expanduser(), source) as draft:
        plan = write_plain_bundle(partition, draft, progress)
        if plan.target in TOOLCHAINS and TOOLCHAINS[plan.target].takes_a_scheme:
            for block, entry in zip(partition.blocks, plan.blocks):
                if not block.on_host and is_quantised(block.program):
                    (draft / plan.target).mkdir(exist_ok=True)
                    write_with_scheme(block.program, draft / plan.target / entry.file)
        feeds = (read() for read in request_readers(requests))
        samples = record_inputs(draft, plan, feeds, draft / _CALIBRATION_FOLDER, max_samples, progress)
        return [
            ExportedBlock(block.file, block.host, (draft / block.file).stat().st_size, len(files))
            for block, files in zip(plan.blocks, samples)
        ]
