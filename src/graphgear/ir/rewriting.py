"""Replacing each match of a pattern."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphgear.core.graph import Node, Value
from graphgear.core.labels import NO_LABEL, Label
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import contradicts
from graphgear.errors import EditError
from graphgear.ir.arguments import require_kind
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit
from graphgear.ir.patterns import Match, Pattern
from graphgear.ir.replacing import take_over


def rewrite(
    program: Program,
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    when: Callable[..., bool] | None = None,
    tolerance: float = 1e-5,
) -> int:
    """Replace each match of `pattern`, in bodies too, and return how many there were.

    `pattern` and `replacement` take a builder and the pattern's variables, and `when` the variables alone. A match
    stays if `when` is false, if `replacement` returns None, or if a value inside it is used elsewhere. Floats in the
    pattern match within a relative `tolerance`. An exception leaves the program as it was.
    """
    require_kind(program, Program, "rewrite")
    wanted, count = Pattern(pattern, tolerance=tolerance), 0
    with Edit(program) as edit:
        for node in [node for graph in program.graphs for node in graph.nodes]:
            for match in wanted.matches(node, program.opsets) if node.graph.holds(node) else ():
                if when is None or when(**match.variables):
                    with suppress(_Declined), edit:
                        _replace(_Replacer(edit, match, wanted.name, program.opsets), match, replacement)
                        count += 1
                    if not node.graph.holds(node):
                        break
    return count


class _Declined(Exception):
    """Undoes what a replacement has written."""


class _Replacer(Builder):
    """Adds nodes beside the match, and keeps a list of them."""

    def __init__(self, edit: Edit, match: Match, made_by: str, opsets: Mapping[str, int]) -> None:
        self.graph = match.root.graph
        self.label = match.root.label.derived(made_by)
        self.opsets = opsets
        self.edit = edit
        self.made: list[Node] = []

    def apply(
        self, op: Op, inputs: list[Value], label: Label = NO_LABEL, like: Sequence[Value] = ()
    ) -> Sequence[Value]:
        self.made.append(self.edit.add(self.graph, op, inputs, label))
        return self.made[-1].outputs


def _replace(builder: _Replacer, match: Match, replacement: Callable[..., Any]) -> None:
    returned = replacement(builder, **match.variables)
    if returned is None:
        raise _Declined
    is_several = len(match.results) > 1 and isinstance(returned, list | tuple)
    stand_ins = [builder.value(item) for item in (returned if is_several else [returned])]
    if len(stand_ins) != len(match.results):
        raise EditError(f"the replacement gave {len(stand_ins)} results, and the pattern has {len(match.results)}")
    for old, new in zip(match.results, stand_ins):
        if contradicts(old.type, new.type):
            raise EditError(f"the replacement gave {new.type} in the place of {old.type}", node=match.root.describe())
    for node in builder.made:
        builder.edit.record_origin(node, match.nodes)
    try:
        take_over(builder.edit, match.nodes, builder.made, dict(zip(match.results, stand_ins)))
    except EditError as error:  # A control edge leads out of the match and back into it.
        if not any(node.after or node.before for node in match.nodes):
            raise
        raise _Declined from error
