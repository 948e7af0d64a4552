"""The quantiser's steps, in order. A step that need not help is kept only if it lowers the measured error."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from graphgear.core.program import Program
from graphgear.errors import ModelError
from graphgear.operators.table import operator_of
from graphgear.plan.schema import Quantised
from graphgear.quantisation.bench import Bench
from graphgear.quantisation.biases import correct_biases
from graphgear.quantisation.clipping import clip_ranges
from graphgear.quantisation.equalising import equalise
from graphgear.quantisation.findings import describe, require_sound, warnings_about
from graphgear.quantisation.grids import NARROW, WIDE
from graphgear.quantisation.measuring import Reference
from graphgear.quantisation.options import Quantisation
from graphgear.quantisation.preparing import prepare
from graphgear.quantisation.requests import RequestSets, require_answers
from graphgear.quantisation.roles import Role, find_roles
from graphgear.quantisation.running import OnProgress, feeds_of
from graphgear.quantisation.scheme import Scheme, first_scheme
from graphgear.quantisation.widths import (
    all_wide,
    float_what_16_bits_spoil,
    narrow_light_nodes,
    widen_heavy_nodes,
)
from graphgear.quantisation.writing import write

_GAIN = 0.98
"""A step must bring the error below this share of what it was."""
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
    if asked.bits != WIDE:
        scheme = _better(scheme, clip_ranges(scheme, bench), "clipping", bench)
    if asked.bits == "auto":
        scheme = _tuned_to_the_goal(scheme, asked, bench)
    else:
        scheme = _with_better_biases(scheme, bench)
    if asked.bits == NARROW:
        scheme = narrow_light_nodes(scheme, bench)

    written = write(scheme, allowed)
    findings = describe(program, scheme, written, asked, requests, bench)
    require_sound(findings)
    return Outcome(written.program, findings, warnings_about(scheme, findings))


def _require_work(program: Program) -> None:
    if any(operator_of(node.op).quantises for graph in program.graphs for node in graph.nodes):
        raise ModelError("the model is quantised already", fix="Compile it without --quantise, or give the float one.")
    if not find_roles(program, {}).nodes(Role.HEAVY, Role.LOOKUP):
        raise ModelError(
            "the model has no convolution, matrix product or embedding in float32, so there is nothing to quantise",
            fix="Compile it without --quantise. If it is in float16, give the float32 model.",
        )


def _better(scheme: Scheme, candidate: Scheme, step: str, bench: Bench) -> Scheme:
    candidate = replace(candidate, steps=tuple(dict.fromkeys([*scheme.steps, step])))
    return candidate if bench.error(candidate) < _GAIN * bench.error(scheme) else scheme


def _with_better_biases(scheme: Scheme, bench: Bench) -> Scheme:
    return _better(scheme, correct_biases(scheme, bench), "bias correction", bench)


def _tuned_to_the_goal(narrow: Scheme, asked: Quantisation, bench: Bench) -> Scheme:
    # With all nodes wide, a bias makes up for the weights alone, and so is right at any width.
    wide = _with_better_biases(float_what_16_bits_spoil(all_wide(narrow), bench, heavy_too=True), bench)
    scheme = replace(wide, widths=narrow.widths)
    meets_goal = _goal(asked, scheme, wide, bench)
    scheme = widen_heavy_nodes(scheme, wide, bench, meets_goal, _MOST_WIDENED if asked.goal is None else 1)
    for step in (_with_better_biases, narrow_light_nodes):
        candidate = step(scheme, bench)
        if asked.goal is None or meets_goal(candidate):
            scheme = candidate
    return scheme


def _goal(asked: Quantisation, narrow: Scheme, wide: Scheme, bench: Bench) -> Callable[[Scheme], bool]:
    """By default, the error that narrow activations add is to be halved. Errors add as squares."""
    goal, score = asked.goal, asked.score
    if goal is None:
        least, most = bench.error(wide), bench.error(narrow)
        goal = max((least**2 + (most**2 - least**2) / 4) ** 0.5, _SMALL_ERROR)
    elif score is not None:
        return lambda scheme: bench.score(scheme, score, bench.answers("scoring")) >= goal
    return lambda scheme: bench.error(scheme) <= goal
