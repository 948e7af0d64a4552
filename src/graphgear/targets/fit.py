"""Running a target's rewrites."""

from collections.abc import Iterable, Sequence

from graphgear.core.graph import ABSENT, Node
from graphgear.core.program import Program
from graphgear.core.types import is_static
from graphgear.errors import InvariantError
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.node_rewrites import Rewrite, name_of, rewrite_nodes
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.targets.rewrites.digits import DIGITS_KEPT
from graphgear.targets.rewrites.padding import MASKS_FOR_AN_NPU
from graphgear.targets.target import Target

_MAX_ROUNDS = 16


def fit_programs(programs: Iterable[Program], target: Target, knowledge: Knowledge) -> None:
    """Rewrite typed programs in place. They share the constants that are made."""
    for program in programs:
        # The target goes first on its own, since the common rewrites take apart the norms that it looks for.
        for rewrites in (target.rewrites, (*target.rewrites, *DIGITS_KEPT, *MASKS_FOR_AN_NPU)):
            _fit(program, target, rewrites, knowledge)


def _fit(program: Program, target: Target, rewrites: Sequence[Rewrite], knowledge: Knowledge) -> None:
    for _ in range(_MAX_ROUNDS):
        used = []
        for graph in program.graphs:
            used += rewrite_nodes(graph, rewrites, knowledge, _may_be_rewritten)
        remove_dead_code(program)
        if not used:
            return
    raise InvariantError(
        f'the rewrites of the target "{target.name}" do not come to an end',
        rewrite=name_of(used[0]),
        fix="Have each return None for the nodes that it and the others write.",
    )


def _may_be_rewritten(node: Node) -> bool:
    values = [*(value for value in node.inputs if value is not ABSENT), *(v for v in node.outputs if v.is_used)]
    return not (node.before or node.after) and all(is_static(value.type) for value in values)
