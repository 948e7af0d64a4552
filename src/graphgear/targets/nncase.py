"""Canaan's K230, through nncase."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

NNCASE = Target(
    "nncase",
    limits=[limits.random_numbers, limits.empty_tensors],
    rewrites=[
        rewrites.reciprocal_as_division,
        rewrites.vector_product_as_matrices,
        rewrites.reshape_without_allowzero,
        rewrites.nan_test_as_comparison,
        rewrites.gather_in_order_as_reshape,
    ],
)
