"""How the fills and means of masks are lowered for an NPU. Every target has these, after its own rewrites."""

import math

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Node, Value, element_type
from graphgear.core.op import FILL, REAL_MEAN
from graphgear.operators.call import replaced
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.masking.primitives import selection, sum_over_count
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.target import Rewriter

_LONGEST_RUN = 256
"""The most elements that one ReduceMean takes. One real element among that many zeros keeps its digits."""


def fill_by_a_mask_of_full_rank(b: Rewriter, node: Node) -> Value | None:
    """RKNN leaves a Where to the CPU if its mask has fewer axes than its data."""
    if node.kind != FILL:
        return None
    buffer, is_padding, filler = node.inputs
    missing = len(shape_of(buffer)) - len(shape_of(is_padding))
    return selection(b, buffer, b.Reshape(is_padding, [*[1] * missing, *shape_of(is_padding)]), filler)


def mean_within_float16(b: Rewriter, node: Node) -> Value | None:
    """In float16 a sum overflows, and the mean of a buffer that is nearly all zeros vanishes.

    So it takes means of short runs, and scales each back up. All factors are powers of two, which round nothing, and
    one division by what is left of the count ends it. In float32 that is exactly the sum over the count.
    """
    if node.kind != REAL_MEAN:
        return None
    mean, *sizes = node.inputs
    dtype = element_type(mean)
    if dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16) or 0 in shape_of(mean):
        return sum_over_count(b, mean, *sizes, axes=node.attrs["axes"])
    divisor = b.value(1.0)
    for axis, size in reversed(list(zip(node.attrs["axes"], sizes))):
        divisor, covered = b.Mul(divisor, b.Cast(size, to=TensorProto.FLOAT)), 1
        while (length := shape_of(mean)[axis]) > 1:
            run = min(_LONGEST_RUN, 2 ** math.ceil(math.log2(length)))
            occupied = _occupied(b, size, covered, run)
            mean = b.Mul(_means_of_runs(b, mean, axis, run), b.Cast(b.Div(float(run), occupied), to=dtype))
            divisor, covered = b.Div(divisor, occupied), covered * run
    exact: Value = b.Div(mean, b.Cast(divisor, to=dtype))
    return exact


def _occupied(b: Rewriter, size: Value, covered: int, run: int) -> Value:
    """How many elements of the first run are real, rounded up to a power of two. Each stands for `covered` elements."""
    powers = 2 ** np.arange(run.bit_length() - 1, dtype=np.int64)
    is_passed = b.Cast(b.Less(powers * covered, size), to=TensorProto.FLOAT)
    passed = reduced(b, b.knowledge.opset, "ReduceSum", b.Mul(is_passed, powers.astype(np.float32)), [0])
    occupied: Value = b.Add(passed, 1.0)
    return occupied


def _means_of_runs(b: Rewriter, value: Value, axis: int, run: int) -> Value:
    """The mean of each `run` elements along an axis. Zeros complete the last run."""
    shape = shape_of(value)
    runs = math.ceil(shape[axis] / run)
    if missing := runs * run - shape[axis]:
        zero = np.zeros((), dtype_of(value))
        value = b.Concat(value, b.Expand(zero, list(replaced(shape, axis, missing))), axis=axis)
    if runs == 1:
        return reduced(b, b.knowledge.opset, "ReduceMean", value, [axis])
    in_runs = b.Reshape(value, [math.prod(shape[:axis]), runs, run, math.prod(shape[axis + 1 :])])
    means = reduced(b, b.knowledge.opset, "ReduceMean", in_runs, [2])
    joined: Value = b.Reshape(means, list(replaced(shape, axis, runs)))
    return joined


MASKS_FOR_AN_NPU = (fill_by_a_mask_of_full_rank, mean_within_float16)
