"""A tiny two-stage detector with the structure that torchvision's Faster R-CNN has once it is exported."""

import numpy as np

from support.models import noise, parse

_LEVEL = """
    is_level{n} = Equal(levels, level{n})
    found{n} = NonZero(is_level{n})
    at{n} = Squeeze(found{n}, zero)
    regions{n} = Gather(proposals, at{n})
    count{n} = Shape(at{n})
    images{n} = ConstantOfShape<value = int64[1] {{0}}>(count{n})
    pooled{n} = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2, spatial_scale = {scale},
        coordinate_transformation_mode = "output_half_pixel">(features{n}, regions{n}, images{n})
    column{n} = Reshape(at{n}, as_rows)
    pooled_shape{n} = Shape(pooled{n})
    places{n} = Expand(column{n}, pooled_shape{n})
    merged{next} = ScatterElements(merged{n}, places{n}, pooled{n})
"""

_DETECTOR = """
detector (float[1, 3, height, width] image, float threshold)
    => (float[?, 4] proposals, int64[?] labels, float[?, 3] classes)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] most = {12}, int64[1] kept = {6},
 int64 first = {0}, int64 third = {2}, int64 level0 = {0}, int64 level1 = {1}, int64[1] flat = {-1},
 int64[2] by_box = {-1, 4}, int64[4] as_rows = {-1, 1, 1, 1}, int64[3] cell = {4, 2, 2}, int64[2] lead = {0, 1},
 int64[1] endless = {9999999}, float overlap = {0.5}, float side = {12}, float large = {36}>
{
    stem = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, w0)
    features0 = Tanh(stem)
    down = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(features0, w1)
    features1 = Tanh(down)

    logits = Conv<pads = [1, 1, 1, 1]>(features1, w_score)
    offsets = Conv(features1, w_box)
    flat_logits = Reshape(logits, flat)
    all_scores = Sigmoid(flat_logits)
    channels_last = Transpose<perm = [0, 2, 3, 1]>(offsets)
    deltas = Reshape(channels_last, by_box)
    shares = Sigmoid(deltas)
    lengths = Mul(shares, side)
    corners, extents = Split<axis = 1, num_outputs = 2>(lengths)
    far_corners = Add(corners, extents)
    all_boxes = Concat<axis = 1>(corners, far_corners)

    is_likely = Greater(all_scores, threshold)
    likely_row = NonZero(is_likely)
    likely = Squeeze(likely_row, zero)
    likely_scores = Gather(all_scores, likely)
    likely_boxes = Gather(all_boxes, likely)
    candidates = Shape(likely_scores)
    k = Min(most, candidates)
    scores, best = TopK(likely_scores, k)
    boxes = Gather(likely_boxes, best)

    numbers = Size(boxes)
    is_empty = Equal(numbers, first)
    keep = If(is_empty) <
        then_branch = nothing () => (int64[?] none) { none = ConstantOfShape<value = int64[1] {0}>(zero) },
        else_branch = batched_nms () => (int64[?] chosen) {
            farthest = ReduceMax<keepdims = 0>(boxes)
            groups = Mod(best, two)
            group_numbers = Cast<to = 1>(groups)
            shifts = Mul(group_numbers, farthest)
            shift_column = Unsqueeze(shifts, one)
            apart = Add(boxes, shift_column)
            batch_boxes = Unsqueeze(apart, zero)
            batch_scores = Unsqueeze(scores, lead)
            selected = NonMaxSuppression(batch_boxes, batch_scores, endless, overlap)
            chosen = Gather<axis = 1>(selected, third)
        }>
    keep_best = Slice(keep, zero, kept)
    proposals = Gather(boxes, keep_best)

    low, high = Split<axis = 1, num_outputs = 2>(proposals)
    sides = Sub(high, low)
    areas = ReduceProd<keepdims = 0>(sides, one)
    is_large = Greater(areas, large)
    levels = Cast<to = 7>(is_large)
    count = Shape(levels)
    merged_shape = Concat<axis = 0>(count, cell)
    merged0 = ConstantOfShape(merged_shape)
    LEVELS
    rows = Flatten(merged2)
    hidden = Gemm(rows, w_head)
    classes = Softmax(hidden)
    labels = ArgMax<axis = 1, keepdims = 0>(classes)
}"""


def tiny_detector():
    levels = "".join(_LEVEL.format(n=n, next=n + 1, scale=scale) for n, scale in enumerate((0.5, 0.25)))
    shapes = {"w0": (4, 3, 3, 3), "w1": (4, 4, 3, 3), "w_score": (1, 4, 3, 3), "w_box": (4, 4, 1, 1), "w_head": (16, 3)}
    weights = {name: noise(*shape, seed=seed) * np.float32(0.4) for seed, (name, shape) in enumerate(shapes.items())}
    return parse(_DETECTOR.replace("LEVELS", levels), **weights)
