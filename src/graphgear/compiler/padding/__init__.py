"""`--on-miss pad`: how to cut the outputs back, and whether padding leaves them as they were."""

from graphgear.compiler.padding.verdicts import PadOptions, check_padding

__all__ = ["PadOptions", "check_padding"]
