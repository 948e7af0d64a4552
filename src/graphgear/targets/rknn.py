"""Rockchip's NPUs, through rknn-toolkit2."""

from graphgear.targets import limits
from graphgear.targets.target import Target

RKNN = Target("rknn", opset=19, limits=[limits.random_numbers, limits.empty_tensors])
