"""Qualcomm's HTP, through onnxruntime's QNN provider."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

QNN = Target(
    "qnn",
    limits=[
        limits.empty_tensors,
        limits.high_ranks,
        limits.other_domains,
        limits.quantised_lookups,
        limits.random_numbers,
        limits.rare_samples,
    ],
    rewrites=[
        rewrites.layer_norm_as_kernel,
        rewrites.rms_norm_as_kernel,
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.gather_in_order_as_reshape,
        rewrites.gather_of_the_only_item_as_reshape,
        rewrites.in_fewer_axes,
        rewrites.noise_without_an_operand,
        # What it would leave to the CPU.
        rewrites.by_definition("Celu", "CenterCropPad", "RotaryEmbedding", "Softsign"),
        rewrites.exponent_as_float,
        rewrites.fourier_transform_as_product,
        rewrites.gathered_scalar_as_vector,
        rewrites.gemm_factors_in_the_scales,
        rewrites.integer_negation_as_difference,
        rewrites.lone_weight_with_one_scale,
        rewrites.one_hot_as_comparison,
        rewrites.rare_gather_by_rows,
        rewrites.rare_pad_spelled_out,
        rewrites.rare_reduction_as_sum,
        rewrites.rare_scatter_by_rows,
        rewrites.scaled_gemm_in_steps,
        rewrites.transposed_dilation_in_the_weight,
        rewrites.triangle_as_selection,
        # What it would refuse, or take minutes over.
        rewrites.column_convolution_in_one_dimension,
        rewrites.integer_clip_as_extremes,
        rewrites.reciprocal_as_division,
        rewrites.reshaped_square_product_in_halves,
        rewrites.scatter_by_a_list,
        # What it would get wrong.
        rewrites.blocks_stacked_in_the_usual_order,
        rewrites.exponential_with_a_floor,
        rewrites.indices_from_the_start,
        rewrites.integer_lookup_from_the_start,
        rewrites.integer_product_broadcast_once,
        rewrites.overhanging_average_without_pads,
        rewrites.pad_before_dilation_as_concat,
        rewrites.power_by_squares_or_root,
        rewrites.remainder_by_division,
        rewrites.truncation_before_cast,
        rewrites.truth_as_comparison,
        rewrites.wide_padding_as_concat,
    ],
    lacks=[
        *("Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "IsInf", "Sinh"),
        *("BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
        *("AffineGrid", "Col2Im", "GlobalLpPool", "MaxUnpool"),
        *("CumProd", "Det", "Hardmax", "ReduceProd", "ReverseSequence"),
        "DFT",  # One that is too long to be a product.
        "Mod",  # Of floats.
        "Tan",  # It is 3% off near a pole.
        "TopK",  # Of equal elements it puts the last first. Ties are common in float16, and padding would win them.
    ],
    on_cpu=["DeformConv"],
)
