"""Where a value is read, as its own graph sees it. A control edge can only lead to a node of that graph."""

from graphgear.core.analyses import reachable_graphs
from graphgear.core.graph import DEFAULT, Graph, Node, Value


def local_readers(value: Value) -> list[Node]:
    """The nodes of a value's graph that read it, or that use a closure which does."""
    graph = value.graph
    return [node for user in value.users for node in nodes_that_run(user, graph)] if graph else []


def nodes_that_run(reader: Node, graph: Graph) -> list[Node]:
    """Of the nodes of `graph`: `reader` itself, or those that use the closure that it is in."""
    if reader.graph is graph:
        return [] if reader.op is DEFAULT else [reader]
    return [
        node
        for node in (*graph.nodes, graph.result)
        if any(isinstance(value, Graph) and reader.graph in reachable_graphs(value) for value in node.inputs)
    ]
