"""What a target or a build leaves on the CPU, for the summary, `inspect` and the page."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from graphgear.core.op import Op
from graphgear.inspection.static_parts import blocks_run, codes_of, stage_codes
from graphgear.operators.table import operator_of
from graphgear.plan.schema import Block, Code, Plan


@dataclass(frozen=True)
class CpuWork:
    """Each count is that of the gear in which it is highest."""

    operators: dict[str, int]
    """Those in host blocks, and those that the toolchain does not put on the accelerator."""
    heavy: dict[str, int]
    """The convolutions, matrix products and the like among them."""


def cpu_work(plan: Plan) -> CpuWork | None:
    """None unless there are blocks for an accelerator."""
    if not plan.blocks or not (plan.target or plan.built_by):
        return None
    most = Counter[str]()
    for gear in plan.gears:
        for codes in (codes_of(plan, gear.code, only_largest=True), stage_codes(plan, gear)):
            most |= sum(map(_on_cpu, _blocks_of(plan, codes)), Counter())
    operators = dict(most.most_common())
    return CpuWork(operators, {kind: count for kind, count in operators.items() if operator_of(Op(kind)).multiply_adds})


def show_counts(operators: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {operator}" for operator, count in operators.items())


def _blocks_of(plan: Plan, codes: list[Code]) -> list[Block]:
    return [plan.blocks[number] for code in codes for number in blocks_run(code)]


def _on_cpu(block: Block) -> Counter[str]:
    return Counter(block.operators if block.host else block.on_cpu)
