"""An exporter may store a tied embedding twice: as a table, and transposed for the last layer."""

import numpy as np

from graphgear.core.graph import Constant
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.ir.edits import Edit
from graphgear.quantisation.layers import own_layers, weights_of


def tie_embeddings(program: Program) -> None:
    """Let such a layer read the table, so that the two share their integers."""
    lookups = [node for graph in program.graphs for node in graph.nodes if node.kind == "Gather"]
    tables = [weight.constant for node in lookups for weight in weights_of(node).values()]
    for node, layer in own_layers(program).items():
        table = next((each for each in tables if node.kind == "MatMul" and _is_transpose(layer.weight, each)), None)
        if table is not None:
            edit = Edit()
            turned = edit.add(node.graph, Op("Transpose", {"perm": (1, 0)}), [table], node.label.derived("tie")).output
            edit.set_input(node, 1, turned)


def _is_transpose(weight: Constant, table: Constant) -> bool:
    return weight.tensor.shape == table.tensor.shape[::-1] and np.array_equal(weight.numpy().T, table.numpy())
