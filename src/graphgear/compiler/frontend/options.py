"""The arguments of `compile`, checked against each other and brought into one form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import onnx

from graphgear.base.progress import OnProgress, no_progress
from graphgear.compiler.frontend.gear_shapes import GivenShapes, checked_size, expand_dims, require_few_gears
from graphgear.core.program import Program
from graphgear.errors import GearError, UsageError
from graphgear.passes.masking.decompositions import ElementwiseAxes
from graphgear.passes.masking.inner_sizes import InnerGears
from graphgear.passes.specialiser import FoldOptions
from graphgear.plan.schema import OnMiss
from graphgear.quantisation.options import Quantisation
from graphgear.targets.target import Target

Pass = Callable[[Program], object]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a compile is asked for. docs/python.md explains each, under the name that `compile` gives it."""

    gears: Sequence[GivenShapes] = ({},)
    dims: Sequence[Mapping[str, int]] = ({},)
    """Rows of sizes by dimension. Each row goes with each of `gears`."""
    override_shape: bool = False
    pin: Mapping[str, Any] = field(default_factory=dict)
    freeze_defaults: bool = False
    inputs: Sequence[str] = ()
    outputs: Sequence[str] | None = None
    carry: Mapping[str, str] = field(default_factory=dict)
    causal: str | None = None

    opset: int | None = None
    folding: FoldOptions = field(default_factory=FoldOptions)
    passes: Sequence[Pass] = ()

    on_miss: OnMiss = "error"
    fallback: bool = False
    pad_values: Mapping[str, int | float | str] = field(default_factory=dict)
    pad_anyway: bool = False
    inner_dims: InnerGears = field(default_factory=dict)
    tile: bool = False
    exact: Sequence[str] = ()
    on_host: Sequence[str] = ()
    elementwise: ElementwiseAxes = field(default_factory=dict)

    target: Target | None = None
    quantise: Quantisation | None = None
    require_static: bool = False
    progress: OnProgress = no_progress

    def __post_init__(self) -> None:
        """Refuse options that `on_miss` would silently ignore."""
        if self.on_miss not in get_args(OnMiss):
            raise UsageError(f'on_miss cannot be "{self.on_miss}"', fix=f"Choose from: {', '.join(get_args(OnMiss))}.")
        if self.on_miss != "pad" and (self.pad_values or self.pad_anyway):
            raise UsageError("pad values and --pad-anyway have no effect without padding", fix="Add --on-miss pad.")
        if self.on_miss != "mask" and (self.exact or self.on_host or self.inner_dims):
            raise UsageError(
                "--inner-dim, --on-host and exact dimensions have no effect without masks", fix="Add --on-miss mask."
            )
        if self.tile and self.on_miss != "mask":
            raise UsageError("--tile needs masks, as a tile may be shorter than its gear", fix="Add --on-miss mask.")
        if not isinstance(self.quantise, Quantisation | None):
            raise UsageError(
                f"quantise cannot be {self.quantise!r}", fix="Give graphgear.Quantisation(requests, bits)."
            )
        if self.causal is not None and not self.carry:
            raise UsageError(
                "--causal needs --carry, as a piece learns of the earlier ones only by what is carried",
                fix='Add --carry OUTPUT=INPUT, such as --carry "present.*=past_key_values.*".',
            )
        if self.fallback and self.on_miss not in ("mask", "dynamic"):
            raise UsageError("--fallback goes with masks", fix="Add --on-miss mask, or use --on-miss dynamic.")
        if self.fallback and self.require_static:
            raise UsageError("--require-static rules out --fallback", fix="Leave one of them out.")
        if self.on_miss == "dynamic" and self.require_static:
            raise UsageError("--require-static rules out the fallback of --on-miss dynamic", fix="Use --on-miss mask.")


def given_shapes(gears: Sequence[GivenShapes] | None) -> list[GivenShapes]:
    given = list(gears) if gears is not None else [{}]
    if isinstance(gears, Mapping) or not all(isinstance(gear, Mapping) for gear in given):
        raise GearError("gears must be a list of mappings", fix='Give one such as [{"x": [1, 16]}].')
    return given


def dimension_rows(
    dims: Mapping[str, int | Sequence[int]] | Sequence[Mapping[str, int]] | None,
) -> Sequence[Mapping[str, int]]:
    if dims is None:
        return [{}]
    return expand_dims(dims) if isinstance(dims, Mapping) else dims


def inner_gears(given: Sequence[int] | Mapping[str | None, Sequence[int]] | None) -> dict[str | None, list[int]]:
    """By name. A plain list goes under None."""
    gears = {}
    for name, sizes in (given if isinstance(given, Mapping) else {} if given is None else {None: given}).items():
        owner = name or "an inner size"
        gears[name] = sorted(
            {checked_size(size, owner) for size in (sizes if isinstance(sizes, Iterable) else [sizes])}
        )
        if not gears[name] or gears[name][0] == 0:
            raise GearError(f"the gears of {owner} must be sizes above 0", fix="Give some, such as 64,256.")
        require_few_gears(len(gears[name]))
    return gears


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
