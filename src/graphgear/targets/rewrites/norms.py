"""Norms in forms that are safe in float16, where a square overflows from 256 on and vanishes below 0.0002."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value, element_type
from graphgear.core.op import FILL, REAL_MEAN
from graphgear.core.opsets import FIRST_OPSET_WITH_WHERE
from graphgear.operators.masks.toolkit import reduced
from graphgear.passes.qdq.grids import is_group
from graphgear.targets.rewrites.norm_spellings import Mean, Root, centred_by, moments_in, norm_made_by, root_made_by
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import operands, plus, toolkit
from graphgear.targets.target import Rewriter

_FIRST_OPSET_WITH_CLIP_INPUTS = 11
_FIRST_OPSET_WITH_LAYER_NORM = 17
_FIRST_OPSET_WITH_RMS_NORM = 23
_MAX_KERNEL_RANK = 4
_SMALLEST_NORMAL = 2.0**-14
_PEAK = 16.0
"""What the largest element is scaled to. Its square leaves room for a sum, and far smaller squares still count."""
_LARGEST_SCALE = 2.0**16 / _PEAK


def layer_norm_as_kernel(b: Rewriter, node: Node) -> Value | None:
    """For a toolchain whose LayerNormalization does not square in float16."""
    if b.knowledge.opset < _FIRST_OPSET_WITH_LAYER_NORM or not (root := _kernel_norm_made_by(node)):
        return None
    centre = centred_by(root.mean.operand)
    if centre is None or centre != Mean(centre.operand, root.mean.axes):
        return None
    return _by_kernel(b, "LayerNormalization", centre.operand, root, node)


def rms_norm_as_kernel(b: Rewriter, node: Node) -> Value | None:
    """The same for RMSNormalization. In an older opset it has onnxruntime's name."""
    if not (root := _kernel_norm_made_by(node)):
        return None
    kind = "RMSNormalization" if b.knowledge.opset >= _FIRST_OPSET_WITH_RMS_NORM else "SimplifiedLayerNormalization"
    return _by_kernel(b, kind, root.mean.operand, root, node)


def norm_scaled_first(b: Rewriter, node: Node) -> Value | None:
    """The operand is divided by its largest element before it is squared. nncase then sees no layer norm in it."""
    if not (root := norm_made_by(node)) or _is_safe(node):
        return None
    scaled = _scaled(b, root)
    divisor = scaled.root
    if scaled.may_vanish and b.knowledge.opset >= FIRST_OPSET_WITH_WHERE:  # A row of zeros must not give 0 / 0.
        divisor = b.Where(b.Greater(divisor, 0.0), divisor, b.Add(divisor, 1.0))
    return _in_place_of(b, node, b.Div(scaled.operand, divisor))


def root_scaled_first(b: Rewriter, node: Node) -> Value | None:
    """The same for a root that is put to another use, such as a distance or a deviation."""
    inverted = root_made_by(node, -0.5)
    if not (root := inverted or root_made_by(node)) or _is_safe(node):
        return None
    scaled = _scaled(b, root)
    whole = b.Mul(scaled.root, scaled.scale)
    return _in_place_of(b, node, b.Div(1.0, whole) if inverted else whole)


def variance_about_the_mean(b: Rewriter, node: Node) -> Value | None:
    """ONNX defines some norms by the mean of squares less the square of the mean. Both overflow, and they cancel."""
    if not (mean := moments_in(node)):
        return None
    centre = mean_like(b, mean, _with_zero_padding(b, mean, mean.operand))
    centred = _with_zero_padding(b, mean, b.Sub(mean.operand, centre))
    return _in_place_of(b, node, mean_like(b, mean, b.Mul(centred, centred)))


def layer_norm_spelled_out(b: Rewriter, node: Node) -> list[Value] | None:
    """For a toolchain that lacks it. ONNX's own definition takes no gain that is broadcast."""
    if node.kind != "LayerNormalization" or is_chosen_kernel(node):
        return None
    (x, gain, shift), m = operands(node, 3), toolkit(b)
    axes = range(len(shape_of(x)))[node.attrs.get("axis", -1) :]
    centre = m.reduce("ReduceMean", x, axes)
    centred = b.Sub(x, centre)
    variance = m.reduce("ReduceMean", b.Mul(centred, centred), axes)
    deviation = b.Sqrt(b.Add(variance, node.attrs.get("epsilon", 1e-5)))
    normalised = plus(b, b.Mul(b.Div(centred, deviation), gain), shift)
    if not _gives_statistics(node):
        return [normalised]
    stashed = node.attrs.get("stash_type", TensorProto.FLOAT)
    return [normalised, b.Cast(centre, to=stashed), b.Cast(b.Div(1.0, deviation), to=stashed)]


def rare_layer_norm_spelled_out(b: Rewriter, node: Node) -> list[Value] | None:
    """RKNN drops the mean and the deviation, and fails or hangs on a gain that is broadcast along the norm's axes."""
    if node.kind != "LayerNormalization":
        return None
    x, *weights = (each for each in node.inputs if each is not ABSENT)
    count = math.prod(shape_of(x)[node.attrs.get("axis", -1) :])
    is_broadcast = any(math.prod(shape_of(each)) != count for each in weights)
    return layer_norm_spelled_out(b, node) if is_broadcast or _gives_statistics(node) else None


def _gives_statistics(node: Node) -> bool:
    return any(each.is_used for each in node.outputs[1:])


def is_chosen_kernel(node: Node) -> bool:
    """Whether the target has asked for this very node, which must then not be spelled out again."""
    return node.origin.made_by in (layer_norm_as_kernel.__name__, rms_norm_as_kernel.__name__)


def _is_safe(node: Node) -> bool:
    """A group squares in integers."""
    return is_group(node) or node.origin.made_by in (norm_scaled_first.__name__, root_scaled_first.__name__)


def _kernel_norm_made_by(node: Node) -> Root | None:
    """A kernel takes the whole of the last axes, and adds its epsilon under the root."""
    if not (root := norm_made_by(node)) or _is_safe(node):
        return None
    mean = root.mean
    if root.counts or root.outer.size or root.inner.kind != "Add" or not root.inner.size:
        return None
    is_whole = mean.is_padding is None and not mean.real_sizes
    return root if is_whole and math.prod(mean.shape[min(mean.axes) :]) == 1 else None


def _by_kernel(b: Rewriter, kind: str, x: Value, root: Root, node: Node) -> Value:
    shape, count = shape_of(x), root.mean.length
    if shape[-1] != count or not 1 < len(shape) <= _MAX_KERNEL_RANK:
        x = b.Reshape(x, [1, math.prod(shape) // count, count])
    gain = b.constant(np.full(count, root.weight**-0.5), dtype_of(x))
    return _in_place_of(b, node, b.op(kind, x, gain, axis=-1, epsilon=root.inner.size / root.weight))


class _Scaled(NamedTuple):
    scale: Value
    operand: Value
    root: Value
    """Both are divided by the scale."""
    may_vanish: bool
    """Whether the epsilon is too small for float16, even so."""


def _scaled(b: Rewriter, root: Root) -> _Scaled:
    mean, opset, x = root.mean, b.knowledge.opset, root.mean.operand
    if mean.is_padding is not None:
        x = b.op(FILL, x, mean.is_padding, b.constant(0, dtype_of(x)))
    # A constant weight may be beyond float16, so only its root is applied, at the end.
    weight = 1.0 if root.counts else root.weight
    inner, outer = math.sqrt(root.inner.size / weight), root.outer.size / math.sqrt(weight)

    least = max(inner, outer, _SMALLEST_NORMAL)
    largest = reduced(b, opset, "ReduceMax", b.Abs(x), mean.axes)
    scale = _clipped(b, b.Mul(largest, 1 / _PEAK), least, _LARGEST_SCALE)
    operand = b.Div(x, scale)

    power = mean_like(b, mean, b.Mul(operand, operand))
    if root.counts:
        power = b.Mul(power, _weight_at_run_time(b, root.weight, root.counts, element_type(x)))
    if inner:
        epsilon = _over_scale(b, inner, least, scale)
        power = b.op(root.inner.kind, power, b.Mul(epsilon, epsilon))
    result = b.Sqrt(power)
    if outer:
        result = b.op(root.outer.kind, result, _over_scale(b, outer, least, scale))
    if weight != 1:
        result = b.Mul(result, math.sqrt(weight))
    may_vanish = bool(inner or outer) and max((inner / least) ** 2, outer / least) < _SMALLEST_NORMAL
    return _Scaled(scale, operand, result, may_vanish)


def mean_like(b: Rewriter, mean: Mean, operand: Value) -> Value:
    """The same mean of another operand, which is zero in the padding."""
    if not mean.real_sizes:
        return reduced(b, b.knowledge.opset, "ReduceMean", operand, mean.axes)
    real: Value = b.op(REAL_MEAN, operand, *mean.real_sizes, axes=list(mean.axes))
    return real


def _with_zero_padding(b: Rewriter, mean: Mean, value: Value) -> Value:
    m, shape = toolkit(b), shape_of(value)
    for axis, size in zip(mean.axes, mean.real_sizes):
        if not isinstance(size, Constant) or size.numpy() != shape[axis]:
            is_padding = m.along(b.Not(b.Less(m.positions(shape[axis]), size)), axis, len(shape))
            value = b.op(FILL, value, is_padding, b.constant(0, dtype_of(value)))
    return value


def _over_scale(b: Rewriter, number: float, least: float, scale: Value) -> Value:
    """In two steps if the number itself is too small for float16."""
    share = b.Div(least, scale)
    quotient: Value = share if number == least else b.Mul(share, number / least)
    return quotient


def _weight_at_run_time(b: Rewriter, weight: float, counts: Iterable[tuple[str, Value]], dtype: int) -> Value:
    total = b.constant(weight, np.float32)
    for kind, count in counts:
        total = b.op(kind, total, b.Reshape(b.Cast(count, to=element_type(total)), [1]))
    cast: Value = b.Cast(total, to=dtype)
    return cast


def _clipped(b: Rewriter, value: Value, low: float, high: float) -> Value:
    has_inputs = b.knowledge.opset >= _FIRST_OPSET_WITH_CLIP_INPUTS
    clipped: Value = b.Clip(value, low, high) if has_inputs else b.Clip(value, min=low, max=high)
    return clipped


def _in_place_of(b: Rewriter, node: Node, value: Value) -> Value:
    if shape_of(value) != shape_of(node.output):
        value = b.Reshape(value, b.constant(shape_of(node.output)))
    cast: Value = b.Cast(value, to=element_type(node.output))
    return cast


NORMS_SCALED_FIRST = (norm_scaled_first, root_scaled_first, variance_about_the_mean)
