"""Every operator's record, and the questions that it answers at once."""

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import lru_cache

import onnx

from graphgear.core.graph import Node
from graphgear.core.op import Op
from graphgear.core.types import Type
from graphgear.operators.families import (
    attention,
    casts,
    classical,
    concatenation,
    convolutions,
    elementwise,
    experts,
    generators,
    indexing,
    normalisations,
    padding,
    pooling,
    products,
    quantisation,
    quantised_reductions,
    random,
    recurrent,
    reductions,
    reshapes,
    resize,
    selections,
    sequence_windows,
    signals,
    slices,
    spreading,
    structure,
)
from graphgear.operators.record import Operator

_FAMILIES = (
    attention, casts, classical, concatenation, convolutions, elementwise, experts, generators, indexing,
    normalisations, padding, pooling, products, quantisation, quantised_reductions, random, recurrent, reductions,
    reshapes, resize, selections, sequence_windows, signals, slices, spreading, structure,
)  # fmt: skip

OPERATORS: Mapping[str, Operator] = {kind: record for family in _FAMILIES for kind, record in family.OPERATORS.items()}
assert len(OPERATORS) == sum(len(family.OPERATORS) for family in _FAMILIES), "an operator has two records"

_UNLISTED = Operator()
_STANDARD_DOMAINS = ("", "ai.onnx.ml")
_is_defined = lru_cache(1024)(onnx.defs.has)


class Effect(Enum):
    PURE = "pure"
    RANDOM = "random"
    OPAQUE = "opaque"


def operator_of(op: Op) -> Operator:
    return OPERATORS.get(op.kind, _UNLISTED)


def is_known(op: Op) -> bool:
    return op.kind in OPERATORS or _is_defined(op.name, op.domain)


def effect_of(op: Op, inputs: Sequence[Type | None]) -> Effect:
    """Only a pure node may be folded or merged. `inputs` holds None for an absent input."""
    if operator_of(op).is_random(inputs):
        return Effect.RANDOM
    is_standard = op.domain in _STANDARD_DOMAINS and _is_defined(op.name, op.domain)
    return Effect.PURE if is_standard and not op.bodies else Effect.OPAQUE


def has_constant_sizing(node: Node) -> bool:
    """Whether each operand that sets a size is a constant."""
    inputs = node.inputs
    sizing = operator_of(node.op).sizing
    return not sizing or all(inputs[slot].graph is None for slot in sizing if slot < len(inputs))


def has_own_stream(op: Op) -> bool:
    """Whether the node has a seeded generator. Two copies of it would draw the same numbers, not the next ones."""
    return "seed" in op.attrs
