"""What onnxruntime's optimiser fuses around an embedding, a product or a convolution, taken apart again."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_LAYER_NORMALIZATION
from graphgear.targets.rewrites.queries import dtype_of, has_only, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, operands, plus, reshaped, toolkit, transposed
from graphgear.targets.target import Rewriter

_ACTIVATION_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def embedding_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.kind != "com.microsoft.EmbedLayerNormalization" or has_empty_operand(node):
        return None
    if not has_only(node, ["epsilon"], mask_index_type=1) and not has_only(node, ["epsilon"], mask_index_type=0):
        return None
    ids, segments, words, places, kinds, scale, shift, mask, positions = operands(node, 9)
    (batch, length), epsilon = shape_of(ids), node.attrs.get("epsilon", 1e-12)
    if positions is ABSENT and length > shape_of(places)[0]:
        return None
    placed = toolkit(b).slice(places, 0, 0, length) if positions is ABSENT else _looked_up(b, places, positions)
    rest = plus(b, placed, ABSENT if segments is ABSENT else _looked_up(b, kinds, segments))
    embedded = _looked_up(b, words, ids)
    total = b.Add(embedded, rest)
    if b.knowledge.opset >= FIRST_OPSET_WITH_LAYER_NORMALIZATION:
        normal = b.LayerNormalization(total, scale, shift, epsilon=epsilon)
    else:
        normal = b.op("com.microsoft.SkipLayerNormalization", embedded, rest, scale, shift, epsilon=epsilon)
    if mask is ABSENT:
        return [normal, b.constant(np.zeros(batch), np.int32), total]
    counts = toolkit(b).reduce("ReduceSum", b.Cast(b.Equal(mask, 1), to=TensorProto.INT32), [1])
    return [normal, reshaped(b, counts, [batch]), total]


def _looked_up(b: Rewriter, table: Value, ids: Value) -> Value:
    """The kernel refuses a negative id, where a Gather counts from the end. So that end leads out of the table."""
    rows = shape_of(table)[0]
    checked = b.Gather(np.minimum(np.arange(2 * rows, dtype=np.int32), rows), ids)
    found: Value = b.Gather(table, checked)
    return found


def fused_product_spelled_out(b: Rewriter, node: Node) -> Value | None:
    if node.kind not in ("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul"):
        return None
    if not has_only(node, ("alpha", "transA", "transB", "transBatchA", "transBatchB")):
        return None
    matrices = []
    for operand, side in zip(node.inputs, "AB"):
        order = list(range(len(shape_of(operand))))
        if node.attrs.get(f"transBatch{side}"):  # The rows come first, and the stack after them.
            order = [*order[1:-1], 0, order[-1]]
        if node.attrs.get(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        matrices.append(transposed(b, operand, order))
    product: Value = b.MatMul(*matrices)
    alpha = node.attrs.get("alpha", 1)
    return product if alpha == 1 else b.Mul(product, b.constant(alpha, dtype_of(product)))


def fused_activation_spelled_out(b: Rewriter, node: Node) -> Value | None:
    """FusedConv and FusedGemm."""
    if node.kind not in ("com.microsoft.FusedConv", "com.microsoft.FusedGemm"):
        return None
    kind = node.attrs.get("activation")
    if kind not in _ACTIVATION_PARAMETERS:
        return None
    names = _ACTIVATION_PARAMETERS[kind]
    given = node.attrs.get("activation_params") or [node.attrs.get(f"activation_{name}") for name in names]
    if len(given) != len(names) or None in given:
        return None
    attrs = {name: value for name, value in node.attrs.items() if not name.startswith("activation")}
    *inputs, skip = operands(node, 4)
    op = Op(node.op.name.removeprefix("Fused"), attrs)
    total = plus(b, b.apply(op, [each for each in inputs if each is not ABSENT], b.label)[0], skip)
    if kind == "Clip":
        clipped: Value = b.Min(b.Max(total, given[0]), given[1])
        return clipped
    return b.apply(Op(kind, dict(zip(names, given))), [total], b.label)[0]
