"""Canaan's K230, through nncase.

Its importer goes on past an operator that it lacks, and then aborts at a later node with "Only The Expr Have
CheckedType". So the operators that it takes are listed here, and all others are spelled out or left to the host.
"""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

# It imports a few more, which are left out: TopK orders equal elements otherwise, ReduceLogSumExp overflows, Round is
# wrong at negative halves, and OneHot and LpNormalization fail.
_OPERATORS = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh AveragePool BatchNormalization Cast Ceil Celu Clip Concat
    ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Elu Equal Erf Exp Expand
    Flatten Floor Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
    HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN LSTM LeakyRelu Less LessOrEqual Log MatMul Max
    MaxPool Min Mod Mul Neg Not Or PRelu Pad Pow QuantizeLinear Range ReduceL1 ReduceL2 ReduceLogSum ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence ScatterND Selu
    Sigmoid Sign Sin Sinh Slice Softmax Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu
    Unsqueeze Where
    """.split()  # noqa: SIM905
)

NNCASE = Target(
    "nncase",
    oldest_opset=13,
    limits=[
        limits.empty_tensors,
        limits.floored_remainders,
        limits.operators_other_than(_OPERATORS),
        limits.rare_pools,
        limits.rare_quantising,
        limits.reducing_scatters,
    ],
    rewrites=[
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.by_definition("Gelu", "GroupNormalization", "Mish", "RMSNormalization", "RotaryEmbedding", "Swish"),
        rewrites.by_definition("LogSoftmax"),  # Its own is the logarithm of a Softmax, infinite for an unlikely class.
        rewrites.batched_product_in_three_axes,
        rewrites.extremes_in_pairs,
        rewrites.gather_in_order_as_reshape,
        rewrites.gru_unrolled,
        rewrites.hard_gate_as_clip,
        rewrites.head_swap_as_gather,
        rewrites.in_fewer_axes,
        rewrites.indices_from_the_start,
        rewrites.integer_matrix_product_as_sum,
        rewrites.layer_norm_spelled_out,
        rewrites.short_lstm_unrolled,
        rewrites.lstm_row_by_row,
        rewrites.nan_test_as_comparison,
        rewrites.noise_without_an_operand,
        rewrites.odd_resize_as_gathers,
        rewrites.pad_spelled_out,
        rewrites.pool_without_pads,
        rewrites.reciprocal_as_division,
        rewrites.rectified_image_filled_with_zeros,
        rewrites.reshape_with_plain_sizes,
        rewrites.slice_forwards_on_named_axes,
        rewrites.softplus_without_overflow,
        rewrites.swish_slope_as_divisor,
        rewrites.transpose_in_four_axes,
        rewrites.transposed_convolution_by_groups,
        rewrites.transposed_convolution_cut_afterwards,
        rewrites.uneven_split_as_slices,
        rewrites.vector_product_as_matrices,
        rewrites.volume_convolution_by_planes,
        rewrites.reshape_between_gathers,
    ],
)
