"""Putting the nodes of a model in order. ONNX asks for that, but onnxruntime does not, so such models exist."""

from graphlib import CycleError, TopologicalSorter

import onnx

from graphgear.errors import ModelError


def sort_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> set[str]:
    """Sort a graph and its subgraphs in place, and return the names that they need from outside."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    reads = [set(node.input).union(*(sort_nodes(a.g) for a in node.attribute if a.HasField("g"))) for node in nodes]
    needs = {index: sorted(makers[name] for name in names if name in makers) for index, names in enumerate(reads)}
    try:
        order = [nodes[index].SerializeToString() for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        cycle = [f'"{nodes[index].name or nodes[index].output[0]}"' for index in error.args[1]]
        raise ModelError(
            f"the graph has a cycle: {' -> '.join(cycle[:10])}{' -> ...' if len(cycle) > 10 else ''}",
            fix="A node cannot depend on its own result. Export the model again, with a Loop for what repeats.",
        ) from error
    del graph.node[:]
    graph.node.extend(map(onnx.NodeProto.FromString, order))
    if isinstance(graph, onnx.FunctionProto):
        return set()
    given = {item.name for items in (graph.input, graph.initializer) for item in items}
    return {output.name for output in graph.output}.union(*reads) - makers.keys() - given
