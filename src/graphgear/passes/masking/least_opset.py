"""Masks are written with operators that old opsets lack, so such a program is moved to a newer one first."""

from graphgear.core.program import Program
from graphgear.errors import ModelError, UsageError
from graphgear.passes.opsets import convert_opset

MASKING_OPSET = 10


def raise_opset(program: Program) -> None:
    """After: the standard domain's opset is at least `MASKING_OPSET`, and every node means what it did."""
    if program.opsets.get("", MASKING_OPSET) >= MASKING_OPSET:
        return
    try:
        convert_opset(program, MASKING_OPSET)
    except ModelError as error:
        raise UsageError(f"masks need opset {MASKING_OPSET}, and {error.cause}", fix=error.fix, **error.where) from None
