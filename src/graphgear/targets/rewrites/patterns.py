"""Rewrites that are written as patterns."""

from collections.abc import Callable, Sequence
from typing import Any

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.ir.patterns import Pattern
from graphgear.passes.node_rewrites import Rewrite
from graphgear.targets.target import Rewriter


def replacing(pattern: Callable[..., Any]) -> Callable[[Callable[..., Any]], Rewrite]:
    """A decorator that makes a target's rewrite of a replacement. Both it and `pattern` are as for `ir.rewrite`."""
    wanted = Pattern(pattern)

    def as_rewrite(replacement: Callable[..., Any]) -> Rewrite:
        def rewrite(b: Rewriter, node: Node) -> Sequence[Value] | None:
            for match in wanted.matches(node, b.knowledge.opsets):
                if (returned := replacement(b, **match.variables)) is not None:
                    stand_ins = dict(zip(match.results, returned if len(match.results) > 1 else [returned]))
                    return [b.value(stand_ins.get(result, ABSENT)) for result in node.outputs]
            return None

        rewrite.__name__, rewrite.__doc__ = replacement.__name__, replacement.__doc__
        return rewrite

    return as_rewrite
