"""Keeping a Q/DQ program one.

A runtime does a node in integers only if it is a group: each operand comes straight from a DequantizeLinear, and the
result goes straight to a QuantizeLinear. Masks and a target's rewrites put nodes in between. `groups.py` makes groups
of those, with `masks.py` for fills and means.
"""
