"""Rockchip's NPUs, through rknn-toolkit2."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

RKNN = Target(
    "rknn",
    opset=19,
    limits=[limits.empty_tensors, limits.other_domains, limits.random_numbers],
    rewrites=[
        *rewrites.NORMS_SCALED_FIRST,
        *rewrites.CONTRIBUTED_SPELLED_OUT,
        *rewrites.HEAVY_WORK_SPELLED_OUT,
        rewrites.gather_in_order_as_reshape,
        rewrites.indices_within_bounds,
        rewrites.noise_without_an_operand,
    ],
    on_cpu=["ArgMax", "Cos", "Log", "Max", "Min", "STFT", "Sin"],
)
