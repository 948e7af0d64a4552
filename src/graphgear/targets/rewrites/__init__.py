"""The rewrites that targets share. Each keeps the values, and is a function for `Target.rewrites`."""

from graphgear.targets.rewrites.activations import hard_gate_as_clip, softplus_without_overflow, swish_slope_as_divisor
from graphgear.targets.rewrites.attention import (
    attention_spelled_out,
    multi_head_attention_spelled_out,
    projecting_attention_spelled_out,
)
from graphgear.targets.rewrites.borders import pad_spelled_out, slice_forwards_on_named_axes, uneven_split_as_slices
from graphgear.targets.rewrites.contributed import (
    CONTRIBUTED_SPELLED_OUT,
    gelu_spelled_out,
    grouped_attention_spelled_out,
    normalisation_spelled_out,
    packed_weights_as_floats,
    rotary_embedding_spelled_out,
)
from graphgear.targets.rewrites.definitions import by_definition
from graphgear.targets.rewrites.einsum import einsum_as_products
from graphgear.targets.rewrites.fences import batched_product_in_three_axes, reshape_between_gathers
from graphgear.targets.rewrites.fusions import (
    embedding_spelled_out,
    fused_activation_spelled_out,
    fused_product_spelled_out,
)
from graphgear.targets.rewrites.gathers import (
    gather_in_order_as_reshape,
    gather_of_the_only_item_as_reshape,
    head_swap_as_gather,
    indices_from_the_start,
    indices_within_bounds,
)
from graphgear.targets.rewrites.heavy_work import HEAVY_WORK_SPELLED_OUT
from graphgear.targets.rewrites.high_ranks import in_fewer_axes
from graphgear.targets.rewrites.images import (
    odd_resize_as_gathers,
    pool_without_pads,
    transposed_convolution_by_groups,
    transposed_convolution_cut_afterwards,
    volume_convolution_by_planes,
)
from graphgear.targets.rewrites.norms import NORMS_SCALED_FIRST, layer_norm_as_kernel, rms_norm_as_kernel
from graphgear.targets.rewrites.patterns import replacing
from graphgear.targets.rewrites.ranks import (
    column_convolution_in_one_dimension,
    scatter_by_a_list,
    vector_product_as_matrices,
)
from graphgear.targets.rewrites.recurrent import (
    gru_unrolled,
    lstm_row_by_row,
    rare_recurrence_unrolled,
    recurrence_only_forwards,
    recurrence_unrolled,
    recurrence_without_lengths,
)
from graphgear.targets.rewrites.substitutes import (
    extremes_in_pairs,
    nan_test_as_comparison,
    noise_without_an_operand,
    reciprocal_as_division,
    reshape_with_plain_sizes,
)

__all__ = [
    "CONTRIBUTED_SPELLED_OUT",
    "HEAVY_WORK_SPELLED_OUT",
    "NORMS_SCALED_FIRST",
    "attention_spelled_out",
    "batched_product_in_three_axes",
    "by_definition",
    "column_convolution_in_one_dimension",
    "einsum_as_products",
    "embedding_spelled_out",
    "extremes_in_pairs",
    "fused_activation_spelled_out",
    "fused_product_spelled_out",
    "gather_in_order_as_reshape",
    "gather_of_the_only_item_as_reshape",
    "gelu_spelled_out",
    "grouped_attention_spelled_out",
    "gru_unrolled",
    "hard_gate_as_clip",
    "head_swap_as_gather",
    "in_fewer_axes",
    "indices_from_the_start",
    "indices_within_bounds",
    "layer_norm_as_kernel",
    "lstm_row_by_row",
    "multi_head_attention_spelled_out",
    "nan_test_as_comparison",
    "noise_without_an_operand",
    "normalisation_spelled_out",
    "odd_resize_as_gathers",
    "packed_weights_as_floats",
    "pad_spelled_out",
    "pool_without_pads",
    "projecting_attention_spelled_out",
    "rare_recurrence_unrolled",
    "reciprocal_as_division",
    "recurrence_only_forwards",
    "recurrence_unrolled",
    "recurrence_without_lengths",
    "replacing",
    "reshape_between_gathers",
    "reshape_with_plain_sizes",
    "rms_norm_as_kernel",
    "rotary_embedding_spelled_out",
    "scatter_by_a_list",
    "slice_forwards_on_named_axes",
    "softplus_without_overflow",
    "swish_slope_as_divisor",
    "transposed_convolution_by_groups",
    "transposed_convolution_cut_afterwards",
    "uneven_split_as_slices",
    "vector_product_as_matrices",
    "volume_convolution_by_planes",
]
