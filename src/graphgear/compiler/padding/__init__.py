"""`--on-miss pad`: whether padding without masks leaves the results as they were, and how to cut the outputs back."""

from graphgear.compiler.padding.plain_padding import PlainPadding

__all__ = ["PlainPadding"]
