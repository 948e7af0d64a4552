"""A language model's logits. Their plain error says little, as nearly all belong to tokens that are never picked."""

import numpy as np

from graphgear.core.program import Program
from graphgear.core.types import Array, dims_of
from graphgear.quantisation.layers import weights_of
from graphgear.quantisation.roles import is_float


def find_logits(program: Program) -> set[str]:
    """The names of the outputs that have a score for each row of the largest embedding table."""
    lookups = [node for graph in program.graphs for node in graph.nodes if node.kind == "Gather"]
    tables = [weight.constant.tensor.shape for node in lookups for weight in weights_of(node).values()]
    vocabulary, width = max(tables, default=(0, 0))
    if vocabulary <= width:  # A hidden state could be as wide.
        return set()
    return {
        port.name
        for port, value in zip(program.main.ports, program.main.outputs)
        if is_float(value)
        and (dims_of(value.type) or ())[-1:] == (vocabulary,)
        and not (value.producer and value.producer.kind in ("Sigmoid", "Softmax"))
    }


def root_probabilities(logits: Array) -> Array:
    """Each position's have the norm 1, and so count alike. Their distance is Hellinger's, but for a factor."""
    with np.errstate(invalid="ignore"):
        roots = np.exp((logits - logits.max(-1, keepdims=True)) / 2)
    return np.asarray(roots / np.linalg.norm(roots, axis=-1, keepdims=True))
