"""`graphgear compile`: its flags, and the steps that it takes."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

import graphgear
from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT
from graphgear.cli.common_flags import PATH, json_option
from graphgear.cli.request_flags import requests_option
from graphgear.cli.shape_flags import INPUT_FORMATS
from graphgear.cli.terminal import print_json, progress_bar, say, warn
from graphgear.cli.verify import DIFFERENT, print_verification
from graphgear.errors import UsageError

_NEW_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_YOUNG_COLLECTIONS_BETWEEN_OLDER = 100


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Python's collector scans a growing graph again and again. Only a command may change that: it owns its process."""
    usual = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS_BETWEEN_COLLECTIONS, _YOUNG_COLLECTIONS_BETWEEN_OLDER)
    try:
        yield
    finally:
        # This pair moves all objects to the oldest generation, or the usual thresholds would scan them at once.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*usual)


# fmt: off
@click.command("compile")
@click.argument("source", metavar="MODEL", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, required=True, help="A .onnx file, or any other path for a bundle.")
@click.option("--dim", multiple=True, metavar="NAME=N,N", help="Sizes of a free dimension. Several give their product.")
@click.option("--gear", multiple=True, metavar="NAME=N,NAME=N", help="One gear, by its free dimensions. Repeat it.")
@click.option("--input-shape", multiple=True, metavar="NAME:N,-1;...", help="Input shapes, with -1 where a size moves.")
@click.option("--override-shape", is_flag=True, help="Let --input-shape change a size that the model fixes.")
@click.option("--dynamic-dims", metavar="N,N;N,N", help="A row a gear, with one size for each -1.")
@click.option("--dynamic-batch-size", metavar="N,N", help="A size a gear, for the -1 on axis 0.")
@click.option("--dynamic-image-size", metavar="H,W;H,W", help="A height and a width a gear.")
@click.option("--input-format", type=click.Choice(INPUT_FORMATS, False), help="Where an image has those two.")
@click.option("--traffic", type=PATH, help="Choose the gears from this traffic file, as `plan` does.")
@click.option("--gears", type=click.IntRange(1), help="How many gears to choose from the traffic.  [default: 4]")
@click.option("--pin", multiple=True, metavar="NAME=VALUE", help="Fix an input to a value or .npy file, and remove it.")
@click.option("--freeze-defaults", is_flag=True, help="Treat initializers that are also inputs as constants.")
@click.option("--in-nodes", multiple=True, metavar="NAME;NODE:0", help="Cut the graph at these inputs.")
@click.option("--out-nodes", multiple=True, metavar="NAME;NODE:0", help="Cut the graph at these outputs.")
@click.option("--on-miss", type=click.Choice(["error", "mask", "pad", "dynamic"], False), default="error",
              show_default=True, help="What a request that matches no gear gets. With mask, the original's answer.")
@click.option("--fallback", is_flag=True, help="For masks: run what no gear serves on the CPU, and count it as a miss.")
@click.option("--inner-dim", multiple=True, metavar="[NAME=]N,N",
              help="For masks: gears of a size that data decides. Without a name, of each that has no bound.")
@click.option("--carry", multiple=True, metavar="OUTPUT=INPUT",
              help="Have a state feed this output back. A * stands for the part that the names share.")
@click.option("--causal", metavar="DIM", help="With --carry: feed a long prompt in pieces along this dimension.")
@click.option("--tile", is_flag=True, help="For masks: serve a request above the largest gear in overlapping tiles.")
@click.option("--on-host", multiple=True, metavar="OP", help="For masks: run an operator that has no rule on the CPU.")
@click.option("--elementwise", multiple=True, metavar="DOMAIN.OP[:AXES]",
              help="For masks: an operator of your own treats each position alone, on these axes or on all.")
@click.option("--target", type=click.Choice(["qnn", "rknn", "nncase"], False),
              help="Rewrite and cut the blocks for this vendor's toolchain.")
@click.option("--quantise", "--quantize", "quantise", type=click.Choice(["8", "16", "auto"], False),
              help="Make the weights 8-bit integers, and the heavy operators' activations this wide.")
@requests_option
@click.option("--goal", type=float, metavar="ERROR", help="For --quantise auto: the outputs' largest relative error.")
@click.option("--require-static", is_flag=True, help="Write nothing unless all outside the host blocks is static.")
@click.option("--pad-value", multiple=True, metavar="NAME=VALUE", help="Pad this input with a value other than 0.")
@click.option("--pad-anyway", is_flag=True, help="Pad without masks even where that is not proved right.")
@click.option("--sample", type=PATH, help="A .npz file of real inputs, for --verify.")
@click.option("--opset", type=int, metavar="N", help="Convert the standard operators to this opset, up or down.")
@click.option("--fold-limit", type=click.IntRange(0), default=DEFAULT_FOLD_LIMIT, show_default=True, metavar="BYTES",
              help="The largest tensor that a fold may make.")
@click.option("--no-fold", multiple=True, metavar="OP", help="Never fold this operator.")
@click.option("--unroll-limit", type=click.IntRange(0), default=DEFAULT_UNROLL_LIMIT, show_default=True,
              metavar="TRIPS", help="Lower a longer loop instead of unrolling it.")
@click.option("--verify", is_flag=True, help="Compare every gear with the original, and exit 1 unless all agree.")
@click.option("--report", type=PATH, is_flag=False, flag_value=Path("report.html"), metavar="[FILE]",
              help="Write a report as one HTML page, by default report.html.")
@click.option("--dump", type=PATH, metavar="DIR", help="Write numbered stages of the compile here.")
@click.option("--dump-stages", default="main", show_default=True, metavar="NAMES",
              help="all, main, first, final, or any of imported, prepared, simplified, shared, quantised, gear "
                   "and lowered.")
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
      graphgear compile model.onnx -o model.gears --dim batch_size=1 --dim sequence_length=16,32,64 --on-miss mask
      graphgear compile det.onnx -o out.onnx --input-shape "x:1,3,-1,-1" --dynamic-image-size "320,320;640,640"
    """
    from graphgear.cli.compile_arguments import compile_arguments
    from graphgear.cli.compile_summary import print_summary, summary
    from graphgear.files.array_files import read_arrays
    from graphgear.files.staging import require_apart
    from graphgear.plan.reader import read_plan

    flags = SimpleNamespace(**given)
    if (flags.source is None) == (flags.model is None):
        raise UsageError("one model is needed", fix="Give its path: graphgear compile model.onnx -o model.gears")
    if flags.soc_version:
        warn("--soc_version means nothing here, and is ignored: gears are standard ONNX, for any device")
    model, output = flags.source or flags.model, flags.output
    inputs = [path for path in (model, flags.traffic, flags.sample, *flags.requests) if path]
    require_apart(output, inputs)
    sample = read_arrays(flags.sample) if flags.sample else None
    with progress_bar() as progress:
        with _collecting_rarely():
            compiled = graphgear.compile(model, progress=progress, **compile_arguments(flags, model))
            progress("writing", 0, 1)
            written = compiled.save(output)
        verification = None
        if flags.verify:
            verification = graphgear.verify(model, output, sample=sample, requests=flags.requests, progress=progress)
    if flags.report:
        from graphgear.report.page import write_report

        write_report(output, flags.report, flags.traffic, keep=[*inputs, *compiled.programs[0].sources])
    plan = read_plan(output)
    if flags.as_json:
        print_json(summary(plan, output, written) | {"verification": verification})
    else:
        print_summary(plan, output, written)
        if verification is not None:
            say()
            print_verification(verification)
    if verification is not None and not verification.passed:
        sys.exit(DIFFERENT)
# fmt: on
