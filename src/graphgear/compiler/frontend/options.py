"""The arguments of `compile`, checked against each other and brought into one form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import onnx

from graphgear.compiler.frontend.gear_shapes import GivenShapes
from graphgear.errors import GearError, UsageError
from graphgear.passes.masking.decompositions import ElementwiseAxes
from graphgear.passes.masking.inner_sizes import InnerGears
from graphgear.passes.specialiser import FoldOptions
from graphgear.plan.schema import OnMiss


@dataclass(frozen=True)
class GearOptions:
    """What the user said about the inputs."""

    shapes: list[GivenShapes]
    rows: Sequence[Mapping[str, int]]
    """Sizes by dimension. Each row goes with each of `shapes`."""
    pin: Mapping[str, Any]
    freeze_defaults: bool
    override_shape: bool
    exact: list[str]


@dataclass(frozen=True)
class MissOptions:
    """How a request between the gears is served."""

    policy: OnMiss
    pad_values: Mapping[str, int | float | str]
    pad_anyway: bool
    inner_gears: InnerGears
    on_host: list[str]
    elementwise: ElementwiseAxes


def check_policy(miss: MissOptions, gears: GearOptions, *, require_static: bool) -> None:
    """Refuse options that the policy would silently ignore."""
    if miss.policy not in get_args(OnMiss):
        raise UsageError(f'on_miss cannot be "{miss.policy}"', fix=f"Choose from: {', '.join(get_args(OnMiss))}.")
    if miss.policy != "pad" and (miss.pad_values or miss.pad_anyway):
        raise UsageError("pad values and --pad-anyway have no effect without padding", fix="Add --on-miss pad.")
    if miss.policy != "mask" and (gears.exact or miss.on_host or miss.inner_gears):
        raise UsageError(
            "--inner-dim, --on-host and exact dimensions have no effect without masks", fix="Add --on-miss mask."
        )
    if miss.policy == "dynamic" and require_static:
        raise UsageError("--require-static rules out the fallback of --on-miss dynamic", fix="Use --on-miss mask.")


def given_shapes(gears: Sequence[GivenShapes] | None) -> list[GivenShapes]:
    given = list(gears) if gears is not None else [{}]
    if isinstance(gears, Mapping) or not all(isinstance(gear, Mapping) for gear in given):
        raise GearError("gears must be a list of mappings", fix='Give one such as [{"x": [1, 16]}].')
    return given


def fold_options(fold_limit: int, no_fold: Iterable[str], unroll_limit: int) -> FoldOptions:
    if min(fold_limit, unroll_limit) < 0:
        raise UsageError("the fold limit and the unroll limit cannot be negative")
    names = as_names(no_fold)
    known = {schema.name.casefold(): schema.name for schema in onnx.defs.get_all_schemas()} if names else {}
    if unknown := [name for name in names if name.casefold() not in known]:
        raise UsageError(f'there is no operator "{unknown[0]}" to keep from folding', fix="Give a name such as Expand.")
    return FoldOptions(fold_limit, frozenset(known[name.casefold()] for name in names), unroll_limit)


def as_names(names: Iterable[str]) -> list[str]:
    """A single string is one name, not its letters."""
    return [names] if isinstance(names, str) else list(names)
