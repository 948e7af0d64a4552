"""Targets: what an accelerator's toolchain takes, as data, and the rewrites that make a program fit."""

from graphgear.passes.node_rewrites import Rewrite
from graphgear.targets import limits, rewrites
from graphgear.targets.built_in import TARGETS
from graphgear.targets.target import Limit, Rewriter, Target

__all__ = ["TARGETS", "Limit", "Rewrite", "Rewriter", "Target", "limits", "rewrites"]
