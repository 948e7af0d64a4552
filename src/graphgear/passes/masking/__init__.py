"""Masking: static programs that give the original's answer at any size up to their bounds."""

from graphgear.passes.masking.library_pass import RealSizes, mask_padding

__all__ = ["RealSizes", "mask_padding"]
