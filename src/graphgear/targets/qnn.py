"""Qualcomm's HTP, through onnxruntime's QNN provider."""

from graphgear.targets import limits, rewrites
from graphgear.targets.target import Target

QNN = Target(
    "qnn",
    limits=[limits.random_numbers, limits.empty_tensors],
    rewrites=[rewrites.gather_in_order_as_reshape],
)
