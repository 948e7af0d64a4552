"""The rewrites that targets share. Each keeps the values, and is a function for `Target.rewrites`."""

from graphgear.targets.rewrites.activations import hard_gate_as_clip, softplus_without_overflow, swish_slope_as_divisor
from graphgear.targets.rewrites.attention import (
    attention_spelled_out,
    multi_head_attention_spelled_out,
    projecting_attention_spelled_out,
)
from graphgear.targets.rewrites.borders import (
    pad_spelled_out,
    rare_pad_spelled_out,
    slice_forwards_on_named_axes,
    uneven_split_as_slices,
)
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
from graphgear.targets.rewrites.fourier import fourier_transform_as_product
from graphgear.targets.rewrites.fusions import (
    embedding_spelled_out,
    fused_activation_spelled_out,
    fused_product_spelled_out,
)
from graphgear.targets.rewrites.gathers import (
    gather_in_order_as_reshape,
    gather_of_the_only_item_as_reshape,
    head_swap_as_gather,
    indices_within_bounds,
)
from graphgear.targets.rewrites.heavy_work import HEAVY_WORK_SPELLED_OUT
from graphgear.targets.rewrites.high_ranks import in_fewer_axes, transpose_in_four_axes
from graphgear.targets.rewrites.images import (
    odd_resize_as_gathers,
    pool_without_pads,
    rectified_image_filled_with_zeros,
    transposed_convolution_by_groups,
    transposed_convolution_cut_afterwards,
    volume_convolution_by_planes,
)
from graphgear.targets.rewrites.indices import (
    gathered_scalar_as_vector,
    indices_from_the_start,
    integer_lookup_from_the_start,
    rare_gather_by_rows,
    rare_scatter_by_rows,
    scalar_index_as_vector,
)
from graphgear.targets.rewrites.integers import (
    integer_clip_as_extremes,
    integer_negation_as_difference,
    integer_product_broadcast_once,
    remainder_by_division,
    truncation_before_cast,
    truth_as_comparison,
)
from graphgear.targets.rewrites.norms import (
    NORMS_SCALED_FIRST,
    layer_norm_as_kernel,
    layer_norm_spelled_out,
    rms_norm_as_kernel,
)
from graphgear.targets.rewrites.patterns import replacing
from graphgear.targets.rewrites.powers import exponent_as_float, exponential_with_a_floor, power_by_squares_or_root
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
    recurrence_with_biases,
    recurrence_without_lengths,
    short_lstm_unrolled,
)
from graphgear.targets.rewrites.selections import mask_of_full_rank, softmax_mask_as_bias
from graphgear.targets.rewrites.substitutes import (
    defaults_written_out,
    extremes_in_pairs,
    nan_test_as_comparison,
    noise_without_an_operand,
    one_hot_as_comparison,
    rare_reduction_as_sum,
    reciprocal_as_division,
    reshape_with_plain_sizes,
    reshaped_square_product_in_halves,
    scaled_gemm_in_steps,
    sum_as_additions,
    triangle_as_selection,
)
from graphgear.targets.rewrites.windows import (
    overhanging_average_without_pads,
    pad_before_dilation_as_concat,
    transposed_dilation_in_the_weight,
    wide_padding_as_concat,
)

__all__ = [
    "CONTRIBUTED_SPELLED_OUT",
    "HEAVY_WORK_SPELLED_OUT",
    "NORMS_SCALED_FIRST",
    "attention_spelled_out",
    "batched_product_in_three_axes",
    "by_definition",
    "column_convolution_in_one_dimension",
    "defaults_written_out",
    "einsum_as_products",
    "embedding_spelled_out",
    "exponent_as_float",
    "exponential_with_a_floor",
    "extremes_in_pairs",
    "fourier_transform_as_product",
    "fused_activation_spelled_out",
    "fused_product_spelled_out",
    "gather_in_order_as_reshape",
    "gather_of_the_only_item_as_reshape",
    "gathered_scalar_as_vector",
    "gelu_spelled_out",
    "grouped_attention_spelled_out",
    "gru_unrolled",
    "hard_gate_as_clip",
    "head_swap_as_gather",
    "in_fewer_axes",
    "indices_from_the_start",
    "indices_within_bounds",
    "integer_clip_as_extremes",
    "integer_lookup_from_the_start",
    "integer_negation_as_difference",
    "integer_product_broadcast_once",
    "layer_norm_as_kernel",
    "layer_norm_spelled_out",
    "lstm_row_by_row",
    "mask_of_full_rank",
    "multi_head_attention_spelled_out",
    "nan_test_as_comparison",
    "noise_without_an_operand",
    "normalisation_spelled_out",
    "odd_resize_as_gathers",
    "one_hot_as_comparison",
    "overhanging_average_without_pads",
    "packed_weights_as_floats",
    "pad_before_dilation_as_concat",
    "pad_spelled_out",
    "pool_without_pads",
    "power_by_squares_or_root",
    "projecting_attention_spelled_out",
    "rare_gather_by_rows",
    "rare_pad_spelled_out",
    "rare_recurrence_unrolled",
    "rare_reduction_as_sum",
    "rare_scatter_by_rows",
    "reciprocal_as_division",
    "rectified_image_filled_with_zeros",
    "recurrence_only_forwards",
    "recurrence_unrolled",
    "recurrence_with_biases",
    "recurrence_without_lengths",
    "remainder_by_division",
    "replacing",
    "reshape_between_gathers",
    "reshape_with_plain_sizes",
    "reshaped_square_product_in_halves",
    "rms_norm_as_kernel",
    "rotary_embedding_spelled_out",
    "scalar_index_as_vector",
    "scaled_gemm_in_steps",
    "scatter_by_a_list",
    "short_lstm_unrolled",
    "slice_forwards_on_named_axes",
    "softmax_mask_as_bias",
    "softplus_without_overflow",
    "sum_as_additions",
    "swish_slope_as_divisor",
    "transpose_in_four_axes",
    "transposed_convolution_by_groups",
    "transposed_convolution_cut_afterwards",
    "transposed_dilation_in_the_weight",
    "triangle_as_selection",
    "truncation_before_cast",
    "truth_as_comparison",
    "uneven_split_as_slices",
    "vector_product_as_matrices",
    "volume_convolution_by_planes",
    "wide_padding_as_concat",
]
