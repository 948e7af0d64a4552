"""The sweep: what the outputs lose when one group of nodes is rounded, and all others stay in float."""

import operator
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from graphgear.core.graph import Node, Value
from graphgear.interpreting.interpreter import Apply
from graphgear.quantisation.measuring import Answer, Errors, Reference
from graphgear.quantisation.running import Runner
from graphgear.quantisation.scheme import Scheme

Group: TypeAlias = tuple[Node, ...]
"""Nodes that get the same width."""


def sensitivities(
    scheme: Scheme,
    groups: Sequence[Group],
    width: int,
    reference: Reference,
    answers: Iterable[Answer],
    exempt: Collection[Value] = (),
) -> dict[Group, float]:
    """The square of each group's error. Squares add up, as roundings are independent. `exempt` is not rounded."""
    runner, errors = Runner(scheme.program), {group: Errors() for group in groups}
    unrounded: dict[Node, tuple[list[Any], list[Any]]] = {}

    def remember(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        unrounded[node] = inputs, apply(node, inputs)
        return unrounded[node][1]

    def rounded(values: Sequence[Value], arrays: list[Any], chosen: Collection[Value]) -> list[Any]:
        return [
            scheme.grid(value, width).rounded(array) if value in chosen and value not in exempt else array
            for value, array in zip(values, arrays)
        ]

    def round_within(group: Collection[Node], node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        if node in group:
            chosen = scheme.roles.activations(node)
            return rounded(node.outputs, apply(node, rounded(node.inputs, inputs, chosen)), chosen)
        if node in unrounded and all(map(operator.is_, inputs, unrounded[node][0])):
            return unrounded[node][1]  # The group has no effect on it.
        return apply(node, inputs)

    for answer in answers if groups else ():
        reference.replay(runner, answer, Errors(), remember)
        for group in groups:
            reference.replay(runner, answer, errors[group], partial(round_within, set(group)), as_noise=True)
    return {group: each.worst**2 for group, each in errors.items()}
