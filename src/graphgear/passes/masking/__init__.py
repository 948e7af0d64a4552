"""Masking: static programs that give the original's answer at any size up to their bounds.

`symbolic_program.py` finds each size as a formula. `gear.py` then takes one set of bounds, and has `masker.py` write
the nodes. `primitives.py` lowers the fills and means that those leave.
"""

from graphgear.passes.masking.standalone import RealSizes, mask_padding

__all__ = ["RealSizes", "mask_padding"]
