"""Which operators may be folded, merged or copied."""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

import onnx

from graphgear.core.op import Op
from graphgear.core.types import TensorType, Type

RANDOM_KINDS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
QUANTISERS = frozenset(
    {"DequantizeLinear", "DequantizePacked", "DynamicQuantizeLinear", "QuantizeLinear", "Pack", "Unpack"}
)
_STANDARD_DOMAINS = ("", "ai.onnx.ml")
_is_defined = lru_cache(1024)(onnx.defs.has)


class Effect(Enum):
    PURE = "pure"
    RANDOM = "random"
    OPAQUE = "opaque"


def effect_of(op: Op, inputs: Sequence[Type | None]) -> Effect:
    """`inputs` holds None for an absent input."""
    if op.kind in RANDOM_KINDS or (op.kind == "Dropout" and _may_train(inputs)):
        return Effect.RANDOM
    is_standard = op.domain in _STANDARD_DOMAINS and _is_defined(op.name, op.domain)
    return Effect.PURE if is_standard and not op.bodies else Effect.OPAQUE


def has_own_stream(op: Op) -> bool:
    """Whether the node has a seeded generator. Two copies of it would draw the same numbers, not the next ones."""
    return "seed" in op.attrs


def _may_train(inputs: Sequence[Type | None]) -> bool:
    mode = inputs[2] if len(inputs) > 2 else None
    return mode is not None and not (isinstance(mode, TensorType) and mode.elements == (0,))
