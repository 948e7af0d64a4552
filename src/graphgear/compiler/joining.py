"""A bundle's joined model: every block in an If of its own, which a boolean input switches on.

onnxruntime packs matrix weights anew for each session, but once for the branches of one. So this is how gears share
their packed weights. The branches are the blocks as they were already encoded, so no gear is copied or encoded again.
"""

from collections.abc import Sequence

import onnx
from onnx import AttributeProto, TensorProto, helper

from graphgear.compiler.cutting import is_straight
from graphgear.compiler.runtime_quirks import FIRST_OPSET_WITH_UNEQUAL_BRANCHES, dequantised_weights
from graphgear.core.program import Program
from graphgear.core.tensor import Tensor
from graphgear.core.types import is_static
from graphgear.onnx_io.encoder import EncodedGraph
from graphgear.onnx_io.writer import WeightFile, is_kept_inline
from graphgear.plan.schema import Block, Joined, Plan

# Not *.onnx, so that a tool which converts each such file of a bundle meets only blocks.
_JOINED_FILE = "joined.pb"
_MAX_BLOCKS = 32
_MIN_WEIGHT_BYTES = 1 << 20
_PACKING_WEIGHTS = frozenset(
    {"MatMul", "Gemm", "MatMulInteger", "LSTM", "GRU", "com.microsoft.MatMulNBits", "com.microsoft.Attention"}
)
# In a branch, convolutions lose onnxruntime's layout rewrite, and quantised weights some of its fusions.
_WORSE_IN_A_BRANCH = frozenset(
    {"Conv", "QLinearConv", "ConvInteger", "com.microsoft.FusedConv", "QuantizeLinear", "com.microsoft.QuantizeLinear"}
)


def is_worth_joining(blocks: Sequence[Block], weight_bytes: int) -> bool:
    """Whether one session for all blocks saves memory and costs no time."""
    operators = {name for block in blocks for name in block.operators}
    return (
        1 < len(blocks) <= _MAX_BLOCKS
        and weight_bytes >= _MIN_WEIGHT_BYTES
        and not operators.isdisjoint(_PACKING_WEIGHTS)
        and operators.isdisjoint(_WORSE_IN_A_BRANCH)
    )


def can_join(plan: Plan, gears: Sequence[Program]) -> bool:
    """Whether each gear is one block that can stand in a branch as it is, with no rewrite from `runtime_quirks`."""
    interface = [*plan.inputs, *plan.outputs]
    return (
        gears[0].opsets.get("", 0) >= FIRST_OPSET_WITH_UNEQUAL_BRANCHES
        and len({entry.name for entry in interface}) == len(interface)
        and all(entry.dtype for entry in interface)
        and all(is_static(value.type) for gear in gears[: len(plan.gears)] for value in gear.main.outputs)
        and all(is_straight(gear, with_host_blocks=plan.masking is not None) for gear in gears)
        and not any(dequantised_weights(gear.main) for gear in gears)
    )


def join_blocks(blocks: Sequence[EncodedGraph], weights: WeightFile) -> tuple[Joined, EncodedGraph]:
    """The blocks have the same inputs and come from one encoder, so that one name always means the same weight."""
    joined, root = Joined(_JOINED_FILE, [], []), onnx.GraphProto(name="gears")
    shared: dict[str, Tensor] = {}
    for index, block in enumerate(blocks):
        switch = f"graphgear/run{index}"
        outputs = [f"graphgear/block{index}/output{slot}" for slot in range(len(block.outputs))]
        own = {name: tensor for name, tensor in block.initializers.items() if is_kept_inline(tensor)}
        shared |= {name: tensor for name, tensor in block.initializers.items() if name not in own}
        _add_branch(root, block.fields + weights.initializers(own), switch, outputs)
        joined.switches.append(switch)
        joined.outputs.append(outputs)
    inputs, outputs = [info.name for info in root.input], [info.name for info in root.output]
    domains = {domain for block in blocks for domain in block.domains}
    return joined, EncodedGraph(root.SerializeToString(), shared, inputs, outputs, domains)


def _add_branch(root: onnx.GraphProto, block: bytes, switch: str, outputs: Sequence[str]) -> None:
    """Messages are filled in place, as each copy of a block would cost as much as reading it."""
    node = root.node.add(op_type="If", input=[switch], output=outputs)
    busy, idle = (node.attribute.add(name=name, type=AttributeProto.GRAPH).g for name in ("then_branch", "else_branch"))
    busy.ParseFromString(block)
    if not root.input:
        root.input.extend(_without_sizes(info) for info in busy.input)
    del busy.input[:]
    root.input.append(helper.make_tensor_value_info(switch, TensorProto.BOOL, []))
    idle.name = "idle"
    for name, info in zip(outputs, busy.output):
        dtype, nothing = info.type.tensor_type.elem_type, f"{name}/nothing"
        idle.initializer.add(name=nothing, data_type=dtype, dims=[0])
        idle.output.append(helper.make_tensor_value_info(nothing, dtype, None))
        root.output.append(helper.make_tensor_value_info(name, dtype, None))


def _without_sizes(info: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    tensor = info.type.tensor_type
    return helper.make_tensor_value_info(info.name, tensor.elem_type, [None] * len(tensor.shape.dim))
