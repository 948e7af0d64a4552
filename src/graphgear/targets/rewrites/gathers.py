"""Other spellings of gathers."""

import math

import numpy as np

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_INTEGER_EXTREMES
from graphgear.operators.signatures import Signatures
from graphgear.targets.rewrites.patterns import replacing
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, maker_of
from graphgear.targets.target import Rewriter

_INDEXING = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")


def gather_in_order_as_reshape(b: Rewriter, node: Node) -> Value | None:
    """A GatherND whose constant indices list every position once, in order."""
    if node.kind != "GatherND" or node.attrs.get("batch_dims") or not isinstance(node.inputs[1], Constant):
        return None
    data, indices = node.inputs[0], node.inputs[1].numpy()
    indexed = shape_of(data)[: indices.shape[-1]]
    if not indexed or not 0 < math.prod(shape_of(data)) == math.prod(shape_of(node.output)):
        return None
    if not np.array_equal(indices.reshape(-1, len(indexed)), np.indices(indexed).reshape(len(indexed), -1).T):
        return None
    reshaped: Value = b.Reshape(data, b.constant(shape_of(node.output)))
    return reshaped


def gather_of_the_only_item_as_reshape(b: Rewriter, node: Node) -> Value | None:
    """A Gather with one constant index, along an axis of size 1."""
    if node.kind != "Gather" or not isinstance(node.inputs[1], Constant) or 0 in shape_of(node.output):
        return None
    data, indices = node.inputs[0], node.inputs[1].numpy()
    if shape_of(data)[node.attrs.get("axis", 0)] != 1 or indices.size != 1 or indices.item() not in (0, -1):
        return None
    reshaped: Value = b.Reshape(data, b.constant(np.array(shape_of(node.output), np.int64)))
    return reshaped


@replacing(lambda b, x: b.Transpose(x, perm=[0, 2, 1, 3]))
def head_swap_as_gather(b: Rewriter, x: Value) -> Value | None:
    """The Transpose that splits or merges attention heads becomes a Gather of rows.

    nncase moves such a Transpose across the Reshape beside it, and then aborts or computes wrong values.
    """
    if 0 in shape_of(x) or Signatures(b.knowledge.opsets).type_fault(Op("Gather"), [x.type]):
        return None
    batch, outer, inner, width = shape_of(x)
    rows = b.Reshape(x, b.constant([batch, outer * inner, width]))
    order = np.arange(outer * inner).reshape(outer, inner).T.ravel()
    swapped: Value = b.Reshape(b.Gather(rows, b.constant(order), axis=1), b.constant([batch, inner, outer, width]))
    return swapped


def indices_within_bounds(b: Rewriter, node: Node) -> Value | None:
    """Computed indices are clamped. RKNN tries a block on inputs of its own, in which every real size is 0.

    Valid indices keep their values. Others would have been an error, which no accelerator reports.
    """
    if node.kind not in _INDEXING or b.knowledge.opset < FIRST_OPSET_WITH_INTEGER_EXTREMES:
        return None
    data, indices, *updates = node.inputs
    if indices.graph is None or has_empty_operand(node) or _is_clamped(indices):
        return None
    if node.kind in ("GatherND", "ScatterND"):
        sizes = np.array(shape_of(data)[node.attrs.get("batch_dims", 0) :][: shape_of(indices)[-1]])
    elif indices.producer and data.graph:  # Zeros are valid as they are fed, and a table must refuse unknown tokens.
        sizes = np.array(shape_of(data)[node.attrs.get("axis", 0)])
    else:
        return None
    least, most = (b.constant(limit, dtype_of(indices)) for limit in (-sizes, sizes - 1))
    return b.apply(node.op, [data, b.Min(b.Max(indices, least), most), *updates], b.label)[0]


def _is_clamped(indices: Value) -> bool:
    for kind in ("Min", "Max"):
        node = maker_of(indices)
        if node is None or node.kind != kind or not isinstance(node.inputs[-1], Constant):
            return False
        indices = node.inputs[0]
    return True
