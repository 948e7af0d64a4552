"""Gears and inner gears from real requests, and a compile command that serves those requests as they are."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from graphgear.base.name_groups import list_names
from graphgear.base.wording import compile_command_line, gear_flags, inner_gear_flags
from graphgear.compiler.frontend.dimensions import declared_dimensions
from graphgear.core.program import Program
from graphgear.files.request_files import Requests
from graphgear.inspection.inner_sizes import InnerChooser, InnerSizeFacts
from graphgear.inspection.real_requests import RealRequests, looks_like_batch
from graphgear.inspection.suggestion import Suggestion, rankless_inputs, tileable_axes, try_compile, with_inner_gears
from graphgear.onnx_io.loading import load
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.inlining import inline_calls
from graphgear.traffic.choice import GearChoice


class _Planned(NamedTuple):
    choice: GearChoice
    inner_sizes: list[InnerSizeFacts]
    mask_refusal: str | None = None


def gears_for_requests(model: str | os.PathLike[str], requests: Requests, gears: int = 4) -> GearChoice:
    """Choose at most `gears` gears, and as many for each inner size that needs them. The last is room above the rest.

    `requests` are feeds by name, .npz files, or folders of such files. The model is run on them to find inner sizes.
    """
    program = load(Path(model))
    inline_calls(program)
    remove_dead_code(program)
    real = RealRequests(program, requests, gears)
    return _plan(program, real, {"gears": [_rankless_shapes(program, real)]}).choice


def suggest_for_requests(path: Path, program: Program, real: RealRequests, carry: Mapping[str, str]) -> Suggestion:
    shapes = _rankless_shapes(program, real)
    options = {"gears": [shapes], "carry": carry}
    choice, inner, refusal = _plan(program, real, options)
    flags = [
        *(("--input-shape", f"{name}:{','.join(map(str, shape))}") for name, shape in shapes.items()),
        *gear_flags(choice.gears),
        ("--on-miss", "dynamic" if refusal else "mask"),
        *inner_gear_flags(choice.inner_gears),
        *(("--carry", f"{output}={name}") for output, name in carry.items()),
    ]
    if carry and not refusal and (causal := _causal_dimension(program, choice, options)):
        flags.append(("--causal", causal))
    command = compile_command_line(path, flags)
    plain = try_compile(program, dims=choice.gears if refusal else real.sizes[:1], **options)
    if isinstance(plain, str):
        return Suggestion(command, None) if refusal else Suggestion(command, {}, None, inner)
    unmeasured = [each.name for each in inner if each.suggested_gears and each.in_sample is None]
    guess = f"requests do not show {list_names(unmeasured)}, inside a branch or loop" if unmeasured else None
    tileable = [] if refusal or carry else tileable_axes(program, choice.gears, inner, options)
    return Suggestion(command, plain.dynamic, refusal, inner, guess, tileable)


def _plan(program: Program, real: RealRequests, options: Mapping[str, Any]) -> _Planned:
    choice = real.choice()
    masking = {**options, "dims": choice.gears, "on_miss": "mask"}
    masked = try_compile(program, **masking)
    chooser = InnerChooser(program, real)
    if not isinstance(masked, str) and masked.dynamic:
        # A size that only masks leave open, and that no request shows, would get gears at random.
        unbounded = next((each.name for each in masked.inner_sizes if each.bound is None), None)
        if unbounded and not chooser.sizes(unbounded):
            plain = try_compile(program, dims=real.sizes[:1], **options)
            if not isinstance(plain, str) and not plain.dynamic:
                masked = f"it would leave the size {unbounded} open, which the shapes of a request decide"
    if isinstance(masked, str):
        return _Planned(real.choice(room=False), [], masked)  # Without masks, room serves nothing.
    inner = with_inner_gears(program, masked, chooser, masking)
    gears = {each.name: each.suggested_gears for each in inner if each.suggested_gears}
    waste = {name: chooser.waste[name] for name in gears if name in chooser.waste}
    return _Planned(replace(choice, inner_gears=gears, inner_waste=waste), inner)


def _causal_dimension(program: Program, choice: GearChoice, options: Mapping[str, Any]) -> str | None:
    """The first that passes the compile's check."""
    masking = {**options, "dims": choice.gears, "inner_dims": choice.inner_gears or None, "on_miss": "mask"}
    lengths = [each.name for each in declared_dimensions(program.main).independent if not looks_like_batch(each)]
    return next((name for name in lengths if not isinstance(try_compile(program, causal=name, **masking), str)), None)


def _rankless_shapes(program: Program, real: RealRequests) -> dict[str, list[int]]:
    return {name: real.common_shape(name) for name in rankless_inputs(program.main)}
