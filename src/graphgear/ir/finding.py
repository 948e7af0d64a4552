"""Finding values and nodes by name."""

import difflib
from collections.abc import Iterable, Sequence

from graphgear.core.graph import Constant, Graph, Node, Value
from graphgear.core.program import Program
from graphgear.errors import UsageError


def find_value(within: Program | Graph, name: str) -> Value:
    """The input, output, result or weight of this name. A program's bodies are searched after its entry graph."""
    known: dict[str, Value] = {}
    for graph in reversed(_graphs(within)):
        known |= {value.name: value for node in graph.readers() for value in node.inputs if type(value) is Constant}
        known |= tensors_by_name(graph)
    if not name or name not in known:
        raise UsageError(f'there is no value "{name}"', fix=_suggestion(name, known, "ir.to_text shows the names."))
    return known[name]


def find_node(within: Program | Graph, name: str) -> Node:
    """The node of this name. ONNX lets nodes share one, so that is refused."""
    nodes = [node for graph in _graphs(within) for node in graph.nodes if node.name]
    found = [node for node in nodes if node.name == name]
    if not found:
        fix = _suggestion(name, [node.name for node in nodes], "ir.to_text shows the names.")
        raise UsageError(f'there is no node "{name}"', fix=fix)
    if len(found) > 1:
        raise UsageError(f'{len(found)} nodes are called "{name}"', fix="Take the producer of a value from find_value.")
    return found[0]


def find_tensors(graph: Graph, names: Sequence[str]) -> dict[str, Value]:
    """Each is given by its name or as NODE:INDEX."""
    tensors, by_node = tensors_by_name(graph), tensors_by_node(graph)
    chosen: dict[str, Value] = {}
    for name in names:
        if name in tensors:
            chosen[name] = tensors[name]
        elif name in by_node:
            chosen[by_node[name].name] = by_node[name]
        else:
            raise UsageError(
                f'the model\'s main graph has no tensor or node "{name}"',
                fix=_suggestion(name, [*tensors, *by_node], "Give a tensor's name, or NODE:INDEX."),
            )
    return chosen


def tensors_by_name(graph: Graph) -> dict[str, Value]:
    tensors: dict[str, Value] = {parameter.name: parameter for parameter in graph.parameters}
    tensors |= {value.name: value for node in graph.nodes for value in node.outputs if value.name}
    return tensors | {port.name: value for port, value in zip(graph.ports, graph.outputs)}


def tensors_by_node(graph: Graph) -> dict[str, Value]:
    """By NODE:INDEX, and by NODE alone if that has one result."""
    nodes = [node for node in graph.nodes if node.name]
    tensors: dict[str, Value] = {
        f"{node.name}:{index}": value for node in nodes for index, value in enumerate(node.outputs)
    }
    return tensors | {node.name: node.output for node in nodes if len(node.outputs) == 1}


def _graphs(within: Program | Graph) -> list[Graph]:
    return within.graphs if isinstance(within, Program) else [within]


def _suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(name, list(known), 3)
    return f"Did you mean {' or '.join(close)}?" if close else otherwise
