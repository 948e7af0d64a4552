"""Running a program on one request, node by node, so that a step can watch or change what each node gives."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from graphgear.base.progress import OnProgress
from graphgear.core.graph import Constant, Node
from graphgear.core.program import Program
from graphgear.files.request_files import Feeds
from graphgear.interpreting.interpreter import Apply, Interpreter
from graphgear.operators.kernels import Kernels
from graphgear.operators.table import Effect, effect_of
from graphgear.quantisation.requests import Request

Hook: TypeAlias = Callable[[Node, list[Any], Apply], list[Any]]
"""It gives a node's results for its inputs, usually with the help of the function that it is given."""


def plainly(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
    return apply(node, inputs)


def feeds_of(requests: Sequence[Request], what: str, progress: OnProgress) -> Iterator[Feeds]:
    for done, request in enumerate(requests):
        progress(what, done, len(requests))
        yield request.read()


def is_random(node: Node) -> bool:
    return effect_of(node.op, [value.type for value in node.inputs]) is Effect.RANDOM


class Runner:
    """Noise is seeded, so that a compile gives the same result each time."""

    def __init__(self, program: Program) -> None:
        self._names = [port.name for port in program.main.ports]
        self._interpreter = Interpreter(program, is_safe=True)
        self._kernels = Kernels(program.opsets, is_safe=True)
        nodes = [node for graph in program.graphs for node in graph.nodes]
        self._seeds = {node: seed for seed, node in enumerate(filter(is_random, nodes))}
        self._of_constants: dict[Node, list[Any] | None] = {}
        """The results of the nodes that read only weights, once they have run."""
        for node in nodes:
            are_known = (isinstance(each, Constant) or each.producer in self._of_constants for each in node.inputs)
            if node not in self._seeds and all(are_known):
                self._of_constants[node] = None

    def run(self, feeds: Feeds, hook: Hook = plainly) -> dict[str, Any]:
        def intercept(node: Node, inputs: list[Any], apply: Apply) -> list[Any]:
            if node in self._seeds:
                return hook(node, inputs, self._draw)
            if node in self._of_constants:
                self._of_constants[node] = results = self._of_constants[node] or apply(node, inputs)
                return hook(node, inputs, lambda *_: results)
            return hook(node, inputs, apply)

        return dict(zip(self._names, self._interpreter.run(feeds, intercept=intercept)))

    def _draw(self, node: Node, inputs: list[Any]) -> list[Any]:
        seed = self._seeds[node] if node.kind == "Dropout" else float(self._seeds[node])
        return self._kernels.run(node.op.with_attrs(seed=seed), inputs, node)
