"""Pools, resizes and convolutions in the forms that a toolchain for plain image networks takes."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import FILL
from graphgear.core.opsets import FIRST_OPSET_WITH_COORDINATE_MODES
from graphgear.operators.families.padded_resize import Axis, is_repetition, resampled
from graphgear.operators.families.resize import given_scales, resized_axes
from graphgear.operators.families.windows import Window, auto_pad, pads_to_same_size, real_pads, windows
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall
from graphgear.targets.rewrites.borders import bordered
from graphgear.targets.rewrites.queries import dtype_of, shape_of
from graphgear.targets.rewrites.tensors import (
    has_empty_operand,
    new_weight,
    operands,
    part,
    plus,
    reshaped,
    toolkit,
    transposed,
)
from graphgear.targets.target import Rewriter

_PER_AXIS = ("dilations", "kernel_shape", "strides")


def pool_without_pads(b: Rewriter, node: Node) -> Value | None:
    """nncase pads a MaxPool with zeros, and ignores `auto_pad` and `ceil_mode`. So the image is padded beforehand."""
    if node.kind not in ("AveragePool", "MaxPool") or has_empty_operand(node):
        return None
    image, result = node.inputs[0], node.outputs[0]
    is_average, is_stated = (
        node.kind == "AveragePool",
        auto_pad(node.op) == "NOTSET" and not node.attrs.get("ceil_mode"),
    )
    may_have_zeros = is_average or _is_rectified(image)
    if is_stated and (may_have_zeros or not any(node.attrs.get("pads", ()))):
        return None
    if dtype_of(image).kind != "f" or any(indices.is_used for indices in node.outputs[1:]):
        return None
    filler, shares = b.constant(0 if is_average else -np.inf, dtype_of(image)), np.ones(())
    for axis, window in enumerate(windows(node.op, node.attrs["kernel_shape"]), 2):
        size, count = shape_of(image)[axis], shape_of(result)[axis]
        before, after = _pads(node, window, size, count)
        places = _places(window, count) - before
        if before < 0 or not count:
            return None
        lengths = before, max(int(places.max()) + 1 - size, 0)
        if is_average or window.dilation > 1 or not any(lengths):
            image = bordered(b, image, axis, lengths, filler)
        else:  # A repeated edge changes no maximum either, and unlike an infinity it can be quantised.
            image = b.Gather(image, np.pad(np.arange(size, dtype=np.int64), lengths, "edge"), axis=axis)
        low, high = (-before, size + after) if node.attrs.get("count_include_pad") else (0, size)
        shares = np.multiply.outer(shares, ((low <= places) & (places < high)).mean(axis=1))
    pooled = b.op(node.kind, image, **{name: node.attrs[name] for name in _PER_AXIS if name in node.attrs})
    exact: Value = b.Div(pooled, b.constant(shares, dtype_of(image))) if is_average else pooled
    return exact


def rectified_image_filled_with_zeros(b: Rewriter, node: Node) -> Value | None:
    """Masks put minus infinity before a MaxPool, which cannot be quantised. After a Relu, zeros do as well."""
    if node.kind != FILL or not _is_rectified(node.inputs[0]):
        return None
    image, is_padding, filler = node.inputs
    if not isinstance(filler, Constant) or not np.isneginf(filler.numpy()).all():
        return None
    if not all(user.kind == "MaxPool" and len(user.outputs) == 1 for user in node.output.users):
        return None
    filled: Value = b.op(FILL, image, is_padding, b.constant(0, dtype_of(image)))
    return filled


def _is_rectified(value: Value) -> bool:
    return value.producer is not None and value.producer.kind == "Relu"


def _pads(node: Node, window: Window, size: int, count: int) -> tuple[int, int]:
    before, after = real_pads(node.op, window, size, count)
    assert isinstance(before, int) and isinstance(after, int)
    return before, after


def _places(window: Window, count: int) -> np.ndarray:
    """For each window, the places in the padded axis that it reads."""
    assert isinstance(window.width, int)
    return np.add.outer(np.arange(count) * window.stride, np.arange(window.width) * window.dilation)


def odd_resize_as_gathers(b: Rewriter, node: Node) -> Value | None:
    """nncase only enlarges images by whole factors. It lacks cubic samples, and takes scales from the shapes."""
    if node.kind != "Resize" or b.knowledge.opset < FIRST_OPSET_WITH_COORDINATE_MODES:
        return None
    before, after = shape_of(node.inputs[0]), shape_of(node.output)
    if 0 in after or any(operand.graph for operand in node.inputs[1:]):
        return None
    call, m = MaskCall(node, b, lambda value: Buffer(value, shape_of(value))), toolkit(b)
    scales = dict(zip(resized_axes(call), given_scales(call) or ()))
    axes = [Axis(axis, old, new, scales.get(axis)) for axis, (old, new) in enumerate(zip(before, after))]
    changed = [axis for axis in axes if axis.old != axis.new or axis.scale not in (None, 1)]
    is_image = len(before) == 4 and before[:2] == after[:2] and dtype_of(node.output) == np.float32
    if (
        is_image
        and "axes" not in node.attrs
        and all(is_repetition(call, m, a) or _is_bilinear(node, a) for a in changed)
    ):
        return None
    if "keep_aspect_ratio_policy" in node.attrs and node.attrs["keep_aspect_ratio_policy"] != "stretch":
        return None
    try:
        return reduce(lambda image, axis: resampled(call, m, image, axis), changed, call.buffer()).value
    except NoMaskRule:
        return None


def cubic_resize_as_gathers(b: Rewriter, node: Node) -> Value | None:
    """RKNN crashes on a cubic Resize of data, unless it leaves out the samples beyond the edge."""
    is_cubic = node.kind == "Resize" and node.attrs.get("mode") == "cubic" and not node.attrs.get("exclude_outside")
    return odd_resize_as_gathers(b, node) if is_cubic and b.is_data(node.inputs[0]) else None


def _is_bilinear(node: Node, axis: Axis) -> bool:
    assert isinstance(axis.old, int) and isinstance(axis.new, int)
    is_whole = axis.new % axis.old == 0 and axis.scale in (None, axis.new // axis.old)
    is_known = node.attrs.get("coordinate_transformation_mode") not in ("half_pixel_symmetric", "tf_crop_and_resize")
    return node.attrs.get("mode") == "linear" and is_whole and is_known


def blocks_stacked_in_the_usual_order(b: Rewriter, node: Node) -> Value | None:
    """QNN ignores the `mode` of a SpaceToDepth. So the channels are put in the order of "CRD" afterwards."""
    if node.kind != "SpaceToDepth" or node.attrs.get("mode") != "CRD" or has_empty_operand(node):
        return None
    (stacked,) = b.apply(node.op.with_attrs(mode=None), list(node.inputs), b.label)
    order = np.arange(shape_of(stacked)[1], dtype=np.int64).reshape(-1, shape_of(node.inputs[0])[1]).T.ravel()
    ordered: Value = b.Gather(stacked, order, axis=1)
    return ordered


def transposed_convolution_by_groups(b: Rewriter, node: Node) -> Value | None:
    """nncase mixes up the groups of a ConvTranspose, unless each has one channel."""
    if node.kind != "ConvTranspose" or has_empty_operand(node):
        return None
    (image, weights, bias), groups = operands(node, 3), node.attrs.get("group", 1)
    if groups == 1 or shape_of(weights)[:2] == (groups, 1):
        return None

    def share(value: Value, axis: int, group: int) -> Value:
        length = shape_of(value)[axis] // groups
        return part(b, value, axis, group * length, (group + 1) * length)

    op = node.op.with_attrs(group=None)
    results: list[Value] = []
    for group in range(groups):
        inputs = [share(image, 1, group), *(share(each, 0, group) for each in (weights, bias) if each is not ABSENT)]
        results += b.apply(op, inputs, b.label)
    joined: Value = b.Concat(*results, axis=1)
    return joined


def transposed_convolution_cut_afterwards(b: Rewriter, node: Node) -> Value | None:
    """nncase misplaces a result whose size `auto_pad` or `output_shape` sets, and lacks `output_padding` in 1-D."""
    if node.kind != "ConvTranspose" or has_empty_operand(node):
        return None
    image, weights, bias = operands(node, 3)
    wanted, is_sized = shape_of(node.output), pads_to_same_size(node.op) or "output_shape" in node.attrs
    if not is_sized and not (len(wanted) == 3 and "output_padding" in node.attrs):
        return None
    op = node.op.with_attrs(auto_pad=None, output_padding=None, output_shape=None, pads=None)
    (result,) = b.apply(op, [image, weights], b.label)
    extras: Sequence[int] = node.attrs.get("output_padding") or [0] * (len(wanted) - 2)
    for axis, (window, extra) in enumerate(zip(windows(node.op, shape_of(weights)[2:]), extras), 2):
        whole = shape_of(result)[axis]
        surplus = max(whole + extra - wanted[axis], 0)
        start = (surplus + (auto_pad(node.op) != "SAME_UPPER")) // 2 if is_sized else window.before
        stop = start + wanted[axis]
        result = bordered(b, result, axis, (0, max(stop - whole, 0)), b.constant(0, dtype_of(image)))
        result = part(b, result, axis, start, stop)
    return result if bias is ABSENT else plus(b, result, toolkit(b).along(bias, 1, len(wanted)))


def transposed_auto_pad_as_a_cut(b: Rewriter, node: Node) -> Value | None:
    """RKNN fails on a ConvTranspose whose `auto_pad` sets the size of its result."""
    is_padded = node.kind == "ConvTranspose" and pads_to_same_size(node.op)
    return transposed_convolution_cut_afterwards(b, node) if is_padded else None


def volume_pool_in_two_steps(b: Rewriter, node: Node) -> Value | None:
    """RKNN fails on a MaxPool of a volume, and on a dilated average. The planes are pooled, and then the depth."""
    is_dilated_average = node.kind == "AveragePool" and max(node.attrs.get("dilations", [1])) > 1
    if not (node.kind == "MaxPool" or is_dilated_average) or len(shape_of(node.inputs[0])) != 5:
        return None
    if has_empty_operand(node) or any(indices.is_used for indices in node.outputs[1:]):
        return None
    (batch, channels, depth, *plane), wanted = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    given = {name: node.attrs[name] for name in _PER_AXIS if name in node.attrs}
    across = {name: sizes[1:] for name, sizes in given.items()}
    down = {name: [sizes[0], 1] for name, sizes in given.items()}
    if pads := node.attrs.get("pads"):
        across["pads"], down["pads"] = [*pads[1:3], *pads[4:]], [pads[0], 0, pads[3], 0]
    planes = b.op(node.kind, reshaped(b, node.inputs[0], [batch, channels * depth, *plane]), **{**node.attrs, **across})
    columns = reshaped(b, planes, [batch, channels, depth, wanted[3] * wanted[4]])
    return reshaped(b, b.op(node.kind, columns, **{**node.attrs, **down}), wanted)


def volume_convolution_by_planes(b: Rewriter, node: Node) -> Value | None:
    """nncase lacks a Conv in three dimensions. It is the sum of one in two dimensions for each plane of the window."""
    if node.kind != "Conv" or len(shape_of(node.output)) != 5 or has_empty_operand(node):
        return None
    volume, weights, bias = operands(node, 3)
    (batch, channels, *sizes), (_, features, *counts) = shape_of(volume), shape_of(node.output)
    slides = windows(node.op, shape_of(weights)[2:])
    (front, back), *pads = (_pads(node, *each) for each in zip(slides, sizes, counts))
    if 0 in counts or min(front, *(before for before, _ in pads)) < 0:
        return None
    planes = bordered(b, transposed(b, volume, [0, 2, 1, 3, 4]), 1, (front, back), b.constant(0, dtype_of(volume)))
    attrs = {name: node.attrs[name][1:] for name in _PER_AXIS if name in node.attrs}
    op = node.op.with_attrs(**attrs, auto_pad=None, pads=[amount for side in zip(*pads) for amount in side])
    total: Value = ABSENT
    for depth, places in enumerate(_places(slides[0], counts[0]).T):
        images = reshaped(b, b.Gather(planes, places.astype(np.int64), axis=1), [-1, channels, *sizes[1:]])
        shift = [] if depth or bias is ABSENT else [bias]
        total = plus(b, total, b.apply(op, [images, _plane(b, weights, depth), *shift], b.label)[0])
    return transposed(b, reshaped(b, total, [batch, counts[0], features, *counts[1:]]), [0, 2, 1, 3, 4])


def _plane(b: Rewriter, weights: Value, depth: int) -> Value:
    if isinstance(weights, Constant):
        return new_weight(b, weights, ("plane", depth), lambda array: array[:, :, depth])
    plane: Value = b.Gather(weights, b.constant(depth), axis=2)
    return plane
