"""Masks are written with operators that old opsets lack, so such a program is moved to a newer one first."""

from graphgear.core.program import Program
from graphgear.errors import ModelError, UsageError
from graphgear.ir.clones import clone
from graphgear.passes.opsets import convert_opset
from graphgear.passes.specialiser import Specialiser

MASKING_OPSET = 10


def raise_opset(program: Program) -> None:
    """After: the standard domain's opset is at least `MASKING_OPSET`, and every node means what it did."""
    if program.opsets.get("", MASKING_OPSET) >= MASKING_OPSET:
        return
    try:
        convert_opset(program, MASKING_OPSET)
    except ModelError as error:
        raise UsageError(f"masks need opset {MASKING_OPSET}, and {error.cause}", fix=error.fix, **error.where) from None


def at_masking_opset(program: Program, specialiser: Specialiser) -> tuple[Program, Specialiser]:
    """These two if their opset will do. Otherwise a raised copy of the program, and a specialiser for that."""
    if program.opsets.get("", MASKING_OPSET) >= MASKING_OPSET:
        return program, specialiser
    raised = clone(program)
    raise_opset(raised)
    return raised, Specialiser(raised.opsets, specialiser.knowledge.options)
