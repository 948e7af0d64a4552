"""Converting a program to another version of the standard operators."""

from graphgear.passes.opsets.conversion import convert_opset

__all__ = ["convert_opset"]
