"""`graphgear inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphgear.base.name_groups import grouped, list_names, show_places
from graphgear.base.wording import counted, show_bytes
from graphgear.cli.common_flags import PATH, json_option
from graphgear.cli.request_flags import requests_option
from graphgear.cli.terminal import print_json, print_named_rows, print_table, progress_bar, say
from graphgear.errors import UsageError

if TYPE_CHECKING:
    from graphgear.compiler.analysis.branch_conditions import BranchCondition
    from graphgear.inspection.facts import CompiledFacts, ModelFacts
    from graphgear.inspection.inner_sizes import InnerSizeFacts
    from graphgear.inspection.masks import MaskFacts
    from graphgear.plan.schema import Extent


_MAX_ROWS = 40
_MAX_NODES_NAMED = 3


@click.command("inspect")
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--sample", type=PATH, help="A .npz file of real inputs, from which the suggested sizes are taken.")
@requests_option
@json_option
def inspect_command(path: Path, sample: Path | None, requests: tuple[Path, ...], as_json: bool) -> None:
    """Show what a model needs to compile, or what a bundle, a build or a compiled file holds.

    \b
    Example:
      graphgear inspect model.onnx
    """
    from graphgear.files.array_files import read_arrays
    from graphgear.inspection.facts import ModelFacts, inspect_compiled, inspect_model
    from graphgear.plan.reader import plan_text

    with progress_bar() as progress:
        progress("inspecting", 0, 1)
        is_compiled = path.is_dir() or (path.is_file() and plan_text(path) is not None)
        if is_compiled and (sample or requests):
            flag = "--sample" if sample else "--requests"
            raise UsageError(f"{flag} has no effect on a compiled model", fix="Give the original, or leave it out.")
        if sample and requests:
            raise UsageError("--sample and --requests both give sizes", fix="Give the sample to --requests too.")
        arrays = read_arrays(sample) if sample else None
        facts = inspect_compiled(path) if is_compiled else inspect_model(path, arrays, requests)
    if as_json:
        print_json(facts)
    elif isinstance(facts, ModelFacts):
        _print_model(path, facts, bool(requests))
    else:
        _print_compiled(path, facts)


def _print_model(path: Path, facts: "ModelFacts", has_requests: bool) -> None:
    from graphgear.core.types import show_dims

    opsets = ", ".join(f"{domain} {version}" for domain, version in facts.opsets.items())
    say(f"{path}: {counted(facts.nodes, 'node')}, {show_bytes(facts.weight_bytes)} of weights, opsets {opsets}")
    say()
    inputs = {port.name: (port.type, "has a default" if port.has_default else "") for port in facts.inputs}
    print_named_rows("Inputs", ["name", "type", ""], inputs)
    sizes = {name: show_dims(tuple(dims)) for name, dims in facts.output_sizes.items()}
    outputs = {port.name: (port.type, sizes.get(port.name, "")) for port in facts.outputs}
    print_named_rows("Outputs", ["name", "type", "sizes"], outputs)
    places = {dimension.name: (show_places(dimension.places),) for dimension in facts.free_dimensions}
    print_named_rows("Free dimensions", ["name", "where"], places)
    _print_control_flow(facts.control_flow)
    print_table("Sizes that the input shapes do not give", ["node", "cause"], facts.data_dependent_sizes.items())
    _print_inner_sizes(facts.inner_sizes)
    if facts.cache:
        say(f"The model has a cache, which a state can carry from step to step: {', '.join(facts.cache)}")
    if facts.guess:
        advice = "" if has_requests else " To take them from real inputs, add --requests."
        say(f"The sizes are a guess: {facts.guess}.{advice}")
    if facts.mask_refusal:
        say(f"Sizes between the gears cannot be served with --on-miss mask: {facts.mask_refusal}")
    if facts.tileable:
        say(f"To serve requests above the largest gear on {list_names(facts.tileable)}, add --tile.")
    if facts.command_compiles:
        say("Compile with this command:")
    else:
        say("Compile with a command like this. It fails with these sizes, and its message says why:")
    say(f"  {facts.command}")


def _print_inner_sizes(sizes: "list[InnerSizeFacts]") -> None:
    rows = [
        (
            inner.name,
            "none" if inner.bound is None else f"{inner.bound:,}",
            "" if inner.in_sample is None else f"{inner.in_sample:,}",
            inner.node,
        )
        for inner in sizes
    ]
    headers = ["name", "bound", "largest seen" if any(row[2] for row in rows) else "", "node"]
    print_table("Inner sizes, which data decides, at the suggested gears", headers, rows)


def _print_control_flow(pieces: "list[BranchCondition]") -> None:
    words = {"shape": "the input shapes", "input": "{}, which --pin can fix", "data": "the data in {}"}
    pieces = sorted(pieces, key=lambda piece: piece.decided_by == "shape")
    rows = [(words[p.decided_by].format(", ".join(p.inputs) or "a random draw"), p.node) for p in pieces[:_MAX_ROWS]]
    more = [("", f"and {len(pieces) - _MAX_ROWS} more, which --json lists")] if len(pieces) > _MAX_ROWS else []
    print_table("Control flow", ["decided by", "node"], rows + more)


def _print_compiled(path: Path, facts: "CompiledFacts") -> None:
    from graphgear.core.types import show_dims
    from graphgear.inspection.cpu_work import show_counts
    from graphgear.inspection.quantised import show_quantised
    from graphgear.inspection.static_parts import show_inner_size, show_tiles
    from graphgear.plan.routes import show_gears

    def extents(ports: Mapping[str, "Extent"]) -> str:
        shown = {
            name: f"{'?' if extent.shape is None else show_dims(tuple(extent.shape))} ({show_bytes(extent.bytes)})"
            for name, extent in ports.items()
        }
        return ", ".join(f"{label}={extent}" for label, extent in grouped(shown))

    say(f"{path}: a {facts.kind} of {counted(len(facts.gears), 'gear')}, {show_bytes(facts.bytes)}")
    say(
        f"Format {facts.format}. On a miss: {facts.on_miss}"
        + (f". Pinned: {', '.join(facts.pinned)}" if facts.pinned else "")
    )
    say(f"Work: {facts.static.verdict}")
    _print_target(facts)
    if facts.carry:
        say(f"Carried: {list_names(facts.carry)} to {list_names(facts.carry.values())}")
    say()
    if facts.quantised:
        findings = show_quantised(facts.quantised).items()
        print_table("Quantisation", ["--quantise", facts.quantised.mode], findings)
    gears = [(n, extents(gear.inputs), extents(gear.outputs), gear.nodes) for n, gear in enumerate(facts.gears, 1)]
    print_table("Gears", ["gear", "inputs", "outputs", "nodes"], gears)
    for title, ports in (("Largest input buffers", facts.inputs), ("Largest output buffers", facts.outputs)):
        largest = {port.name: (port.type, str(port.max_shape or ""), show_bytes(port.max_bytes)) for port in ports}
        print_named_rows(title, ["name", "type", "shape", "size"], largest)
    blocks = [
        (
            block.file,
            sum(block.operators.values()),
            len(block.inputs),
            len(block.outputs),
            "host" if block.host else "" if block.static else "not static",
            show_bytes(facts.build.file_bytes[block.file]) if facts.build else "",
            show_counts(block.on_cpu),
        )
        for block in facts.blocks
    ]
    more_headers = ["size" if facts.build else "", "left on the CPU" if any(row[-1] for row in blocks) else ""]
    print_table("Blocks", ["file", "nodes", "inputs", "outputs", "", *more_headers], blocks)
    inner = [(each.name, show_inner_size(each), each.node) for each in facts.static.inner_sizes]
    print_table("Inner sizes", ["name", "bound", "node"], inner)
    print_table("Tiles", ["axis", ""], [(each.name, show_tiles(each)) for each in facts.static.tiles])
    print_table("Operators", ["operator", "nodes"], facts.operators.items())
    verdicts = [
        (axis.name, "proved" if axis.proved else axis.verdict, "yes" if axis.splits else "no", axis.finding)
        for axis in facts.padding
    ]
    print_table("Padding", ["axis", "verdict", "splits", "finding"], verdicts)
    if facts.masks is not None:
        print_table(
            "Sizes that each gear takes", ["gear", "inputs"], enumerate(show_gears(facts.gears, facts.routing), 1)
        )
        _print_masks(facts.masks)
    print_table("Still dynamic", ["node", "cause"], [(entry.node, entry.cause) for entry in facts.static.causes])
    print_table("Warnings", ["warning"], [[warning] for warning in facts.warnings])


def _print_target(facts: "CompiledFacts") -> None:
    from graphgear.inspection.builds import show_check, show_repair
    from graphgear.inspection.cpu_work import show_counts

    if facts.target:
        say(f"Target: {facts.target}")
    if facts.build:
        say(str(facts.build))
    if facts.build and (checked := facts.build.checked):
        say(show_check(checked.tolerance, checked.given_requests, checked.made_up_requests, facts.build.is_quantised))
        for repair in checked.repairs:
            say(show_repair(repair))
    if facts.on_cpu and facts.on_cpu.operators:
        say(f"On the CPU: {show_counts(facts.on_cpu.operators)}")
    if facts.on_cpu and facts.on_cpu.heavy:
        say(f"Heavy work that does not run on the NPU: {show_counts(facts.on_cpu.heavy)}")


def _print_masks(masks: "MaskFacts") -> None:
    def some(nodes: list[str]) -> str:
        more = len(nodes) - _MAX_NODES_NAMED
        return ", ".join(nodes[:_MAX_NODES_NAMED]) + (f" and {more:,} more, which --json lists" if more > 0 else "")

    print_table("Masks in place of plain padding", ["axis", "reason"], masks.why_masked.items())
    print_table("Sizes that are served", ["dimension"], [[dimension] for dimension in masks.dimensions])
    print_table("Requirements", ["condition", "for"], [(need.condition, need.node) for need in masks.requirements])
    rows = [(operator, len(nodes), some(nodes)) for operator, nodes in masks.nodes.items()]
    print_table("Masked nodes", ["operator", "nodes", ""], rows)
