"""The reductions that can be added up tile by tile."""

from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.graph import Node, element_type
from graphgear.operators.call import AskKernel, AskOnnx, OpCall
from graphgear.operators.families.reductions import reduced_axes
from graphgear.passes.reach.rules import sizes_of

FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


class Reduction(NamedTuple):
    joins: str
    """The operator that joins two parts."""
    of_element: str = ""
    of_total: str = ""
    """What is applied before and after, if anything."""


REDUCTIONS = {
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), Reduction("Add", of_total="Mean")),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), Reduction("Max")),
    "ReduceMin": Reduction("Min"),
    "ReduceSum": Reduction("Add"),
    "ReduceL1": Reduction("Add", "Abs"),
    "ReduceL2": Reduction("Add", "Square", "Sqrt"),
    "ReduceSumSquare": Reduction("Add", "Square"),
    "ReduceLogSum": Reduction("Add", of_total="Log"),
}


def reduced_by(node: Node, opset: int) -> list[int]:
    """The axes of a node's first operand over which it is such a reduction."""
    sizes = sizes_of(node.inputs[0]) if node.kind in REDUCTIONS else None
    if sizes is None or element_type(node.inputs[0]) not in FLOATS:
        return []
    if node.kind.startswith("Global"):
        return list(range(2, len(sizes)))
    try:
        return reduced_axes(OpCall(node.op, node.inputs, may_assume=True, opset=opset))
    except (AskKernel, AskOnnx):
        return []
