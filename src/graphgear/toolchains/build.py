"""`build`: a bundle's blocks through a vendor's toolchain and its emulator."""

import math
import os
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from graphgear.compiler.partition.partition import Partition
from graphgear.compiler.partition.reader import read_partition
from graphgear.core.program import Program
from graphgear.engines.vendors.catalogue import find_chip, find_toolchain
from graphgear.engines.vendors.emulator import Emulator, VendorBlock
from graphgear.errors import BuildError, UsageError
from graphgear.files.npz import write_npz
from graphgear.ir.printer import to_text
from graphgear.plan.schema import WEIGHTS_FILE, Block
from graphgear.toolchains.attempts import Attempt, Task, try_task
from graphgear.toolchains.bisection import find_culprit
from graphgear.toolchains.checks import largest_error, made_up_requests, made_up_sample
from graphgear.toolchains.export import silent
from graphgear.toolchains.folders import staged_folder
from graphgear.toolchains.plain_blocks import built_entry, outline_of, write_plain_bundle, write_plan
from graphgear.toolchains.recorder import Progress, Requests, record_inputs

_MAX_SHOWN_NODES = 8


@dataclass(frozen=True)
class BuiltBlock:
    block: str
    verdict: Literal["taken", "host", "refused"]
    file: str | None = None
    bytes: int | None = None
    on_cpu: dict[str, int] = field(default_factory=dict)
    """How many nodes of each operator the accelerator does not run."""
    largest_error: float | None = None
    """On the emulator, against onnxruntime. None if it was not run, or if the error is not a finite number."""
    inputs: Literal["recorded", "made up"] | None = None
    refusal: str = ""
    node: str = ""
    """The node that is to blame for a refusal."""
    smallest_graph: str = ""
    """The part of the block that is enough to be refused, as text without weights."""


@dataclass(frozen=True)
class Build:
    toolchain: str
    version: str
    chip: str
    blocks: list[BuiltBlock]
    bytes: int = 0
    """Of all that was written."""


def build(
    bundle: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    chip: str | None = None,
    python: str | os.PathLike[str] | None = None,
    toolchain: str | None = None,
    requests: Requests | None = None,
    max_samples: int = 100,
    quantise: bool = False,
    separate: bool = False,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Build:
    """Compile each block that is not the host's with the toolchain of the bundle's target, and run it on the emulator.

    The toolchain runs under `python`. Its inputs are recorded from `requests`, or else made up. If it refuses a block,
    nothing is written, and the `BuildError` has the report as its `build`. With `separate`, each block gets a binary
    of its own even where the toolchain can share one.
    """
    source, progress = Path(bundle).expanduser().absolute(), progress or silent
    partition = read_partition(source)
    built_by = toolchain or partition.plan.target
    chosen = find_toolchain(built_by)
    if quantise and not chosen.quantises:
        raise UsageError(f"build cannot quantise with {chosen.title}", fix="Quantise the model before you compile it.")
    shared = chosen.shares_a_binary and not separate and sum(not block.on_host for block in partition.blocks) > 1
    chip = find_chip(chosen, chip)
    with (
        staged_folder(Path(output).expanduser(), source) as draft,
        tempfile.TemporaryDirectory(dir=draft.parent) as at,
        Emulator(chosen, chip, python, timeout, scratch=Path(at)) as emulator,
    ):
        emulator.start()
        plain = Path(at)
        plan = write_plain_bundle(partition, plain, progress)
        samples = record_inputs(plain, plan, requests, plain / "recorded", max_samples, progress)
        # What a block is fed by others, such as indices, cannot be made up without them.
        is_cut = len(plan.blocks) > len(plan.gears) and not all(samples)
        pretended = made_up_requests(plan) if is_cut else None
        made_up = record_inputs(plain, plan, pretended, plain / "made-up", 1, silent, may_fail=True)
        builder = _Builder(emulator, partition, plain, draft, progress, quantise, shared)
        built = builder.build_all(plan.blocks, samples, made_up)
        result = Build(chosen.title, emulator.version, chip, built)
        _require_taken(result)
        shutil.move(plain / WEIGHTS_FILE, draft)
        blocks = [
            block if block.host else built_entry(block, builder.compiled[new.block], str(new.file))
            for block, new in zip(plan.blocks, built)
        ]
        plan = msgspec.structs.replace(plan, blocks=blocks, built_by=built_by, chip=chip, shared_binary=shared)
        write_plan(plan, draft)
        return replace(result, bytes=sum(path.stat().st_size for path in draft.iterdir() if path.is_file()))


@dataclass
class _Builder:
    emulator: Emulator
    partition: Partition
    plain: Path
    """Holds the exported blocks."""
    draft: Path
    progress: Progress
    quantise: bool
    shared: bool
    compiled: dict[str, VendorBlock] = field(default_factory=dict)

    def build_all(self, blocks: list[Block], samples: list[list[Path]], made_up: list[list[Path]]) -> list[BuiltBlock]:
        recorded = {block.file: files for block, files in zip(blocks, samples)}
        programs = {block.file: each.program for block, each in zip(blocks, self.partition.blocks)}
        tasks = [
            self._task(block, programs[block.file], *files)
            for block, *files in zip(blocks, samples, made_up)
            if not block.host
        ]
        attempts = []
        for number, task in enumerate(tasks):
            self.progress(f"building {task.model.stem}", number, len(tasks))
            attempts.append(try_task(self.emulator, task))
        taken = {task.model.stem: each.block for task, each in zip(tasks, attempts) if each.block and not each.failure}
        self.compiled = taken
        if self.shared and len(taken) == len(tasks):
            self.emulator.share(taken, self.draft)
        else:
            for name, compiled in taken.items():
                self.emulator.save(compiled, self.draft, name)
        reports = {
            task.model.name: self._refused(programs[task.model.name], task, attempt)
            if attempt.failure
            else self._taken(task, attempt, is_recorded=bool(recorded[task.model.name]))
            for task, attempt in zip(tasks, attempts)
        }
        return [reports.get(block.file) or self._left_to_host(block) for block in blocks]

    def _task(self, block: Block, program: Program, recorded: list[Path], made_up: list[Path]) -> Task:
        model, samples = self.plain / block.file, recorded or made_up
        if self.quantise and not recorded:
            raise UsageError(
                f"no request reaches {model.stem}, so it cannot be calibrated",
                fix="Give --requests that reach every gear and every branch.",
            )
        if not samples:
            samples = [model.with_suffix(".sample.npz")]
            write_npz(samples[0], made_up_sample(model).items())
        return Task(model, outline_of(program, block.inputs, block.outputs), samples, self.quantise)

    def _taken(self, task: Task, attempt: Attempt, *, is_recorded: bool) -> BuiltBlock:
        assert attempt.block is not None
        file = self.draft / attempt.block.file.name
        error = largest_error(task.model, task.samples[0], attempt.results)
        return BuiltBlock(
            task.model.stem,
            "taken",
            file.name,
            file.stat().st_size,
            dict(Counter(attempt.block.on_cpu).most_common()),
            error if math.isfinite(error) else None,
            "recorded" if is_recorded else "made up",
        )

    def _refused(self, block: Program, task: Task, attempt: Attempt) -> BuiltBlock:
        name = task.model.stem
        node, part = find_culprit(
            self.emulator, block, task, attempt, lambda nodes: self.progress(f"bisecting {name}: {nodes} nodes", 0, 1)
        )
        refusal = f"on the emulator, {attempt.failure}" if attempt.block else attempt.failure
        graph = to_text(part.main) if part.node_count <= _MAX_SHOWN_NODES else ""
        return BuiltBlock(name, "refused", refusal=refusal, node=node.describe(), smallest_graph=graph)

    def _left_to_host(self, block: Block) -> BuiltBlock:
        file = (self.plain / block.file).replace(self.draft / block.file)
        return BuiltBlock(file.stem, "host", file.name, file.stat().st_size)


def _require_taken(result: Build) -> None:
    if refused := [block for block in result.blocks if block.verdict == "refused"]:
        others = f", and {len(refused) - 1} more" if refused[1:] else ""
        error = BuildError(
            f"{result.toolchain} refuses {refused[0].block}{others}: {refused[0].refusal}",
            node=refused[0].node,
            fix="Compile with this toolchain's --target. If it stays, list the operator in the `lacks` of a Target.",
        )
        error.build = result
        raise error
