"""What there is to tell of a quantised program: its error on the held-out requests, and where that arises."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from graphgear.base.wording import counted
from graphgear.core.analyses import weight_bytes
from graphgear.core.graph import Node
from graphgear.core.program import Program
from graphgear.errors import QuantisationError
from graphgear.interpreting.interpreter import Apply
from graphgear.plan.findings import Quantised, QuantisedLayer
from graphgear.quantisation.bench import Bench
from graphgear.quantisation.grids import NARROW
from graphgear.quantisation.measuring import Answer, Errors, Reference
from graphgear.quantisation.options import Quantisation
from graphgear.quantisation.requests import RequestSets
from graphgear.quantisation.roles import Role
from graphgear.quantisation.running import Runner, feeds_of
from graphgear.quantisation.scheme import FLOAT, Scheme, written_widths
from graphgear.quantisation.writing import Written

_BROKEN = 0.7
"""At this error the noise has half the power of the answer."""
_LARGEST_ERROR = 1e9
"""JSON has no infinity."""
_REQUESTS_FOR_LAYERS = 4


def describe(
    source: Program, scheme: Scheme, written: Written, asked: Quantisation, requests: RequestSets, bench: Bench
) -> Quantised:
    def held_out(most: int | None = None) -> Iterator[Answer]:
        return map(bench.reference.answer, feeds_of(requests.held_out[:most], "testing", bench.progress))

    seen, widths = scheme.statistics, written_widths(scheme, bench.allowed)
    errors = _layer_errors(scheme, written, bench.reference, held_out(_REQUESTS_FOR_LAYERS))
    layers = [
        QuantisedLayer(
            name=node.label.source_name or node.output.name,
            operator=node.kind,
            bits=widths.get(node, FLOAT),
            multiply_adds=round(count / len(requests.calibration)),
            error=min(errors.of(node), _LARGEST_ERROR),
        )
        for node, count in seen.multiply_adds.items()
    ]
    return Quantised(
        mode="auto" if asked.bits == "auto" else "8" if asked.bits == NARROW else "16",
        calibration_requests=len(requests.calibration),
        held_out_requests=len(requests.held_out),
        error=min(bench.reference.error(Runner(written.program), held_out()), _LARGEST_ERROR),
        multiply_adds_in_8_bits=_narrow_share(seen.multiply_adds, widths),
        elements_in_8_bits=_narrow_share(seen.elements, widths),
        weight_bytes_before=weight_bytes(source.graphs),
        weight_bytes_after=weight_bytes(written.program.graphs),
        steps=list(scheme.steps),
        layers=layers,
        goal=None if asked.goal is None else float(asked.goal),
        score=None if asked.score is None else bench.score(scheme, asked.score, held_out()),
    )


def require_sound(found: Quantised) -> None:
    """A user's own score knows better what is broken, if it meets its goal."""
    if found.error < _BROKEN or (found.score is not None and found.meets_goal):
        return
    first = next((layer for layer in found.layers if layer.error >= _BROKEN / 2), None)
    result = "it gives NaN" if found.error == _LARGEST_ERROR else f"its error is {found.error:.0%} of its answer"
    wider = "Compile without --quantise." if found.mode == "16" else "Try --quantise 16, or auto with a --goal."
    raise QuantisationError(
        f"quantising breaks the model: on {counted(found.held_out_requests, 'held-out request')} {result}",
        node=f'{first.operator} "{first.name}" is the first to be far off' if first else "",
        fix=f"See that the requests are real and of one kind. {wider}",
    )


def warnings_about(scheme: Scheme, found: Quantised) -> list[str]:
    seen, warnings = scheme.statistics, []
    if unreached := [node for node in scheme.roles.nodes(Role.HEAVY) if node not in seen.elements]:
        warnings.append(
            f"{counted(len(unreached), 'heavy node')} will run in float, from {unreached[0].describe()} on, "
            "as no calibration request goes there. Add requests that do"
        )
    left = [node for node in seen.multiply_adds if node not in scheme.roles.of and node.output in scheme.roles.signal]
    for kind, count in Counter(node.kind for node in left).items():
        warnings.append(f"{kind} has no form in integers, so {counted(count, 'heavy node')} will run in float")
    if found.goal is not None and not found.meets_goal:
        reached = f"error is {found.error:.3g}" if found.score is None else f"score is {found.score:.4g}"
        warnings.append(f"the goal of {found.goal:g} is missed: on the held-out requests the {reached}")
    return warnings


def _layer_errors(scheme: Scheme, written: Written, reference: Reference, answers: Iterable[Answer]) -> Errors:
    floats, integers, errors = Runner(scheme.program), Runner(written.program), Errors()
    wanted: defaultdict[Node, list[Any]] = defaultdict(list)

    def keep(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        if node in scheme.statistics.multiply_adds:
            wanted[node].append(results[0])
        return results

    def compare(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        if (original := written.originals.get(node)) and wanted.get(original):
            errors.add(original, wanted[original].pop(0), results[0])
        return results

    for answer in answers:
        wanted.clear()
        reference.replay(floats, answer, Errors(), keep)
        reference.replay(integers, answer, Errors(), compare)
    return errors


def _narrow_share(counts: Mapping[Node, int], widths: Mapping[Node, int]) -> float:
    total = sum(counts.values())
    return sum(count for node, count in counts.items() if widths.get(node) == NARROW) / total if total else 0.0
