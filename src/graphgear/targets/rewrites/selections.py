"""Other spellings of Where."""

from collections.abc import Iterator

from graphgear.core.graph import Constant, Node, Value
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, reshaped
from graphgear.targets.target import Rewriter

_LAYOUT_CHANGES = ("Cast", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def softmax_mask_as_bias(b: Rewriter, node: Node) -> Value | None:
    """A Where that blanks the scores of a Softmax puts zeros there, and its constant is added afterwards.

    RKNN joins the two into a layer for the CPU. With that layer in a block it may also abort, or never end.
    """
    if node.kind != "Where" or not any("Softmax" in reader.kind for reader in _readers(node.output)):
        return None
    mask, *choices = node.inputs
    is_constant = [isinstance(choice, Constant) for choice in choices]
    if sum(is_constant) != 1:
        return None
    zero = b.constant(0, dtype_of(node.output))
    scores = b.Where(mask, *(zero if blanks else choice for choice, blanks in zip(choices, is_constant)))
    bias = b.Where(mask, *(choice if blanks else zero for choice, blanks in zip(choices, is_constant)))
    biased: Value = b.Add(scores, bias)
    return biased


def mask_of_full_rank(b: Rewriter, node: Node) -> Value | None:
    """RKNN leaves a Where to the CPU if its mask has fewer axes than its data."""
    if node.kind != "Where" or has_empty_operand(node):
        return None
    mask, *choices = node.inputs
    if not (missing := len(shape_of(node.output)) - len(shape_of(mask))):
        return None
    chosen: Value = b.Where(reshaped(b, mask, [*[1] * missing, *shape_of(mask)]), *choices)
    return chosen


def _readers(value: Value) -> Iterator[Node]:
    """Those of its elements, past any change of their order or type."""
    for user in value.users:
        yield from _readers(user.output) if user.kind in _LAYOUT_CHANGES else [user]
