"""The sweep of a deep model, which cannot afford a run for each group of nodes.

Such a model repeats its layers. Groups that have the same place in theirs, and that round about as coarsely, are swept
in one batch. They share its error by how coarsely each rounds.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.types import Array
from graphgear.interpreting.interpreter import Apply
from graphgear.quantisation.measuring import Answer
from graphgear.quantisation.roles import Roles, readers_of
from graphgear.quantisation.running import Runner
from graphgear.quantisation.scheme import Scheme
from graphgear.quantisation.sensitivity import Group

_LEAST_NOISE = 1e-12


def sweep_in_batches(
    noise: Mapping[Group, float], roles: Roles, sweep: Callable[[Sequence[Group]], Mapping[Group, float]]
) -> dict[Group, float]:
    """`noise` is each group's rounding noise. The result is an estimate of what `sweep` would give for each alone."""
    alike: defaultdict[Hashable, list[Group]] = defaultdict(list)
    for group, power in noise.items():
        alike[tuple(_place(node, roles) for node in group), round(math.log10(power))].append(group)
    batches = {tuple(node for group in groups for node in group): groups for groups in alike.values()}
    shares = {}
    for batch, error in sweep(list(batches)).items():
        total = sum(noise[group] for group in batches[batch])
        shares.update({group: error * noise[group] / total for group in batches[batch]})
    return shares


def rounding_noise(
    scheme: Scheme, groups: Sequence[Group], width: int, answers: Iterable[Answer], exempt: Collection[Value]
) -> dict[Group, float]:
    """For each group, the power that rounding takes from its own activations, as a share of theirs."""
    noise = dict.fromkeys(groups, _LEAST_NOISE)
    group_of = {node: group for group in groups for node in group}

    def watch(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        if node in group_of:
            arrays = dict(zip((*node.inputs, *node.outputs), (*inputs, *results)))
            for value in scheme.roles.activations(node):
                if value not in exempt and value not in scheme.roles.masked and arrays[value].size:
                    noise[group_of[node]] += _noise_by_row(arrays[value], scheme.grid(value, width).rounded)
        return results

    runner = Runner(scheme.program)
    for answer in answers:
        runner.run(answer.feeds, watch)
    return noise


def _noise_by_row(array: Array, rounded: Callable[[Array], Array]) -> float:
    """All rows count alike. Otherwise one token's massive activations would hide what the others lose to them."""
    rows = np.atleast_1d(array).astype(float)
    noise, power = np.square(rounded(array) - rows).sum(-1), np.square(rows).sum(-1)
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(noise / (power + noise)).mean())


def _place(node: Node, roles: Roles) -> Hashable:
    """What a node has in common with its like in the other layers."""
    shapes = tuple(weight.constant.tensor.shape for weight in roles.weights.get(node, {}).values())
    takers = frozenset(taker.kind for reader in readers_of(node.output) for taker in roles.takers(reader))
    return node.kind, shapes, takers
