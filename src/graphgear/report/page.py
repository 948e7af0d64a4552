"""The HTML report: one page that needs no network and no script."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from graphgear.base.name_groups import grouped
from graphgear.base.wording import counted, show_bytes
from graphgear.files.outputs import compiled_paths
from graphgear.files.staging import write_text
from graphgear.inspection.builds import build_facts, show_check, show_repair
from graphgear.inspection.cpu_work import cpu_work, show_counts
from graphgear.inspection.facts import stored_bytes
from graphgear.inspection.masks import mask_facts, show_range
from graphgear.inspection.quantised import show_error, show_quantised, show_share
from graphgear.inspection.static_parts import (
    codes_of,
    first_gear_operators,
    show_block,
    show_inner_size,
    show_tiles,
    static_facts,
)
from graphgear.plan.reader import read_plan
from graphgear.plan.routes import least_shapes
from graphgear.plan.schema import Code, Extent, Gear, Plan, gear_shapes
from graphgear.report import diagram
from graphgear.report.histogram import histograms
from graphgear.report.layer_chart import layer_chart
from graphgear.traffic.requests import read_traffic

_MAX_DIAGRAMS = 4


def write_report(compiled: Path, target: Path, traffic: Path | None = None, keep: Iterable[Path] = ()) -> None:
    plan = read_plan(compiled)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graphgear.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"bytes": show_bytes, "counted": counted, "number": "{:,}".format}
    environment.filters |= {"block": show_block, "inner": show_inner_size, "counts": show_counts}
    environment.filters |= {"check": show_check, "repair": show_repair, "tiles": show_tiles}
    environment.filters |= {"findings": show_quantised, "error": show_error, "share": show_share}
    stored, quantised = stored_bytes(compiled), plan.report.quantised
    page = environment.get_template("report.html").render(
        title=compiled.resolve().name,
        plan=plan,
        masks=mask_facts(plan),
        quantised=quantised,
        chart=layer_chart(quantised.layers) if quantised and quantised.layers else None,
        static=static_facts(plan),
        on_cpu=cpu_work(plan),
        build=build_facts(compiled, plan),
        nodes_after=sum(first_gear_operators(plan).values()),
        inputs=grouped(_taken(plan)),
        outputs=grouped({port.name: tuple(_given(gear, port.name) for gear in plan.gears) for port in plan.outputs}),
        operators=_operators(plan),
        stored=stored,
        # Each gear alone would hold its own graph, as it does now, and all the weights.
        separate=stored + (len(plan.gears) - 1) * (plan.weights_bytes or min(plan.report.source_bytes, stored)),
        diagrams=_diagrams(plan),
        box=(diagram.BOX_WIDTH, diagram.BOX_HEIGHT),
        histograms=histograms(read_traffic(traffic, [each.name for each in plan.dimensions]), plan) if traffic else [],
    )
    write_text(target, page, keep=[*compiled_paths(compiled), *filter(None, [traffic]), *keep])


def _operators(plan: Plan) -> list[tuple[str, int, int]]:
    before, after = plan.report.operators_before, first_gear_operators(plan)
    rows = [(name, before.get(name, 0), after.get(name, 0)) for name in sorted({*before, *after})]
    return sorted(rows, key=lambda row: -max(row[1:]))


def _diagrams(plan: Plan) -> list[dict[str, Any]]:
    """One for each form of control flow, with the gears that have it."""
    forms: dict[object, dict[int, Code]] = {}
    for number, gear in enumerate(plan.gears, 1):
        for code in codes_of(plan, gear.code, only_largest=True):
            if len(code.segments) > 1:
                form = [(segment.name, [type(step) for step in segment.steps]) for segment in code.segments]
                forms.setdefault(repr(form), {})[number] = code
    return [
        {"gears": list(codes), "layout": diagram.lay_out(codes[min(codes)], plan)}
        for codes in list(forms.values())[:_MAX_DIAGRAMS]
    ]


def _taken(plan: Plan) -> dict[str, tuple[str, ...]]:
    """By input, the shapes that each gear takes."""
    taken: dict[str, list[str]] = {port.name: [] for port in plan.inputs}
    for gear, least in zip(plan.gears, least_shapes(plan.gears, plan.routing)):
        shapes = gear_shapes(gear)
        for name, row in taken.items():
            is_masked = gear.masks is not None and bool(shapes.get(name))
            ranges = " \u00d7 ".join(map(show_range, least[name], shapes[name])) if is_masked else None
            row.append(ranges or _shape(gear.inputs[name]))
    return {name: tuple(row) for name, row in taken.items()}


def _given(gear: Gear, name: str) -> tuple[str, int | None]:
    """The shape and the bytes of one output."""
    return _shape(gear.outputs[name]), gear.outputs[name].bytes


def _shape(extent: Extent) -> str:
    if extent.shape is None:
        return "no fixed shape"
    return " \u00d7 ".join("?" if size is None else str(size) for size in extent.shape) or "scalar"
