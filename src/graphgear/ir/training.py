"""Whether a model trains."""

import onnx

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Parameter
from graphgear.core.program import Program

_TRAINING_DOMAINS = ("ai.onnx.training", "ai.onnx.preview.training")


def trains(program: Program | Graph) -> bool:
    """Whether it has `training_info`, an operator of a training domain, or a `training_mode` that is on.

    A mode that is an input counts as on, unless its default is off.
    """
    if isinstance(program, Graph):
        return any(map(node_trains, all_nodes(program)))
    return bool(onnx.ModelProto.FromString(program.header).training_info) or trains(program.main)


def node_trains(node: Node) -> bool:
    if node.kind == "Dropout" and len(node.inputs) > 2 and (mode := node.inputs[2]) is not ABSENT:
        known = mode.default if isinstance(mode, Parameter) else mode
        return not isinstance(known, Constant) or bool(known.numpy().any())
    return node.op.domain in _TRAINING_DOMAINS or bool(node.attrs.get("training_mode"))
