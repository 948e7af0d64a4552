"""From the flags of `graphgear compile` to the arguments of `graphgear.compile`."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import graphgear
from graphgear.cli import shape_flags
from graphgear.cli.model_names import ModelNames
from graphgear.cli.name_parser import Entry, Names, bare
from graphgear.cli.terminal import warn
from graphgear.cli.value_flags import assignments, parse_values
from graphgear.compiler.frontend.gear_shapes import expand_dims, require_few_gears
from graphgear.errors import GearError, UsageError
from graphgear.passes.masking.inner_sizes import InnerGears
from graphgear.traffic.choice import GearChoice

_GEARS_FOR_TRAFFIC = 4
_MAX_RANK = 64


def compile_arguments(flags: SimpleNamespace, model: Path) -> dict[str, Any]:
    names = ModelNames(model)
    inputs, outputs = _tensors(flags.in_nodes, names), _tensors(flags.out_nodes, names)
    if inputs:
        names.cut(inputs, outputs)
    planned = _planned(flags, names.dimensions)
    stages = shape_flags.split_list(flags.dump_stages.lower(), ",;")
    dump_limits = (flags.dump_detail, flags.dump_max_files, flags.dump_max_bytes)
    return {
        "gears": _shapes(flags, names),
        "dims": _named_sizes(flags, names.dimensions, planned),
        "override_shape": flags.override_shape,
        "pin": parse_values(flags.pin, names.inputs, "--pin", "sr=16000"),
        "freeze_defaults": flags.freeze_defaults,
        "inputs": inputs or None,
        "outputs": outputs or None,
        "require_static": flags.require_static,
        "opset": flags.opset,
        "fold_limit": flags.fold_limit,
        "no_fold": [name for text in flags.no_fold for name in shape_flags.split_list(text, ",;")],
        "unroll_limit": flags.unroll_limit,
        "on_miss": flags.on_miss,
        "fallback": flags.fallback,
        "pad_values": parse_values(flags.pad_value, names.inputs, "--pad-value", "input_ids=1"),
        "pad_anyway": flags.pad_anyway,
        "inner_dims": _with_planned(_inner_gears(flags.inner_dim, names), planned, flags.on_miss) or None,
        "on_host": [name for text in flags.on_host for name in shape_flags.split_list(text.replace("::", "."), ",;")],
        "tile": flags.tile,
        "carry": _carry(flags.carry),
        "causal": flags.causal and (names.dimensions.find(flags.causal) or bare(flags.causal)),
        "target": flags.target,
        "quantise": _quantisation(flags),
        "exact": _exact_axes(flags, names) if flags.on_miss == "mask" else [],
        "elementwise": dict(map(_elementwise, flags.elementwise)),
        "dump": flags.dump and graphgear.DumpOptions(flags.dump, stages, *dump_limits),
    }


def _quantisation(flags: SimpleNamespace) -> graphgear.Quantisation | None:
    if flags.quantise is None:
        if flags.requests or flags.goal is not None:
            raise UsageError("--requests and --goal have no effect without --quantise", fix="Add --quantise auto.")
        return None
    if not flags.requests:
        raise UsageError(
            "--quantise needs real requests, to learn the range of each activation",
            fix="Save 32 or more with numpy.savez(path, NAME=array), and give their folder with --requests.",
        )
    bits: Any = flags.quantise if flags.quantise == "auto" else int(flags.quantise)
    return graphgear.Quantisation(flags.requests, bits, flags.goal)


def _tensors(texts: Sequence[str], names: ModelNames) -> list[str]:
    return [entry.name for text in texts for entry in names.tensors.entries(text, ";")]


def _shapes(flags: SimpleNamespace, names: ModelNames) -> list[shape_flags.Template]:
    template = shape_flags.parse_input_shape(flags.input_shape, names.inputs)
    gear_lists = [
        text for text in (flags.dynamic_dims, flags.dynamic_batch_size, flags.dynamic_image_size) if text is not None
    ]
    if not gear_lists:
        return [template]
    if len(gear_lists) > 1:
        raise GearError(
            "only one of --dynamic-dims, --dynamic-batch-size and --dynamic-image-size can be given",
            fix="--dynamic-dims can say all that the other two can.",
        )
    template, derived = template or names.declared_shapes(), names.derived_places()
    if flags.dynamic_dims is not None:
        return shape_flags.dynamic_dims_gears(template, derived, flags.dynamic_dims)
    if flags.dynamic_batch_size is not None:
        return shape_flags.batch_gears(template, derived, flags.dynamic_batch_size)
    return shape_flags.image_gears(template, derived, flags.dynamic_image_size, flags.input_format)


def _exact_axes(flags: SimpleNamespace, names: ModelNames) -> list[str]:
    """Those that --input-shape gives as numbers."""
    template = shape_flags.parse_input_shape(flags.input_shape, names.inputs)
    return [f"{name}:{axis}" for name, shape in template.items() for axis, size in enumerate(shape) if size != -1]


def _inner_gears(texts: Sequence[str], names: ModelNames) -> dict[str | None, list[int]]:
    gears: dict[str | None, list[int]] = {}
    for text in texts:
        typed, _, sizes = text.rpartition("=")
        name = names.inner_size(typed) if bare(typed) else None
        if name in gears:
            raise GearError(f"--inner-dim is given twice for {name or 'all inner sizes'}", fix="List its sizes once.")
        gears[name] = shape_flags.parse_sizes(sizes, "--inner-dim", least=1)
    return gears


def _with_planned(given: InnerGears, planned: GearChoice | None, on_miss: str) -> InnerGears:
    """--inner-dim comes before the traffic. Without a name, it speaks for every inner size."""
    if planned is None or not planned.inner_gears or None in given:
        return given
    if on_miss != "mask":
        warn("the traffic's inner sizes are ignored. To give them gears, add --on-miss mask")
        return given
    others = {name: gears for name, gears in planned.inner_gears.items() if name.rpartition(":")[0] not in given}
    return dict([*others.items(), *given.items()])


def _carry(texts: Sequence[str]) -> dict[str, str]:
    pairs = [pair.partition("=") for text in texts for pair in shape_flags.split_list(text, ",;")]
    entries = [Entry(bare(output), bare(name) if mark else None, is_known=True) for output, mark, name in pairs]
    return assignments(entries, "--carry", '"present.*=past_key_values.*"')


def _elementwise(text: str) -> tuple[str, list[int] | None]:
    operator, _, axes = text.replace("::", ".").partition(":")
    return operator.strip(), shape_flags.parse_sizes(axes, "--elementwise", least=-_MAX_RANK) or None


def _named_sizes(flags: SimpleNamespace, dimensions: Names, planned: GearChoice | None) -> list[dict[str, int]]:
    """Every row of --gear or of the traffic's plan, with every combination of --dim."""
    if planned is not None:
        rows = [{dimensions.find(column) or column: size for column, size in row.items()} for row in planned.gears]
    else:
        rows = [shape_flags.parse_gear(text, dimensions) for text in flags.gear] or [{}]
    dims = shape_flags.parse_dims(flags.dim, dimensions)
    if twice := [name for name in dims if any(name in row for row in rows)]:
        raise GearError(f'"{twice[0]}" is given by --dim, and by --gear or --traffic too', fix="Give it once.")
    combinations = expand_dims(dims)
    require_few_gears(len(rows) * len(combinations))
    return [row | combination for row in rows for combination in combinations]


def _planned(flags: SimpleNamespace, dimensions: Names) -> GearChoice | None:
    if flags.gears and not flags.traffic:
        raise UsageError("--gears needs --traffic", fix="To list the gears yourself, use --dim or --gear.")
    if flags.traffic and flags.gear:
        raise GearError("--traffic and --gear both list the gears", fix="Give one of them.")
    if not flags.traffic:
        return None
    choice = graphgear.choose_gears(flags.traffic, flags.gears or _GEARS_FOR_TRAFFIC, dimensions=list(dimensions))
    if flags.on_miss == "error":
        warn("requests between the planned gears will be refused. To serve them, add --on-miss mask")
    return choice
