"""Dropping what no output needs."""

from graphgear.core.analyses import ancestors
from graphgear.core.graph import Graph, Node, are_all_read
from graphgear.core.program import Program
from graphgear.ir.edits import Edit


def remove_dead_code(program: Program) -> bool:
    """Remove each node that nothing reads and no control edge keeps. Return whether anything changed."""
    changed = False
    with Edit(program) as edit:
        if not program.main.may_read_graphs and are_all_read(program.main.nodes):
            return False
        in_use = set(program.graphs)
        # A body may hold the last use of an outer value, so it is swept when its node is reached.
        sweeps, seen = [reversed(program.main.nodes)], {program.main}
        while sweeps:
            for node in sweeps[-1]:
                if program.main.may_read_graphs:
                    _discard_replaced_bodies(edit, node, in_use)
                for value in node.outputs:
                    if value.is_used:
                        break
                else:
                    if not node.before and node.graph.holds(node):
                        edit.remove(node)
                        changed = True
                        continue
                if node.op.bodies or node.op.domain:
                    graphs = [value for value in node.inputs if isinstance(value, Graph) and value not in seen]
                    if graphs:
                        seen.update(graphs)
                        sweeps += [reversed(graph.nodes) for graph in graphs]
                        break
            else:
                sweeps.pop()
    return changed


def _discard_replaced_bodies(edit: Edit, node: Node, in_use: set[Graph]) -> None:
    """If they alone read the node. The edit that replaced a body left it whole, since it might be put back."""
    readers = [user.graph for value in node.outputs for user in value.users]
    if not node.before and in_use.isdisjoint(readers):
        for reader in readers:
            for graph in ancestors(reader):
                if graph not in in_use:
                    edit.discard(graph)
