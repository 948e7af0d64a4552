"""How much of an output's work is static, and the refusal of `--require-static`."""

from collections.abc import Sequence
from typing import Any

from graphgear.compiler.analysis.census import Census, is_heavy, is_static_node
from graphgear.compiler.analysis.dynamic_sizes import source_node
from graphgear.core.analyses import reachable_graphs
from graphgear.core.graph import Graph, Node
from graphgear.errors import NotStaticError
from graphgear.operators.call import AskOnnx, OpCall
from graphgear.operators.table import operator_of
from graphgear.passes.masking.sections import Section
from graphgear.plan.findings import Work
from graphgear.plan.schema import Plan

_WITHOUT_MASKS = (
    "Add --on-miss mask, which bounds sizes that data decides and moves what cannot be static to host blocks. "
    "Or fix the size with --pin, or cut the model with --out-nodes."
)
_WITH_MASKS = "Bound the size with --inner-dim, or cut the model with --out-nodes. `graphgear inspect` lists the sizes."
_ON_HOST = "A host block cannot hold it. Make its padded axes exact in place of --on-host, or cut it with --out-nodes."


class WorkTally:
    """It is given each block of a bundle, or each graph of a file."""

    def __init__(self, plan: Plan) -> None:
        self.work = Work()
        self._plan = plan
        self._counts: dict[object, int | None] = {}
        self._doubtful: list[Sequence[Node]] = []
        """Nodes that are looked at only if all must be static."""

    def add_block(self, block: Census) -> int:
        """Return its multiply-adds. An accelerator takes a block whole, so none of them is static unless all are."""
        before = self.work.static + self.work.dynamic
        for node in block.heavy_nodes:
            self._count(node, is_static=block.is_static)
        if not block.is_static:
            self._doubtful.append(block.graph.nodes)
        return self.work.static + self.work.dynamic - before

    def add_graph(self, graph: Graph) -> None:
        for node in Census(graph).heavy_nodes:
            self._count(node, is_static=is_static_node(node))
        self._doubtful.append(graph.nodes)

    def require_static(self) -> None:
        """Under masks a light node may run on the host, so only the heavy ones are judged."""
        plan = self._plan
        judged = [node for nodes in self._doubtful for node in nodes if plan.masking is None or is_heavy(node)]
        names = [source_node(node) for node in judged if not is_static_node(node)]
        if not names:
            return
        causes = {entry.node: entry.cause for entry in plan.report.dynamic}
        name = next((name for name in names if name in causes), names[0])
        fix = _WITHOUT_MASKS if plan.masking is None else _WITH_MASKS if causes else _ON_HOST
        if name in causes:
            raise NotStaticError(f"a node is not static: {causes[name]}", node=name, fix=fix)
        after = "; ".join(f"{node}: {cause}" for node, cause in causes.items())
        raise NotStaticError("a node is not static: its shapes are not all known", node=name, after=after, fix=fix)

    def _count(self, node: Node, *, is_static: bool) -> None:
        key = (node.op, *[value.type for value in node.inputs], node.outputs[0].type)
        if key not in self._counts:
            self._counts[key] = multiply_adds(node) if is_static or is_static_node(node) else None
        count = self._counts[key]
        if count is None:
            self.work.uncounted_nodes += 1
        elif is_static:
            self.work.static += count
        else:
            self.work.dynamic += count


def tally_of_file(plan: Plan, gears: Sequence[Sequence[Section]]) -> WorkTally:
    tally = WorkTally(plan)
    variants = [variant.main for sections in gears for section in sections for variant in section.variants.values()]
    for main in dict.fromkeys(variants):
        for graph in reachable_graphs(main):
            tally.add_graph(graph)
    return tally


def multiply_adds(node: Node) -> int | None:
    rule, result = operator_of(node.op).multiply_adds, getattr(node.outputs[0].type, "shape", None)
    if rule is None:
        return None
    try:
        count: Any = rule(OpCall(node.op, node.inputs), result or ())
    except AskOnnx:
        return None
    return int(count)
