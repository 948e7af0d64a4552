"""The quantiser's steps, in order."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from graphgear.core.program import Program
from graphgear.errors import ModelError
from graphgear.operators.table import operator_of
from graphgear.plan.schema import Quantised
from graphgear.quantisation.findings import describe_layers, layer_errors, narrow_share, weight_bytes
from graphgear.quantisation.grids import NARROW, WIDE
from graphgear.quantisation.measuring import Reference
from graphgear.quantisation.options import Quantisation
from graphgear.quantisation.requests import RequestSets, require_answers
from graphgear.quantisation.running import OnProgress, Runner, feeds_of
from graphgear.quantisation.scheme import first_scheme, written_widths
from graphgear.quantisation.writing import write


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
    """Return a Q/DQ copy of a typed float program. `allowed` holds the widths of activations that the target takes."""
    if any(operator_of(node.op).quantises for graph in program.graphs for node in graph.nodes):
        raise ModelError(
            "the model is quantised already", fix="Compile it without --quantise, or give the float model."
        )
    every = [*requests.calibration, *requests.held_out]
    require_answers(program, every, lambda done: progress("checking the requests", done, len(every)))
    reference = Reference(program, carry)
    heavy_width = WIDE if asked.bits == WIDE else NARROW
    scheme = first_scheme(program, carry, feeds_of(requests.calibration, "calibrating", progress), heavy_width)
    written, widths = write(scheme, allowed), written_widths(scheme, allowed)
    error = reference.error(
        Runner(written.program), map(reference.answer, feeds_of(requests.held_out, "testing", progress))
    )
    errors = layer_errors(scheme, written, reference, (reference.answer(each.read()) for each in requests.held_out[:4]))
    findings = Quantised(
        mode="auto" if asked.bits == "auto" else "8" if asked.bits == NARROW else "16",
        calibration_requests=len(requests.calibration),
        held_out_requests=len(requests.held_out),
        error=error,
        multiply_adds_in_8_bits=narrow_share(scheme.statistics.multiply_adds, widths),
        elements_in_8_bits=narrow_share(scheme.statistics.elements, widths),
        weight_bytes_before=weight_bytes(program),
        weight_bytes_after=weight_bytes(written.program),
        steps=[],
        layers=describe_layers(scheme, allowed, errors, len(requests.calibration)),
        goal=asked.goal,
    )
    return Outcome(written.program, findings, [])
