"""`graphgear compile`."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

import graphgear
from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT
from graphgear.base.wording import counted, show_bytes
from graphgear.cli import shape_flags
from graphgear.cli.running import DIFFERENT, print_verification
from graphgear.cli.terminal import PATH, json_option, print_json, progress_bar, say, warn
from graphgear.errors import GearError, UsageError

if TYPE_CHECKING:
    from graphgear.plan.schema import Plan

_MAX_SHOWN = 8


# fmt: off
@click.command("compile")
@click.argument("source", metavar="MODEL", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, required=True, help="A .onnx file, or any other path for a bundle.")
@click.option("--dim", multiple=True, metavar="NAME=N,N", help="Sizes of a free dimension. Several give their product.")
@click.option("--gear", multiple=True, metavar="NAME=N,NAME=N", help="One gear, by its free dimensions. Repeat it.")
@click.option("--input-shape", multiple=True, metavar="NAME:N,-1;...", help="Input shapes, with -1 where a size moves.")
@click.option("--dynamic-dims", metavar="N,N;N,N", help="A row a gear, with one size for each -1.")
@click.option("--dynamic-batch-size", metavar="N,N", help="A size a gear, for the -1 on axis 0.")
@click.option("--dynamic-image-size", metavar="H,W;H,W", help="A height and a width a gear.")
@click.option("--input-format", type=click.Choice(["NCHW", "NHWC", "ND"], False), help="Where an image has those two.")
@click.option("--traffic", type=PATH, help="Choose the gears from this traffic file, as `plan` does.")
@click.option("--gears", type=click.IntRange(1), help="How many gears to choose from the traffic.  [default: 4]")
@click.option("--pin", multiple=True, metavar="NAME=VALUE", help="Fix an input to a value or .npy file, and remove it.")
@click.option("--freeze-defaults", is_flag=True, help="Treat initializers that are also inputs as constants.")
@click.option("--out-nodes", multiple=True, metavar="NAME;NODE:0", help="Cut the graph at these outputs.")
@click.option("--on-miss", type=click.Choice(["error", "pad", "dynamic"], False), default="error", show_default=True,
              help="What a request that matches no gear gets.")
@click.option("--pad-value", multiple=True, metavar="NAME=VALUE", help="Pad this input with a value other than 0.")
@click.option("--pad-anyway", is_flag=True, help="Pad even where the test shows that it changes results.")
@click.option("--sample", type=PATH, help="A .npz file of real inputs, for the padding test and for --verify.")
@click.option("--fold-limit", type=click.IntRange(0), default=DEFAULT_FOLD_LIMIT, show_default=True, metavar="BYTES",
              help="The largest tensor that a fold may make.")
@click.option("--no-fold", multiple=True, metavar="OP", help="Never fold this operator.")
@click.option("--unroll-limit", type=click.IntRange(0), default=DEFAULT_UNROLL_LIMIT, show_default=True,
              metavar="TRIPS", help="Lower a longer loop instead of unrolling it.")
@click.option("--verify", is_flag=True, help="Compare every gear with the original, and exit 1 if one differs.")
@click.option("--report", type=PATH, is_flag=False, flag_value=Path("report.html"), metavar="[FILE]",
              help="Write a report as one HTML page, by default report.html.")
@click.option("--dump", type=PATH, metavar="DIR", help="Write numbered stages of the compile here.")
@click.option("--dump-stages", default="main", show_default=True, metavar="NAMES",
              help="all, main, first, final, or any of imported, prepared, simplified, shared, gear and lowered.")
@click.option("--dump-detail", type=click.Choice(["weights", "no-weights", "structure"], False), default="weights",
              show_default=True, help="What the dumps hold.")
@click.option("--dump-max-files", type=click.IntRange(0), default=100, show_default=True, help="Dump no more files.")
@click.option("--dump-max-bytes", type=click.IntRange(0), default=256 << 20, show_default=True,
              help="Skip a dump that is larger.")
@click.option("--model", type=PATH, help="MODEL, as ATC spells it.")
@click.option("--framework", type=click.Choice(["5"]), help="ATC's number for ONNX.")
@click.option("--soc-version", help="Accepted for ATC's sake, and ignored.")
@json_option
def compile_command(**given: Any) -> None:
    """Compile a model into one static gear for each listed shape.

    \b
    Examples:
      graphgear compile model.onnx -o model.gears --dim batch_size=1 --dim sequence_length=16,32,64
      graphgear compile det.onnx -o out.onnx --input-shape "x:1,3,-1,-1" --dynamic-image-size "320,320;640,640"
    """
    from graphgear.cli.array_files import read_arrays
    from graphgear.files.staging import require_apart
    from graphgear.plan.reading import read_plan

    flags = SimpleNamespace(**given)
    if (flags.source is None) == (flags.model is None):
        raise UsageError("one model is needed", fix="Give its path: graphgear compile model.onnx -o model.gears")
    if flags.soc_version:
        warn("--soc_version means nothing here, and is ignored: gears are standard ONNX, for any device")
    model, output = flags.source or flags.model, flags.output
    inputs = [path for path in (model, flags.traffic, flags.sample) if path]
    require_apart(output, inputs)
    sample = read_arrays(flags.sample) if flags.sample else None
    with progress_bar() as progress:
        compiled = graphgear.compile(model, sample=sample, progress=progress, **_arguments(flags, model))
        progress("writing", 0, 1)
        written = compiled.save(output)
        verification = graphgear.verify(model, output, sample=sample, progress=progress) if flags.verify else None
    if flags.report:
        from graphgear.reports.page import write_report

        write_report(output, flags.report, flags.traffic, keep=[*inputs, *compiled.programs[0].sources])
    plan = read_plan(output)
    if flags.as_json:
        print_json(_summary(plan, output, written) | {"verification": verification})
    else:
        _print_summary(plan, output, written)
        if verification is not None:
            say()
            print_verification(verification)
    if verification is not None and not verification.passed:
        sys.exit(DIFFERENT)
# fmt: on


def _arguments(flags: SimpleNamespace, model: Path) -> dict[str, Any]:
    def values(texts: list[str], flag: str, example: str) -> dict[str, Any]:
        given = shape_flags.parse_assignments(texts, flag, example)
        return {name: shape_flags.parse_value(text) for name, text in given.items()}

    stages = shape_flags.entries(flags.dump_stages.lower(), ",;")
    dump_limits = (flags.dump_detail, flags.dump_max_files, flags.dump_max_bytes)
    return {
        "gears": _shapes(flags, model),
        "dims": _named_sizes(flags),
        "pin": values(flags.pin, "--pin", "sr=16000"),
        "freeze_defaults": flags.freeze_defaults,
        "outputs": [name for text in flags.out_nodes for name in shape_flags.entries(text)] or None,
        "fold_limit": flags.fold_limit,
        "no_fold": [name for text in flags.no_fold for name in shape_flags.entries(text, ",;")],
        "unroll_limit": flags.unroll_limit,
        "on_miss": flags.on_miss,
        "pad_values": values(flags.pad_value, "--pad-value", "input_ids=1"),
        "pad_anyway": flags.pad_anyway,
        "dump": flags.dump and graphgear.DumpOptions(flags.dump, stages, *dump_limits),
    }


def _shapes(flags: SimpleNamespace, model: Path) -> list[shape_flags.Template]:
    template = shape_flags.parse_input_shape(flags.input_shape)
    lists = [flags.dynamic_dims, flags.dynamic_batch_size, flags.dynamic_image_size]
    if lists.count(None) == len(lists):
        return [template]
    if lists.count(None) < len(lists) - 1:
        raise GearError(
            "only one of --dynamic-dims, --dynamic-batch-size and --dynamic-image-size can be given",
            fix="--dynamic-dims can say all that the other two can.",
        )
    template = template or _declared_template(model)
    if flags.dynamic_dims is not None:
        return shape_flags.dynamic_dims_gears(template, flags.dynamic_dims)
    if flags.dynamic_batch_size is not None:
        return shape_flags.batch_gears(template, flags.dynamic_batch_size)
    return shape_flags.image_gears(template, flags.dynamic_image_size, flags.input_format)


def _declared_template(model: Path) -> shape_flags.Template:
    return {
        parameter.name: [size if isinstance(size, int) else -1 for size in parameter.type.dims]
        for parameter in graphgear.load(model).main.parameters
        if isinstance(parameter.type, graphgear.ir.TensorType) and parameter.type.dims and parameter.default is None
    }


def _named_sizes(flags: SimpleNamespace) -> list[dict[str, int]]:
    """Every row of --gear or of the traffic's plan, with every combination of --dim."""
    from graphgear.compiler.gears import expand_dims, require_few_gears

    rows = [shape_flags.parse_gear(text) for text in flags.gear] or [{}]
    if flags.traffic:
        if flags.gear:
            raise GearError("--traffic and --gear both list the gears", fix="Give one of them.")
        rows = graphgear.choose_gears(flags.traffic, flags.gears or 4).gears
        if flags.on_miss == "error":
            warn("requests between the planned gears will be refused. To serve them, add --on-miss pad")
    elif flags.gears:
        raise UsageError("--gears needs --traffic", fix="To list the gears yourself, use --dim or --gear.")
    dims = shape_flags.parse_dims(flags.dim)
    if twice := [name for name in dims if any(name.casefold() == other.casefold() for row in rows for other in row)]:
        raise GearError(f'"{twice[0]}" is given by --dim, and by --gear or --traffic too', fix="Give it once.")
    combinations = expand_dims(dims)
    require_few_gears(len(rows) * len(combinations))
    return [row | combination for row in rows for combination in combinations]


def _summary(plan: "Plan", output: Path, written: int) -> dict[str, Any]:
    from graphgear.plan.schema import gear_shapes

    return {
        "output": str(output),
        "gears": [gear_shapes(gear) for gear in plan.gears],
        "nodes_before": sum(plan.report.operators_before.values()),
        "nodes_after": [gear.nodes for gear in plan.gears],
        "blocks": len(plan.blocks),
        "bytes_written": written,
        "dynamic": plan.report.dynamic,
        "padding": plan.padding,
        "warnings": plan.report.warnings,
    }


def _print_summary(plan: "Plan", output: Path, written: int) -> None:
    from graphgear.plan.schema import gear_shapes, show_shapes

    def section(label: str, lines: list[str]) -> None:
        more = [f"and {len(lines) - _MAX_SHOWN} more"] if len(lines) > _MAX_SHOWN else []
        for index, line in enumerate(lines[:_MAX_SHOWN] + more):
            say(f"  {'' if index else label:<9}{line}")

    blocks = f" in {counted(len(plan.blocks), 'block')}" if plan.blocks else ""
    say(f"Wrote {output}: {counted(len(plan.gears), 'gear')}{blocks}, {show_bytes(written)}")
    section("gears", [show_shapes(gear_shapes(gear)) or "no inputs" for gear in plan.gears])
    after = " to ".join(f"{count:,}" for count in sorted({f(gear.nodes for gear in plan.gears) for f in (min, max)}))
    section("nodes", [f"{sum(plan.report.operators_before.values()):,} before, {after} after, in each gear"])
    section("control", [f'"{name}" is decided at run time' for name in plan.report.branches])
    section("dynamic", [f"{entry.node}: {entry.cause}" for entry in plan.report.dynamic] or ["nothing"])
    section("padding", [f"{axis.name}: {axis.finding}" for axis in (plan.padding.axes if plan.padding else [])])
