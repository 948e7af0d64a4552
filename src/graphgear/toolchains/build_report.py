"""What `build` tells of a build, whether it is right or not."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from graphgear.base.wording import counted
from graphgear.compiler.partition.blocks import cut_out
from graphgear.engines.vendors.block_files import shipped_bytes
from graphgear.engines.vendors.emulator import WHOLE_BLOCK, Emulator
from graphgear.errors import BuildError
from graphgear.ir.printer import to_text
from graphgear.plan.findings import Checked, Repair
from graphgear.plan.schema import Plan
from graphgear.probing.dither import is_quantised
from graphgear.probing.judge import DEFAULT_TOLERANCE
from graphgear.toolchains.checking.check import Check
from graphgear.toolchains.repairing.repairer import Unrepaired

_MAX_SHOWN_NODES = 8


@dataclass(frozen=True)
class BuiltBlock:
    block: str
    verdict: Literal["taken", "host", "refused", "wrong", "unchecked"]
    """The last three are only in the report of a build that failed."""
    file: str | None = None
    bytes: int | None = None
    on_cpu: dict[str, int] = field(default_factory=dict)
    """How many nodes of each operator the accelerator does not run. If it runs none, the only key is "all"."""
    largest_error: float | None = None
    """Of the model's outputs on the emulator, over the requests that ran this block."""
    inputs: Literal["recorded", "made up"] | None = None
    """Whether any of the user's requests ran it."""
    refusal: str = ""
    """Why it is refused or wrong."""
    node: str = ""
    """The node that is to blame for that."""
    smallest_graph: str = ""
    """The part of the block that is enough to fail, as text without weights."""


@dataclass(frozen=True)
class Build:
    toolchain: str
    version: str
    chip: str
    blocks: list[BuiltBlock]
    bytes: int = 0
    """Of all that was written."""
    repairs: list[Repair] = field(default_factory=list)
    tolerance: float = DEFAULT_TOLERANCE
    given_requests: int = 0
    made_up_requests: int = 0
    near_ties: int = 0
    """On how many requests the emulator rightly chose otherwise than onnxruntime."""
    uses_npu: bool = True
    """False for a build of nncase that is not quantised. All of it runs on the chip's CPU."""


def as_checked(result: Build) -> Checked:
    """What the plan keeps of it."""
    return Checked(result.version, result.tolerance, result.given_requests, result.made_up_requests, result.repairs)


def with_files(result: Build, plan: Plan, folder: Path) -> Build:
    blocks = [
        replace(report, file=block.file, bytes=shipped_bytes(folder / block.file))
        for report, block in zip(result.blocks, plan.blocks)
    ]
    return replace(result, blocks=blocks, bytes=sum(path.stat().st_size for path in folder.iterdir() if path.is_file()))


def describe_build(check: Check, emulator: Emulator, repairs: list[Repair]) -> Build:
    given = sum(case.is_given for case in check.passed)
    blocks = [_block_report(check, number) for number in range(len(check.rig.partition.blocks))]
    return Build(
        emulator.toolchain.title,
        emulator.version,
        emulator.chip,
        blocks,
        repairs=repairs,
        tolerance=check.tolerance,
        given_requests=given,
        made_up_requests=len(check.passed) - given,
        near_ties=sum(outcome.has_near_tie for outcome in check.passed.values()),
        uses_npu=not emulator.toolchain.needs_quantising or _quantises_any(check, blocks),
    )


def _quantises_any(check: Check, reports: list[BuiltBlock]) -> bool:
    return any(
        report.verdict == "taken" and WHOLE_BLOCK not in report.on_cpu and is_quantised(block.program)
        for report, block in zip(reports, check.rig.partition.blocks)
    )


def _block_report(check: Check, number: int) -> BuiltBlock:
    name, block = check.rig.name_of(number), check.rig.partition.blocks[number]
    passed = {case: outcome for case, outcome in check.passed.items() if block.program in outcome.blocks}
    if block.on_host or not passed:
        return BuiltBlock(name, "host" if block.on_host else "unchecked")
    return BuiltBlock(
        name,
        "taken",
        on_cpu=dict(Counter(check.runners.compiled(block.program).on_cpu).most_common()),
        largest_error=max(outcome.largest_error for outcome in passed.values()),
        inputs="recorded" if any(case.is_given for case in passed) else "made up",
    )


def build_error(check: Check, result: Build, unrepaired: Unrepaired) -> BuildError:
    (case, outcome), culprit = unrepaired
    number = culprit.block if culprit else outcome.refusal.block if outcome.refusal else None
    what, node = "the model" if number is None else check.rig.name_of(number), ""
    if culprit is not None:
        program, nodes = culprit.stretch.program, culprit.stretch.nodes
        node = "" if culprit.is_hopeless else nodes[-1].describe()
        graph = to_text(cut_out(program, program.main, nodes).program.main) if len(nodes) <= _MAX_SHOWN_NODES else ""
        verdict: Literal["refused", "wrong"] = "refused" if outcome.refusal else "wrong"
        result.blocks[culprit.block] = BuiltBlock(
            what, verdict, refusal=culprit.problem, node=node, smallest_graph=graph
        )
    after = f", after {counted(len(result.repairs), 'repair')}" if result.repairs else ""
    if outcome.refusal:
        cause = f"{result.toolchain} refuses {what}{after}: {outcome.problem}"
        fix = "Raise --max-repairs, or compile for a Target that lists the operator in its `lacks`."
    elif outcome.is_rounding:
        cause = f"float16 is too coarse for {what}{after}: {outcome.problem}, and rounding alone explains that"
        enough = math.ceil(100 * outcome.excess * check.tolerance) / 100
        fix = f"If such an error does no harm, build with --tolerance {enough:g}, which this request passes."
    else:
        cause = f"{result.toolchain} computes {what} wrongly{after}: {outcome.problem}"
        way = "Raise --max-repairs"
        if culprit is not None and culprit.is_spread_out:
            way = f"The error gathers over {len(culprit.stretch.nodes)} nodes, so no one repair helps"
        fix = f"{way}. If such an error does no harm, raise --tolerance."
    error = BuildError(cause, node=node, request=case.name, fix=fix)
    error.build = result
    return error
