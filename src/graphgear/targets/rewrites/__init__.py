"""The rewrites that targets share. Each keeps the values, and is a function for `Target.rewrites`."""

from graphgear.targets.rewrites.arithmetic import reciprocal_as_division
from graphgear.targets.rewrites.defaults import nan_test_as_comparison, reshape_without_allowzero
from graphgear.targets.rewrites.gathering import gather_in_order_as_reshape
from graphgear.targets.rewrites.ranks import vector_product_as_matrices

__all__ = [
    "gather_in_order_as_reshape",
    "nan_test_as_comparison",
    "reciprocal_as_division",
    "reshape_without_allowzero",
    "vector_product_as_matrices",
]
