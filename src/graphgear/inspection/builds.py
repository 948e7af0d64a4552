"""What a toolchain has made of a bundle, for `build`, `inspect` and the page."""

from dataclasses import dataclass
from pathlib import Path

from graphgear.base.wording import counted
from graphgear.engines.vendors.block_files import shipped_bytes
from graphgear.engines.vendors.catalogue import TOOLCHAINS
from graphgear.inspection.quantised import is_quantised
from graphgear.plan.findings import Checked, Repair
from graphgear.plan.schema import Plan


@dataclass(frozen=True)
class BuildFacts:
    toolchain: str
    chip: str | None
    """None if the release that built it did not note this. The same holds for `checked`."""
    checked: Checked | None
    shared_binary: bool
    file_bytes: dict[str, int]
    """By the file of each block."""
    is_quantised: bool

    def __str__(self) -> str:
        version = f" {self.checked.version}" if self.checked else ""
        shared = ", with weights that its blocks share" if self.shared_binary else ""
        return f"Built by {self.toolchain}{version} for {self.chip or 'a chip that it does not name'}{shared}"


def build_facts(path: Path, plan: Plan) -> BuildFacts | None:
    if plan.built_by is None:
        return None
    title = TOOLCHAINS[plan.built_by].title if plan.built_by in TOOLCHAINS else plan.built_by
    sizes = {block.file: shipped_bytes(path / block.file) for block in plan.blocks}
    return BuildFacts(title, plan.chip, plan.report.checked, plan.shared_binary, sizes, is_quantised(plan))


def show_check(tolerance: float, given_requests: int, made_up_requests: int, is_quantised: bool) -> str:
    requests = f"{counted(given_requests, 'request')} of yours and {made_up_requests:,} made up"
    rounding = " or to what rounding to integers explains" if is_quantised else ""
    return f"Right on the emulator to within {tolerance * 100:g}%{rounding}, on {requests}"


def show_repair(repair: Repair) -> str:
    remedy = f"Rewrote {repair.node} by {repair.rewrite}" if repair.rewrite else f"Moved {repair.node} to the host"
    others = f", with {counted(repair.nodes - 1, 'other node')}" if repair.nodes > 1 else ""
    return f"{remedy}{others}: {repair.problem}"
