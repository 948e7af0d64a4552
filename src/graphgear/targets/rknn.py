"""Rockchip's NPUs, through rknn-toolkit2."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

RKNN = Target(
    "rknn",
    opset=19,
    activation_bits=(8,),
    limits=[
        limits.antialiased_cubic_resizes,
        limits.empty_tensors,
        limits.fixed_picks_of_integers,
        limits.integer_divisions,
        limits.integer_scalars,
        limits.other_domains,
        limits.products_with_zero,
        limits.random_numbers,
        limits.training_norms,
    ],
    rewrites=[
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.cubic_resize_as_gathers,
        rewrites.defaults_written_out("LayerNormalization", "STFT"),
        rewrites.gather_in_order_as_reshape,
        rewrites.in_fewer_axes,
        rewrites.indices_within_bounds,
        rewrites.integer_matrix_product_as_sum,
        rewrites.integer_pad_in_64_bits,
        rewrites.mask_of_full_rank,
        rewrites.noise_without_an_operand,
        rewrites.overhang_left_out_of_the_count,
        rewrites.rare_layer_norm_spelled_out,
        rewrites.recurrence_with_biases,
        rewrites.recurrence_with_every_step,
        rewrites.scalar_index_as_vector,
        rewrites.softmax_mask_as_bias,
        rewrites.sum_as_additions,
        rewrites.transposed_auto_pad_as_a_cut,
        rewrites.uneven_split_as_slices,
        rewrites.volume_pool_in_two_steps,
        rewrites.zero_written_out,
    ],
    on_cpu=[
        *("Atan", "Cos", "Exp", "Log", "LogSoftmax", "Mish", "Selu", "Sin", "Tan"),
        *("Ceil", "Floor", "Max", "Mean", "Min", "Mod", "Round", "Sign"),
        *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Xor"),
        *("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "ReduceProd", "TopK"),
        *("GatherND", "GridSample", "LRN", "STFT", "ScatterElements"),
    ],
)
