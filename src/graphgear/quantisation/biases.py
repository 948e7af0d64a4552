"""Bias correction. Rounding shifts the mean of each channel, and a layer's bias can shift it back at no cost."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from graphgear.core.graph import Node
from graphgear.core.types import Array
from graphgear.interpreting.interpreter import Apply
from graphgear.quantisation.bench import Bench
from graphgear.quantisation.layers import along, as_layer, other_axes
from graphgear.quantisation.measuring import Errors
from graphgear.quantisation.roles import Role
from graphgear.quantisation.running import Runner
from graphgear.quantisation.scheme import Scheme
from graphgear.quantisation.writing import write


def correct_biases(scheme: Scheme, bench: Bench) -> Scheme:
    """Each layer's shift is taken off at once, so that the layers after it do not correct it a second time."""
    layers = {node: layer for node in scheme.roles.nodes(Role.HEAVY) if (layer := as_layer(node)) and layer.bias_place}
    if not layers:
        return scheme
    written = write(replace(scheme, biases={}), bench.allowed)
    floats, integers = Runner(scheme.program), Runner(written.program)
    wanted: defaultdict[Node, list[Array]] = defaultdict(list)
    totals = {node: np.zeros(layer.channels) for node, layer in layers.items()}
    counts: Counter[Node] = Counter()

    def means(node: Node, result: Array) -> Array:
        total = result.sum(other_axes(result, layers[node].channel_axis))
        return np.asarray(total / max(result.size // total.size, 1))

    def keep(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results = apply(node, inputs)
        if node in layers:
            wanted[node].append(means(node, results[0]))
        return results

    def correct(copy: Node, inputs: list[Any], apply: Apply) -> list[Any]:
        results, node = apply(copy, inputs), written.originals.get(copy)
        if node is None or not wanted.get(node):
            return results
        shift = means(node, results[0]) - wanted[node].pop(0)
        totals[node] += shift * results[0].size
        counts[node] += results[0].size
        return [results[0] - along(shift, layers[node].channel_axis)]

    for answer in bench.answers("correcting biases"):
        wanted.clear()
        bench.reference.replay(floats, answer, Errors(), keep)
        bench.reference.replay(integers, answer, Errors(), correct)
    shifts = {node: totals[node] / count for node, count in counts.items() if count and np.isfinite(totals[node]).all()}
    return replace(scheme, biases={node: (layers[node].bias - s).astype(np.float32) for node, s in shifts.items()})
