"""What `graphgear compile` prints when it is done."""

from pathlib import Path
from typing import Any

from graphgear.base.name_groups import grouped
from graphgear.base.wording import counted, show_bytes
from graphgear.cli.terminal import say, warn
from graphgear.engines.vendors.catalogue import TOOLCHAINS
from graphgear.inspection.cpu_work import CpuWork, cpu_work, show_counts
from graphgear.inspection.masks import MaskFacts, mask_facts
from graphgear.inspection.quantised import is_quantised, show_quantised
from graphgear.inspection.static_parts import StaticFacts, show_block, show_inner_size, show_tiles, static_facts
from graphgear.plan.routes import show_gears
from graphgear.plan.schema import Plan, gear_shapes

_MAX_LINES_SHOWN = 8


def summary(plan: Plan, output: Path, bytes_written: int) -> dict[str, Any]:
    return {
        "output": str(output),
        "gears": [gear_shapes(gear) for gear in plan.gears],
        "nodes_before": sum(plan.report.operators_before.values()),
        "nodes_after": [gear.nodes for gear in plan.gears],
        "blocks": len(plan.blocks),
        "bytes_written": bytes_written,
        "dynamic": plan.report.dynamic,
        "static": static_facts(plan),
        "on_cpu": cpu_work(plan),
        "padding": plan.padding,
        "masks": mask_facts(plan),
        "causal": plan.causal,
        "quantised": plan.report.quantised,
        "warnings": plan.report.warnings,
    }


def print_summary(plan: Plan, output: Path, bytes_written: int) -> None:
    blocks = f" in {counted(len(plan.blocks), 'block')}" if plan.blocks else ""
    say(f"Wrote {output}: {counted(len(plan.gears), 'gear')}{blocks}, {show_bytes(bytes_written)}")
    _print_section("gears", [shown or "no inputs" for shown in show_gears(plan.gears, plan.routing)])
    _print_section("nodes", [_node_counts(plan)])
    _print_section("control", [f'"{name}" is decided at run time' for name in plan.report.branches])
    _print_static(static_facts(plan))
    if on_cpu := cpu_work(plan):
        _print_cpu_work(on_cpu, plan)
    _print_section("carried", _carried(plan))
    if plan.causal:
        unless = "".join(f', unless "{name}" has a zero' for name in plan.causal.unpadded)
        _print_section("causal", [f"{plan.causal.name}: a longer prompt goes in pieces{unless}"])
    if plan.fallback and plan.masking:
        _print_section("fallback", ["what no gear serves runs on the CPU"])
    if not plan.masking:
        _print_section("sizes", [f"{each.name}: 1, and up to {each.up_to:,} in parts" for each in plan.row_by_row])
    if plan.padding:
        _print_section("padding", [f"{axis.name}: {axis.finding}" for axis in plan.padding.axes])
    if masks := mask_facts(plan):
        _print_masks(masks)
    if plan.report.quantised:
        for label, line in show_quantised(plan.report.quantised).items():
            _print_section(label, [line])


def _print_static(facts: StaticFacts) -> None:
    may_use_host = facts.host_blocks or any(inner.bound is None for inner in facts.inner_sizes)
    nothing = "nothing but light work, for the host" if may_use_host else "nothing"
    causes = [f"{entry.node}: {entry.cause}" for entry in facts.causes]
    _print_section("dynamic", [*causes, *map(show_block, facts.dynamic_blocks)] or [nothing])
    _print_section("work", [facts.verdict])
    _print_section("inner", [f"{inner.name}: {show_inner_size(inner)}" for inner in facts.inner_sizes])
    _print_section("tiles", [f"{each.name}: {show_tiles(each)}" for each in facts.tiles])
    _print_section("host", list(map(show_block, facts.host_blocks)))


def _print_cpu_work(work: CpuWork, plan: Plan) -> None:
    line = show_counts(work.operators) or "nothing that the target knows of"
    if plan.target in TOOLCHAINS and TOOLCHAINS[plan.target].needs_quantising and not is_quantised(plan):
        line = f"everything, unless it is compiled with --quantise. Then: {line}"
    _print_section("on CPU", [line])
    if work.heavy:
        warn(f"heavy work will not run on the NPU: {show_counts(work.heavy)}")


def _print_masks(masks: MaskFacts) -> None:
    _print_section("padding", [f"{name}: masks are used, as {why}" for name, why in masks.why_masked.items()])
    _print_section("sizes", list(map(str, masks.dimensions)))
    _print_section("needs", [f"{need.condition}, for {need.node}" for need in masks.requirements])
    counts = ", ".join(f"{len(nodes):,} {operator}" for operator, nodes in masks.nodes.items())
    _print_section("masked", [counts or "nothing, as no node can see the padding"])


def _carried(plan: Plan) -> list[str]:
    in_place = {name for gear in plan.gears if gear.masks and gear.code for name in gear.masks.appends}
    ways = {each.output: ", in place" if each.output in in_place else "" for each in plan.carry}
    return [label + way for label, way in grouped(ways)]


def _node_counts(plan: Plan) -> str:
    fewest, most = min(gear.nodes for gear in plan.gears), max(gear.nodes for gear in plan.gears)
    after = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    return f"{sum(plan.report.operators_before.values()):,} before, {after} after, in each gear"


def _print_section(label: str, lines: list[str]) -> None:
    if len(lines) > _MAX_LINES_SHOWN:
        lines = [*lines[:_MAX_LINES_SHOWN], f"and {len(lines) - _MAX_LINES_SHOWN} more"]
    for index, line in enumerate(lines):
        say(f"  {label if index == 0 else '':<9}{line}")
