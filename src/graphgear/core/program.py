"""A whole model."""

from dataclasses import dataclass, field
from pathlib import Path

from graphgear.core.analyses import reachable_graphs
from graphgear.core.graph import Graph, now

DEFAULT_OPSET = 18


@dataclass(eq=False)
class Program:
    """An entry graph, the graphs that it uses, and the operator sets that give their nodes a meaning."""

    main: Graph
    opsets: dict[str, int] = field(default_factory=lambda: {"": DEFAULT_OPSET})
    header: bytes = b""
    """The model's descriptive fields, as a serialised `ModelProto` with no graph."""
    sources: tuple[Path, ...] = ()
    """The files that it was loaded from, which no output may overwrite."""
    extra_operators: frozenset[str] = frozenset()
    """Operators that its file used although its opsets lack them. A runtime may have them, so they are not refused."""
    _birth: int = field(default_factory=now, init=False, repr=False)

    @property
    def graphs(self) -> list[Graph]:
        return reachable_graphs(self.main)

    @property
    def node_count(self) -> int:
        return sum(graph.node_count for graph in self.graphs)
