"""The quantiser's steps, in order. A step that need not help is kept only if it lowers the measured error."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from graphgear.base.progress import OnProgress
from graphgear.core.graph import Parameter
from graphgear.core.program import Program
from graphgear.errors import ModelError, UsageError
from graphgear.operators.table import operator_of
from graphgear.plan.findings import Quantised
from graphgear.quantisation.bench import Bench
from graphgear.quantisation.biases import correct_biases
from graphgear.quantisation.clipping import clip_ranges
from graphgear.quantisation.equalising import equalise
from graphgear.quantisation.findings import describe, require_sound, warnings_about
from graphgear.quantisation.grids import NARROW, WIDE
from graphgear.quantisation.measuring import Reference
from graphgear.quantisation.options import Quantisation, Score
from graphgear.quantisation.preparing import prepare
from graphgear.quantisation.requests import RequestSets, require_answers
from graphgear.quantisation.roles import Role, find_roles
from graphgear.quantisation.running import feeds_of
from graphgear.quantisation.scheme import Scheme, first_scheme
from graphgear.quantisation.widths import (
    Goal,
    all_wide,
    float_what_16_bits_spoil,
    narrow_light_nodes,
    widen_heavy_nodes,
)
from graphgear.quantisation.writing import write

_GAIN = 0.98
"""A step must bring the error below this share of what it was."""
_MARGIN = 0.9
"""A scheme does a little better on the requests that it was fitted to, so the aim is this share of a goal."""
_SMALL_ERROR = 0.01
"""The default goal asks for no less."""
_MOST_WIDENED = 0.5
"""The share of the multiply-adds that the default goal may cost."""


class Outcome(NamedTuple):
    program: Program
    findings: Quantised
    warnings: list[str]


def quantise(
    program: Program,
    asked: Quantisation,
    requests: RequestSets,
    *,
    carry: Mapping[str, str],
    allowed: Collection[int],
    progress: OnProgress,
) -> Outcome:
    """Make a Q/DQ copy of a typed float program. `allowed` holds the widths of activations that the target takes."""
    _require_work(program)
    require_answers(program, [*requests.calibration, *requests.held_out], progress)
    bench = Bench(Reference(program, carry), requests.calibration, allowed, progress)

    def calibrated(floats: Program) -> Scheme:
        feeds = feeds_of(requests.calibration, "calibrating", progress)
        scheme = first_scheme(floats, carry, feeds, WIDE if asked.bits == WIDE else NARROW)
        return float_what_16_bits_spoil(scheme, bench, heavy_too=False)

    scheme = calibrated(prepare(program))
    if equalised := equalise(scheme):
        scheme = _better(scheme, calibrated(equalised), "equalisation", bench)
    if asked.bits == WIDE:
        scheme = _with_better_biases(scheme, bench)
    elif asked.bits == NARROW:
        scheme = narrow_light_nodes(_with_better_biases(_with_better_ranges(scheme, bench), bench), bench)
    else:
        scheme = _tuned_to_the_goal(_with_better_ranges(scheme, bench), asked, bench)

    written = write(scheme, allowed)
    findings = describe(program, scheme, written, asked, requests, bench)
    require_sound(findings)
    return Outcome(written.program, findings, warnings_about(scheme, findings))


def _require_work(program: Program) -> None:
    if any(operator_of(node.op).quantises for graph in program.graphs for node in graph.nodes):
        raise ModelError("the model is quantised already", fix="Compile it without --quantise, or give the float one.")
    roles = find_roles(program, {})
    for value in (value for node in roles.nodes(Role.HEAVY) for value in node.inputs[1:2]):
        if isinstance(value, Parameter) and value.default is not None:
            raise UsageError(
                f'the weight "{value.name}" is also an input, so it cannot be stored in integers',
                fix="Add --freeze-defaults.",
            )
    if not roles.weights:
        raise ModelError(
            "the model has no convolution, matrix product or embedding in float32, so there is nothing to quantise",
            fix="Compile it without --quantise. If it is in float16, give the float32 model.",
        )


def _better(scheme: Scheme, candidate: Scheme, step: str, bench: Bench) -> Scheme:
    if candidate is scheme:
        return scheme
    candidate = replace(candidate, steps=tuple(dict.fromkeys([*scheme.steps, step])))
    return candidate if bench.noise(candidate) < _GAIN * bench.noise(scheme) else scheme


def _with_better_ranges(scheme: Scheme, bench: Bench) -> Scheme:
    return _better(scheme, clip_ranges(scheme, bench), "clipping", bench)


def _with_better_biases(scheme: Scheme, bench: Bench) -> Scheme:
    return _better(scheme, correct_biases(scheme, bench), "bias correction", bench)


def _tuned_to_the_goal(narrow: Scheme, asked: Quantisation, bench: Bench) -> Scheme:
    # With all nodes wide, a bias makes up for the weights alone, and so is right at any width.
    wide = _with_better_biases(float_what_16_bits_spoil(all_wide(narrow), bench, heavy_too=True), bench)
    scheme = replace(wide, widths=narrow.widths)
    if asked.goal is None:
        share = 1 if bench.reference.logits else _MOST_WIDENED
        scheme = widen_heavy_nodes(scheme, wide, bench, _default_goal(scheme, wide, bench), share)
        return narrow_light_nodes(_with_better_biases(scheme, bench), bench)

    meets_goal = _given_goal(asked.goal, asked.score, bench)
    scheme = widen_heavy_nodes(scheme, wide, bench, meets_goal, largest_share=1)
    leaner = narrow_light_nodes(scheme, bench)
    return leaner if meets_goal(leaner) else scheme


def _default_goal(narrow: Scheme, wide: Scheme, bench: Bench) -> Goal:
    """The error that narrow activations add is to be halved. Errors add as squares."""
    least, most = bench.noise(wide), bench.noise(narrow)
    noise = (most**2 - least**2) / 4
    if bench.reference.logits:  # One wrong token changes all that follow, so they may add no more than the weights do.
        noise = min(noise, least**2)
    goal = max(math.sqrt(least**2 + noise), _SMALL_ERROR)
    return lambda scheme: bench.noise(scheme) <= goal


def _given_goal(goal: float, score: Score | None, bench: Bench) -> Goal:
    if score is None:
        return lambda scheme: bench.error(scheme) <= _MARGIN * goal
    return lambda scheme: bench.score(scheme, score, bench.answers("scoring")) >= goal
