"""Rockchip's NPUs, through rknn-toolkit2."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

RKNN = Target(
    "rknn",
    opset=19,
    limits=[
        limits.empty_tensors,
        limits.integer_divisions,
        limits.integer_scalars,
        limits.other_domains,
        limits.products_with_zero,
        limits.random_numbers,
    ],
    rewrites=[
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.defaults_written_out("LayerNormalization", "STFT"),
        rewrites.gather_in_order_as_reshape,
        rewrites.in_fewer_axes,
        rewrites.indices_within_bounds,
        rewrites.mask_of_full_rank,
        rewrites.noise_without_an_operand,
        rewrites.recurrence_with_biases,
        rewrites.scalar_index_as_vector,
        rewrites.softmax_mask_as_bias,
        rewrites.sum_as_additions,
    ],
    on_cpu=["ArgMax", "Cos", "Log", "Max", "Min", "STFT", "Sin"],
)
