"""Specialisation as a pass."""

from graphgear.core.program import Program
from graphgear.ir.edits import Edit
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser import FoldOptions, Specialiser, require_inlinable
from graphgear.passes.tail_calls import loop_tail_calls


def simplify(program: Program) -> None:
    """Infer, fold, inline, unroll and merge all that the declared input types decide.

    After: every value has a type, and the program is standard ONNX but for arms that cannot run. The graphs are new
    objects.
    """
    with Edit(program) as edit:
        require_inlinable(program)
        remove_dead_code(program)
        loop_tail_calls(program)
        main = Specialiser(program.opsets, FoldOptions()).run(program, {}).main
        edit.assign(program, "main", main)
