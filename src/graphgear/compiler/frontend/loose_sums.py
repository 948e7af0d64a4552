"""Whether a name such as "past_length + 1" means just that, or stands for "past_length + length"."""

import math

from graphgear.compiler.frontend.dimensions import InputDimensions, declared_dimensions, symbolic_shapes
from graphgear.compiler.frontend.shared_program import input_types
from graphgear.core.op import FAIL
from graphgear.core.program import Program
from graphgear.errors import GraphgearError
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.sizes.expressions import symbol

_LARGEST_SIZE = 1 << 20


def required_dimensions(program: Program) -> InputDimensions:
    """What the names in the model say, read literally where its nodes cannot run on the loose reading."""
    loose = declared_dimensions(program.main)
    if all(each.formula.literal is None for each in loose.derived):
        return loose
    derived = [each._replace(formula=each.formula.literal or each.formula) for each in loose.derived]
    literal = InputDimensions(loose.independent, derived)
    # The two readings agree where one token is new, so only longer requests tell them apart.
    new = {
        name
        for one, other in zip(loose.derived, derived)
        for name in one.formula.operands
        if name not in other.formula.operands
    }
    failures = _failures(program, loose, new)
    return literal if failures and _failures(program, literal, new) < failures else loose


def _failures(program: Program, dimensions: InputDimensions, above_one: set[str]) -> float:
    """How many bodies can run at no size. It is infinite if the model itself cannot."""
    names = [each.name for each in dimensions.independent]
    sizes = {name: symbol(name, 2 if name in above_one else 1, _LARGEST_SIZE) for name in names}
    inputs = input_types(program, symbolic_shapes(program.main, dimensions, sizes))
    try:
        walked = Specialiser(program.opsets, FoldOptions(), may_assume=True).run_symbolically(
            program, inputs, Symbols()
        )
    except GraphgearError:
        return math.inf
    return sum(len(graph.find(FAIL)) for graph in walked.graphs)
