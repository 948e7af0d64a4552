"""Passes: plain functions that change a program in place."""

from graphgear.passes.conv_fusion import fuse_into_conv
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.extraction import extract
from graphgear.passes.inlining import inline_calls, lift_captures
from graphgear.passes.lowering import lower_control_flow
from graphgear.passes.masking import RealSizes, mask_padding
from graphgear.passes.opsets import convert_opset
from graphgear.passes.simplify import simplify
from graphgear.passes.tuples import flatten_tuples
from graphgear.passes.type_inference import infer_types

__all__ = [
    "RealSizes",
    "convert_opset",
    "extract",
    "flatten_tuples",
    "fuse_into_conv",
    "infer_types",
    "inline_calls",
    "lift_captures",
    "lower_control_flow",
    "mask_padding",
    "remove_dead_code",
    "simplify",
]
