"""Other spellings of gathers."""

import math

import numpy as np

from graphgear.core.graph import Constant, Node, Value
from graphgear.targets.rewrites.reading import shape_of
from graphgear.targets.target import Rewriter


def gather_in_order_as_reshape(b: Rewriter, node: Node) -> Value | None:
    """A GatherND whose constant indices list every position once, in order."""
    if node.kind != "GatherND" or node.attrs.get("batch_dims") or not isinstance(node.inputs[1], Constant):
        return None
    data, indices = node.inputs[0], node.inputs[1].numpy()
    indexed = shape_of(data)[: indices.shape[-1]]
    if not 0 < math.prod(shape_of(data)) == math.prod(shape_of(node.output)):
        return None
    if not np.array_equal(indices.reshape(-1, len(indexed)), np.indices(indexed).reshape(len(indexed), -1).T):
        return None
    reshaped: Value = b.Reshape(data, b.constant(shape_of(node.output)))
    return reshaped
