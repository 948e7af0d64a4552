"""Specialisation: one forward walk that copies, infers and folds together."""

from graphgear.passes.specialiser.driver import Specialiser, require_inlinable
from graphgear.passes.specialiser.knowledge import FoldOptions

__all__ = ["FoldOptions", "Specialiser", "require_inlinable"]
