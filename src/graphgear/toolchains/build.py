"""`build`: a bundle through a vendor's toolchain. It is checked and repaired until it is right, or there is none."""

import os
import shutil
import tempfile
import warnings
from pathlib import Path

import msgspec

from graphgear.base.limits import DEFAULT_MAX_REPAIRS
from graphgear.base.name_groups import list_names
from graphgear.base.progress import OnProgress, no_progress
from graphgear.compiler.partition.float16_caches import with_float16_caches
from graphgear.compiler.partition.reader import read_partition
from graphgear.engines.vendors.catalogue import find_chip, find_toolchain
from graphgear.engines.vendors.emulator import Emulator, ToolchainFailed, VendorBlock
from graphgear.errors import BuildError, GraphgearWarning, UsageError
from graphgear.files.request_files import Requests, request_readers
from graphgear.plan.schema import WEIGHTS_FILE, Plan
from graphgear.probing.judge import checked_tolerance
from graphgear.targets.built_in import TARGETS
from graphgear.targets.decompositions import decompositions
from graphgear.toolchains.build_report import Build, as_checked, build_error, describe_build, with_files
from graphgear.toolchains.checking.check import Check
from graphgear.toolchains.checking.reference import Reference
from graphgear.toolchains.checking.rig import Rig
from graphgear.toolchains.checking.runners import Runners
from graphgear.toolchains.folders import staged_folder
from graphgear.toolchains.plain_blocks import built_entry, write_plan
from graphgear.toolchains.repairing.repairer import Repairer, Unrepaired
from graphgear.toolchains.sharing import share_weights


def build(
    bundle: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    chip: str | None = None,
    python: str | os.PathLike[str] | None = None,
    toolchain: str | None = None,
    requests: Requests | None = None,
    separate: bool = False,
    tolerance: float | None = None,
    max_repairs: int = DEFAULT_MAX_REPAIRS,
    timeout: float | None = None,
    progress: OnProgress | None = None,
) -> Build:
    """Compile each block that is not the host's with the toolchain of the bundle's target, which runs under `python`.

    The result is run on the emulator, on `requests` and on more that are made up. An output may be off by `tolerance`
    times its largest element, or by what other roundings explain if it is quantised. A node that fails is decomposed
    or moved to the host. If `max_repairs` do not make the build right, nothing is written, and the `BuildError` has the
    report as its `build`. With `separate`, each block gets a binary of its own even where the toolchain can share
    one.
    """
    source, progress = Path(bundle).expanduser().absolute(), progress or no_progress
    partition = read_partition(source)
    built_by = toolchain or partition.plan.target
    chosen = find_toolchain(built_by)
    if max_repairs < 0:
        raise UsageError("max_repairs must be at least 0")
    chip = find_chip(chosen, chip)
    tolerance = checked_tolerance(tolerance)
    with (
        staged_folder(Path(output).expanduser(), source) as draft,
        tempfile.TemporaryDirectory(dir=draft.parent) as scratch,
        Emulator(chosen, chip, python, timeout, scratch=Path(scratch)) as emulator,
    ):
        emulator.start()
        runners = Runners(emulator, Path(scratch))
        reference = Reference(Rig(partition, Path(scratch, "bundle"), runners), progress)
        cases = reference.cases(request_readers(requests))
        check = Check(reference, cases, tolerance, progress)
        repairer = Repairer(check, decompositions(TARGETS[str(built_by)]), max_repairs)
        unrepaired = _repair_with_float16_caches(check, repairer) if chosen.computes_in_float16 else repairer.run()
        if unrepaired is None and chip in chosen.chips_with_several_shapes and not separate:
            share_weights(check, emulator)
        result = describe_build(check, emulator, repairer.repairs)
        if unrepaired is not None:
            raise build_error(check, result, unrepaired)
        progress("writing the build", 0, 1)
        plan = _write_blocks(check, emulator, draft, may_share=chosen.shares_a_binary and not separate)
        report = msgspec.structs.replace(plan.report, checked=as_checked(result))
        write_plan(msgspec.structs.replace(plan, built_by=built_by, chip=chip, report=report), draft)
        result = with_files(result, plan, draft)
    if heavy := [node for repair in result.repairs for node in repair.heavy]:
        warnings.warn(f"heavy work left the NPU, and runs on the host: {list_names(heavy)}", GraphgearWarning, 2)
    return result


def _repair_with_float16_caches(check: Check, repairer: Repairer) -> Unrepaired | None:
    """They are tried first, so that most builds compile each block once. A repair has them in float32 to work on."""
    if _try_float16_caches(check):
        return repairer.run()
    if (unrepaired := repairer.run()) or not repairer.repairs:
        return unrepaired
    _try_float16_caches(check)
    return repairer.run()


def _try_float16_caches(check: Check) -> bool:
    """Whether the check passes with them. If not, it goes back."""
    before = check.rig.partition
    if (narrowed := with_float16_caches(before)) is before:
        return False
    check.move_to(narrowed)
    if check.first_failure() is None:
        return True
    check.move_to(before)
    return False


def _write_blocks(check: Check, emulator: Emulator, draft: Path, *, may_share: bool) -> Plan:
    rig, plan = check.rig, check.rig.plan
    programs = {rig.name_of(at): block.program for at, block in enumerate(rig.partition.blocks) if not block.on_host}
    compiled = {name: check.runners.compiled(program) for name, program in programs.items()}
    is_shared = may_share and len(compiled) > 1
    try:
        files = emulator.share(compiled, draft) if is_shared else _save_each_file(emulator, compiled, draft)
    except ToolchainFailed as failure:
        fix = "Build with --separate." if is_shared else "Build it again."
        raise BuildError(f"{emulator.toolchain.title} cannot write the checked blocks: {failure}", fix=fix) from None
    for name in (WEIGHTS_FILE, *(block.file for block in plan.blocks if block.host)):
        shutil.copyfile(rig.folder / name, draft / name)
    built = {name: (block, file.name) for (name, block), file in zip(compiled.items(), files)}
    blocks = [block if block.host else built_entry(block, *built[Path(block.file).stem]) for block in plan.blocks]
    return msgspec.structs.replace(plan, blocks=blocks, shared_binary=is_shared or len(set(files)) < len(files))


def _save_each_file(emulator: Emulator, compiled: dict[str, VendorBlock], draft: Path) -> list[Path]:
    """A file that several blocks share is named for the first of them."""
    saved: dict[Path, Path] = {}
    for name, block in compiled.items():
        if block.file not in saved:
            saved[block.file] = emulator.save(block, draft, name)
    return [saved[block.file] for block in compiled.values()]
