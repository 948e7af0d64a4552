"""Qualcomm's HTP, through onnxruntime's QNN provider."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

QNN = Target(
    "qnn",
    limits=[limits.empty_tensors, limits.other_domains, limits.quantised_lookups, limits.random_numbers],
    rewrites=[
        rewrites.layer_norm_as_kernel,
        rewrites.rms_norm_as_kernel,
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.column_convolution_in_one_dimension,
        rewrites.gather_in_order_as_reshape,
        rewrites.gather_of_the_only_item_as_reshape,
        rewrites.in_fewer_axes,
        rewrites.noise_without_an_operand,
        rewrites.scatter_by_a_list,
    ],
    # Of equal elements it puts the last first. Ties are common in float16, and padding would win them.
    lacks=["TopK"],
)
