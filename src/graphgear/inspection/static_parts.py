"""What of a compiled model is static, for the summary, `inspect` and the page."""

from collections import Counter
from dataclasses import dataclass

from graphgear.base.wording import counted
from graphgear.plan.findings import Dynamic, InnerFinding, TileFinding, Work
from graphgear.plan.schema import Block, Code, Gear, Plan
from graphgear.plan.steps import Call, Run

_MAX_OPERATORS_NAMED = 6


@dataclass(frozen=True)
class StaticFacts:
    share: float | None
    """Of the multiply-adds. None if there are none, or if some cannot be counted."""
    multiply_adds: Work | None
    """None if the release that compiled the model did not count them."""
    verdict: str
    inner_sizes: list[InnerFinding]
    tiles: list[TileFinding]
    host_blocks: list[Block]
    dynamic_blocks: list[Block]
    """Those of the gears that are neither static nor meant for the host."""
    causes: list[Dynamic]
    """What leaves nodes dynamic. In a bundle, a size that only the steps between blocks see is no such cause."""


def static_facts(plan: Plan) -> StaticFacts:
    work, codes = plan.report.work, [code for gear in plan.gears for code in codes_of(plan, gear.code)]
    codes += [code for gear in plan.gears for code in stage_codes(plan, gear)]
    blocks = [plan.blocks[number] for number in sorted({number for code in codes for number in blocks_run(code)})]
    dynamic = [block for block in blocks if not block.static and not block.host]
    are_all_static = bool(plan.blocks) and work is not None and not dynamic
    return StaticFacts(
        share=_share(work),
        multiply_adds=work,
        verdict=_verdict(work, "blocks" if plan.blocks else "nodes"),
        inner_sizes=plan.report.inner,
        tiles=plan.report.tiles,
        host_blocks=[block for block in blocks if block.host],
        dynamic_blocks=dynamic,
        causes=[] if are_all_static else plan.report.dynamic,
    )


def codes_of(plan: Plan, code: Code | None, *, only_largest: bool = False) -> list[Code]:
    """A gear's code, and the sections that it calls: all, or those of the largest inner gears."""
    if code is None:
        return []
    calls = [step for segment in code.segments for step in segment.steps if isinstance(step, Call)]
    called = [number for call in calls for number in (call.sections[-1:] if only_largest else call.sections)]
    return [code, *(plan.sections[number] for number in dict.fromkeys(called))]


def stage_codes(plan: Plan, gear: Gear) -> list[Code]:
    """The sections that serve a request above the gear."""
    stages = [gear.tiling.prelude, *gear.tiling.stages] if gear.tiling else []
    return [plan.sections[stage.section] for stage in stages if stage]


def first_gear_operators(plan: Plan) -> dict[str, int]:
    """In a bundle, those in its blocks, which hold no control flow."""
    codes = codes_of(plan, plan.gears[0].code, only_largest=True)
    if not codes:
        return plan.report.operators_after
    numbers = {number for code in codes for number in blocks_run(code)}
    return sum((Counter(plan.blocks[number].operators) for number in numbers), Counter())


def show_inner_size(inner: InnerFinding) -> str:
    if inner.gears:
        return f"gears {', '.join(map(str, inner.gears))}"
    return "no bound" if inner.bound is None else f"at most {inner.bound:,}"


def show_tiles(finding: TileFinding) -> str:
    if finding.obstacle:
        return f"not tiled, as {finding.obstacle}"
    overlaps = [before + after for before, after in finding.overlaps] or [0]
    least, most = min(overlaps), max(overlaps)
    overlap = str(most) if least == most else f"{least} to {most}"
    stages = counted(len(overlaps), "stage")
    return f"tiles of {finding.gear} overlap by {overlap}, in {stages}, for about {finding.work:.1f} times the work"


def show_block(block: Block) -> str:
    names = list(block.operators)
    more = f" and {len(names) - _MAX_OPERATORS_NAMED} more" if names[_MAX_OPERATORS_NAMED:] else ""
    nodes = counted(sum(block.operators.values()), "node")
    return f"{block.file}: {nodes} of {', '.join(names[:_MAX_OPERATORS_NAMED])}{more}"


def _show_share(share: float) -> str:
    """Never rounded up to all."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def blocks_run(code: Code) -> list[int]:
    return [step.block for segment in code.segments for step in segment.steps if isinstance(step, Run)]


def _share(work: Work | None) -> float | None:
    if work is None or work == Work() or (work.static and work.uncounted_nodes):
        return None
    return work.static / (work.static + work.dynamic) if work.static else 0.0


def _verdict(work: Work | None, parts: str) -> str:
    if work is None:
        return "the release that compiled this did not count the multiply-adds"
    if (share := _share(work)) is not None:
        return f"{_show_share(share)} of the multiply-adds are in static {parts}"
    if not work.uncounted_nodes:
        return "there is no convolution, matrix product or recurrent layer"
    return (
        f"an unknown share of the multiply-adds is in static {parts}: "
        f"the work of {counted(work.uncounted_nodes, 'node')} has no known bound"
    )
