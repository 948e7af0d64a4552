"""Questions about graphs. Nothing is cached, so the answers are right after any edit.

Each is a search that visits a graph once, and none recurses. Lists come in a stable order.
"""

from collections.abc import Iterable, Iterator

from graphgear.core.graph import Constant, Graph, Node, Value
from graphgear.core.op import CALL, PARTIAL, SWITCH


def users(value: Value, root: Graph) -> list[Node]:
    """The nodes that read a value in `root` or in a graph that it uses. This works for constants too."""
    return [node for graph in reachable_graphs(root) for node in graph.readers() if value in node.inputs]


def used_graphs(graph: Graph, *, total: bool = False) -> list[Graph]:
    """The graphs that a graph refers to; with `total`, also those that they do. It is among them if it recurses."""
    found = dict.fromkeys(_operand_graphs(graph))
    waiting = list(found) if total else []
    for reached in waiting:
        for used in _operand_graphs(reached):
            if used not in found:
                found[used] = None
                waiting.append(used)
    return list(found)


def reachable_graphs(root: Graph) -> list[Graph]:
    """`root`, then every graph that it uses."""
    return list(dict.fromkeys([root, *used_graphs(root, total=True)]))


def all_nodes(root: Graph) -> Iterator[Node]:
    for graph in reachable_graphs(root):
        yield from graph.nodes


def weight_bytes(graphs: Iterable[Graph]) -> int:
    tensors = {v.tensor for graph in graphs for node in graph.readers() for v in node.inputs if type(v) is Constant}
    return sum(tensor.nbytes for tensor in tensors)


def free_variables(graph: Graph, *, total: bool = False) -> list[Value]:
    """The outer values that a graph reads; with `total`, also those that the graphs it uses need from outside it."""
    return free_variable_table(graph)[graph] if total else list(_captures(graph))


def free_variable_table(root: Graph) -> dict[Graph, list[Value]]:
    """The total free variables of `root` and of every graph that it uses, in one search."""
    graphs = reachable_graphs(root)
    needed: dict[Graph, dict[Value, None]] = {graph: {} for graph in graphs}
    used_by: dict[Graph, list[Graph]] = {graph: [] for graph in graphs}
    for graph in graphs:
        for used in used_graphs(graph):
            used_by[used].append(graph)
    waiting = [(graph, value) for graph in graphs for value in _captures(graph)]
    for graph, value in waiting:
        if value.graph is not graph and value not in needed[graph]:
            needed[graph][value] = None
            waiting.extend((user, value) for user in used_by[graph])
    return {graph: list(values) for graph, values in needed.items()}


def ancestors(graph: Graph) -> Iterator[Graph]:
    """The graph itself, then its parent, and so on outwards."""
    current: Graph | None = graph
    while current is not None:
        yield current
        current = current.parent


def children(graph: Graph) -> list[Graph]:
    return [used for used in used_graphs(graph, total=True) if used.parent is graph]


def scope(graph: Graph) -> list[Graph]:
    """The graph and all graphs nested in it."""
    graphs = reachable_graphs(graph)
    inside: dict[Graph | None, bool] = {graph: True, None: False}
    for start in graphs:
        chain: list[Graph] = []
        current: Graph | None = start
        while current is not None and current not in inside:
            chain.append(current)
            current = current.parent
        inside.update(dict.fromkeys(chain, inside[current]))
    return [nested for nested in graphs if inside[nested]]


def unused_graphs(graph: Graph) -> list[Graph]:
    """Those among a graph and the graphs that it uses that are dead if nothing else uses it."""
    family = reachable_graphs(graph)
    alive: set[Graph] = set()
    members = set(family)
    for member in family:
        is_root = member.parent is None and member is not graph
        if member not in alive and (is_root or any(user.graph not in members for user in member.users)):
            alive.update(reachable_graphs(member))
    return [member for member in family if member not in alive]


def is_recursive(graph: Graph) -> bool:
    return graph in used_graphs(graph, total=True)


def call_sites(graph: Graph) -> list[Node]:
    """The nodes that may run a graph: calls, also through Partial and Switch, and nodes whose body it is."""
    sites: dict[Node, None] = {}
    functions: list[Value] = [graph]
    seen = set(functions)
    for function in functions:
        for node, slot in function.uses:
            if (node.kind == CALL and slot == 0) or function in node.bodies:
                sites[node] = None
            elif node.kind == (SWITCH if slot else PARTIAL) and node.output not in seen:
                seen.add(node.output)
                functions.append(node.output)
    return list(sites)


def resolve_function(function: Value) -> tuple[Graph, list[Value]] | None:
    """The graph behind a value and the arguments that Partials bind, if it is known to be one graph."""
    bound: list[Value] = []
    while function.producer is not None and function.producer.kind == PARTIAL:
        function, *more = function.producer.inputs
        bound = more + bound
    return (function, bound) if isinstance(function, Graph) else None


def needed_nodes(graph: Graph, values: Iterable[Value], after: Iterable[Node] = ()) -> list[Node]:
    """The nodes of a graph that some values depend on, by data, capture, default or control edge, in order."""
    captures: dict[Graph, list[Value]] = {}
    needed: set[Node] = set()
    waiting: list[Value | Node] = [*values, *after]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Node):
            if item not in needed:
                needed.add(item)
                waiting += [*item.inputs, *item.after]
        elif isinstance(item, Graph):
            if item not in captures:
                captures |= free_variable_table(item)
            waiting += captures[item]
        elif item.graph is graph and (definition := definition_of(item)):
            waiting.append(definition)
    return [node for node in graph.nodes if node in needed]


def definition_of(value: Value) -> Node | None:
    """The node that must run before a value can be read: its producer, or what holds a parameter's default."""
    return value.producer or getattr(value, "_default", None)


def _operand_graphs(graph: Graph) -> list[Graph]:
    readers = graph.readers() if graph.may_read_graphs else []
    return [value for node in readers for value in node.inputs if type(value) is Graph]


def _captures(graph: Graph) -> dict[Value, None]:
    return {
        value: None
        for node in graph.readers()
        for value in node.inputs
        if value.graph is not graph and value.graph is not None and type(value) is not Graph
    }
