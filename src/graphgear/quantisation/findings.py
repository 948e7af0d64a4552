"""What there is to tell of a quantised program: its error on the held-out requests, and where that arises."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphgear.core.graph import Constant, Node
from graphgear.core.program import Program
from graphgear.interpreting.interpreter import Apply
from graphgear.plan.schema import QuantisedLayer
from graphgear.quantisation.grids import NARROW
from graphgear.quantisation.measuring import Answer, Errors, Reference
from graphgear.quantisation.roles import Role
from graphgear.quantisation.running import Runner
from graphgear.quantisation.scheme import FLOAT, Scheme, written_widths
from graphgear.quantisation.writing import Written


def layer_errors(scheme: Scheme, written: Written, reference: Reference, answers: Iterable[Answer]) -> Errors:
    """By heavy node or lookup, the error of its result. That holds what it has inherited from the nodes before it."""
    floats, integers, errors = Runner(scheme.program), Runner(written.program), Errors()
    wanted: defaultdict[Node, list[Any]] = defaultdict(list)

    def keep(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        if node in scheme.roles.weights:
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


def describe_layers(scheme: Scheme, allowed: Collection[int], errors: Errors, requests: int) -> list[QuantisedLayer]:
    widths, work = written_widths(scheme, allowed), scheme.statistics.multiply_adds
    heavy = dict.fromkeys([*scheme.roles.nodes(Role.HEAVY), *work])
    return [
        QuantisedLayer(
            name=node.label.source_name or node.output.name,
            operator=node.kind,
            bits=widths.get(node, FLOAT),
            multiply_adds=round(work[node] / requests),
            error=min(errors.of(node), 1e9),
        )
        for node in heavy
    ]


def narrow_share(counts: Mapping[Node, int], widths: Mapping[Node, int]) -> float:
    total = sum(counts.values())
    return sum(count for node, count in counts.items() if widths.get(node) == NARROW) / total if total else 0.0


def weight_bytes(program: Program) -> int:
    operands = (value for graph in program.graphs for node in graph.readers() for value in node.inputs)
    return sum(tensor.nbytes for tensor in {value.tensor for value in operands if isinstance(value, Constant)})
