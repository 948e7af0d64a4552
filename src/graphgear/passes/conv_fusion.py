"""Fusing BatchNormalization, a bias or a constant scale into the convolution before it."""

from collections import Counter

import numpy as np
from onnx import TensorProto

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, WEIGHT_REWRITE_BYTES
from graphgear.core.graph import ABSENT, Constant, Node, Value, constant
from graphgear.core.program import Program
from graphgear.core.types import Array
from graphgear.ir.edits import Edit
from graphgear.ir.training import node_trains
from graphgear.operators.table import operator_of

_DEFAULT_EPSILON = float(np.float32(1e-5))


def fuse_into_conv(program: Program) -> bool:
    """Move per-channel scales and shifts into a Conv's or ConvTranspose's weights. Return whether any moved.

    This changes rounding. So it is not done in half precision, nor in a model that quantises, which turns a change in
    the last bit into a whole step.
    """
    nodes = [node for graph in program.graphs for node in graph.nodes]
    convs = [node for node in nodes if node.op.kind in ("Conv", "ConvTranspose")]
    if not convs or any(operator_of(node.op).quantises for node in nodes):
        return False
    reads = Counter([value for node in nodes for value in node.inputs])
    budget, changed = WEIGHT_REWRITE_BYTES, False
    with _Fusing() as edit:
        for conv in convs:
            weight, bias = conv.inputs[1], (conv.inputs[2:] or [ABSENT])[0]
            if not isinstance(weight, Constant) or not (bias is ABSENT or isinstance(bias, Constant)):
                continue
            # A weight that others read too would be stored twice.
            is_own = reads[weight] == 1 or weight.tensor.nbytes <= DEFAULT_FOLD_LIMIT
            may_scale = is_own and weight.tensor.nbytes <= budget
            if weight.type.dtype in (TensorProto.FLOAT, TensorProto.DOUBLE) and _fuse(
                edit, conv, weight, bias, may_scale
            ):
                if conv.inputs[1] is not weight:
                    budget -= weight.tensor.nbytes
                changed = True
    return changed


class _Fusing(Edit):
    def absorb(self, conv: Node, weight: Constant, bias: Constant, followers: list[Node]) -> None:
        """Let a convolution give its last follower's result. No type changes, so none is inferred again."""
        result = followers[-1].output
        self._rewire(conv, [conv.inputs[0], weight, bias])
        for user in result.users:
            self._rewire(user, [conv.output if value is result else value for value in user.inputs])
        self._assign(conv.output, "name", result.name)
        self.record_origin(conv, followers, "fuse_into_conv")
        for follower in followers:
            self._detach(follower)


def _fuse(edit: _Fusing, conv: Node, weight: Constant, bias: Value, may_scale: bool) -> bool:
    shape, groups = weight.tensor.shape, conv.attrs.get("group", 1)
    channels = shape[0] if conv.kind == "Conv" else shape[1] * groups
    followers: list[Node] = []
    last, scale, shift = conv, None, bias.numpy().astype(float) if isinstance(bias, Constant) else np.zeros(channels)
    with np.errstate(all="ignore"):
        while len(users := last.output.users) == 1 and users[0].graph is conv.graph:
            affine = _as_affine(users[0], last.output, channels, len(shape))
            if affine is None or (affine[0] is not None and not may_scale):
                break
            last = users[0]
            followers.append(last)
            if affine[0] is not None:
                scale, shift = affine[0] if scale is None else scale * affine[0], shift * affine[0]
            shift = shift + affine[1]
        if not followers:
            return False
        dtype = np.float32 if weight.type.dtype == TensorProto.FLOAT else np.float64
        arrays = [shift.astype(dtype)] + ([] if scale is None else [_scaled(conv, weight.numpy(), scale.astype(dtype))])
    if not all(np.isfinite(array).all() for array in arrays):
        return False
    new_weight = weight if scale is None else constant(arrays[1], name=weight.name)
    edit.absorb(conv, new_weight, constant(arrays[0], name=bias.name or f"{weight.name}_bias"), followers)
    return True


def _as_affine(node: Node, source: Value, channels: int, rank: int) -> tuple[Array | None, Array | float] | None:
    """The scale, if any, and the shift that a node applies to each channel of `source`."""
    if node.kind not in ("Add", "Mul", "BatchNormalization") or node.after or node.before or node.op.results != 1:
        return None
    operands = [value for value in node.inputs if isinstance(value, Constant)]
    if len(operands) != len(node.inputs) - 1:
        return None
    if node.kind == "BatchNormalization":
        is_plain = not node_trains(node) and node.attrs.get("spatial", 1) and node.inputs[0] is source
        if not is_plain or [operand.tensor.shape for operand in operands] != [(channels,)] * 4:
            return None
        gamma, beta, mean, variance = (operand.numpy().astype(float) for operand in operands)
        scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", _DEFAULT_EPSILON))
        return scale, beta - mean * scale
    shape = operands[0].tensor.shape
    if (1,) * (rank - len(shape)) + shape not in ((1,) * rank, (1, channels) + (1,) * (rank - 2)):
        return None
    values = operands[0].numpy().astype(float).ravel()
    return (values, 0.0) if node.kind == "Mul" else (None, values)


def _scaled(conv: Node, weight: Array, scale: Array) -> Array:
    if conv.kind == "Conv" or scale.size == 1:
        return np.asarray(weight * scale.reshape(-1, *(1,) * (weight.ndim - 1)))
    # A ConvTranspose's weights are [group and input channel, output channel of the group, ...].
    groups = conv.attrs.get("group", 1)
    grouped = weight.reshape(groups, -1, weight.shape[1], weight[0, 0].size)
    return np.asarray(grouped * scale.reshape(groups, 1, -1, 1)).reshape(weight.shape)
