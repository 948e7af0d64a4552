"""Canaan's K230, through nncase."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

NNCASE = Target(
    "nncase",
    limits=[limits.empty_tensors, limits.other_domains, limits.random_numbers],
    rewrites=[
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.gather_in_order_as_reshape,
        rewrites.head_swap_as_gather,
        rewrites.nan_test_as_comparison,
        rewrites.noise_without_an_operand,
        rewrites.reciprocal_as_division,
        rewrites.reshape_with_plain_sizes,
        rewrites.vector_product_as_matrices,
    ],
)
