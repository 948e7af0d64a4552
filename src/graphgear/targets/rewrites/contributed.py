"""onnxruntime's own operators, spelled out in standard ones.

Their kernels take some operands that the specifications do not describe. Such a node stays as it is.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.opsets import FIRST_OPSET_WITH_ERF, FIRST_OPSET_WITH_WHERE
from graphgear.operators.families.attention.grouped import require_a_covered_form
from graphgear.operators.families.attention.grouped_decomposition import decomposed
from graphgear.operators.families.attention.grouped_step import Slot, head_width, step_of
from graphgear.operators.families.attention.heads import join_heads, split_heads
from graphgear.operators.families.attention.rotary import angles_at, rotated
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall
from graphgear.targets.rewrites.norms import is_chosen_kernel
from graphgear.targets.rewrites.queries import dtype_of, has_only, shape_of
from graphgear.targets.rewrites.tensors import toolkit
from graphgear.targets.target import Rewriter

_SKIPPING = ("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
_GELUS = ("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.QuickGelu")
_ATTENTION_ATTRIBUTES = (
    *("num_heads", "kv_num_heads", "scale", "softcap", "smooth_softmax", "causal", "local_window_size"),
    *("do_rotary", "rotary_interleaved", "sliding_window_cache"),
    # These bear only on forms that `require_a_covered_form` turns down.
    *("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"),
)


def grouped_attention_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """The mask rule spells it out for any sizes, and so also for these."""
    if node.kind != "com.microsoft.GroupQueryAttention" or b.knowledge.opset < FIRST_OPSET_WITH_WHERE:
        return None
    if not has_only(node, _ATTENTION_ATTRIBUTES, qk_output=0, k_quant_type="NONE", v_quant_type="NONE"):
        return None
    call, m = MaskCall(node, b, _whole), toolkit(b)
    try:
        require_a_covered_form(call, m)
        return decomposed(step_of(call, m)) if _has_a_key_for_each_query(call) else None
    except NoMaskRule:
        return None


def _has_a_key_for_each_query(call: MaskCall) -> bool:
    wanted = (*call.dims()[:2], call.attrs["kv_num_heads"] * head_width(call))
    return all(call.dims(slot) == wanted for slot in (Slot.KEY, Slot.VALUE) if call.has(slot))


def rotary_embedding_spelled_out(b: Rewriter, node: Node) -> Value | None:
    if node.kind != "com.microsoft.RotaryEmbedding" or b.knowledge.opset < FIRST_OPSET_WITH_WHERE:
        return None
    if not has_only(node, ("interleaved", "num_heads", "rotary_embedding_dim"), is_packed_batching=0, scale=1):
        return None
    if (count := _heads_to_turn(node)) is None:
        return None
    (x, positions, *tables), m = node.inputs, toolkit(b)
    batch, length, has_heads = shape_of(x)[0], shape_of(x)[-2], len(shape_of(x)) == 4
    if shape_of(positions) in ((), (1,)):  # It gives only the first.
        positions = b.Expand(b.Add(positions, m.positions(length)), [batch, length])
    elif shape_of(positions) != (batch, length):
        return None
    cosines, sines = angles_at(m, tables, m.reshape(positions, [batch, 1, length]))
    heads = _whole(x) if has_heads else split_heads(m, _whole(x), count)
    turned = rotated(m, heads, cosines, sines, is_interleaved=node.attrs.get("interleaved") == 1)
    return (turned if has_heads else join_heads(m, turned)).value


def _heads_to_turn(node: Node) -> int | None:
    """Their number, if the tables have exactly one angle for each pair that turns."""
    shape, turned = shape_of(node.inputs[0]), 2 * shape_of(node.inputs[2])[-1]
    if 0 in shape or not turned:
        return None
    count: int = node.attrs.get("num_heads") or (shape[1] if len(shape) == 4 else shape[2] // turned)
    if len(shape) == 4:
        is_divided, width = count == shape[1], shape[3]
    else:
        is_divided, width = count > 0 and shape[2] % count == 0, shape[2] // max(count, 1)
    return count if is_divided and turned == (node.attrs.get("rotary_embedding_dim") or width) <= width else None


def normalisation_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """Only in float32, as the kernels widen other types on the way."""
    is_skipping = node.kind in _SKIPPING
    if not is_skipping and (node.kind != "SimplifiedLayerNormalization" or is_chosen_kernel(node)):
        return None
    if any(dtype_of(operand) != np.float32 for operand in node.inputs if operand is not ABSENT):
        return None
    if not has_only(node, ("axis", "epsilon"), stash_type=1) or any(each.is_used for each in node.outputs[1:3]):
        return None
    is_centred, shape = "Simplified" not in node.kind, shape_of(node.inputs[0])
    if is_skipping:
        x, skip, scale, *optional = [*node.inputs, ABSENT, ABSENT]
        if shape_of(skip) not in (shape, shape[-2:], (1, *shape[1:])):  # The kernel would repeat it, not broadcast it.
            return None
        shift, bias = optional[:2] if is_centred else (ABSENT, optional[0])
        total = b.Add(x, skip) if bias is ABSENT else b.Add(b.Add(x, skip), bias)
    else:
        (total, scale), shift = node.inputs, ABSENT
    m, axes = toolkit(b), range(node.attrs.get("axis", -1) % len(shape), len(shape))
    centred = b.Sub(total, m.reduce("ReduceMean", total, axes)) if is_centred else total
    variance = m.reduce("ReduceMean", b.Mul(centred, centred), axes)
    epsilon = node.attrs.get("epsilon", 1e-12 if is_skipping else 1e-5)
    scaled = b.Mul(b.Div(centred, b.Sqrt(b.Add(variance, epsilon))), scale)
    return [scaled if shift is ABSENT else b.Add(scaled, shift), ABSENT, ABSENT, total]


def gelu_spelled_out(b: Rewriter, node: Node) -> Value | None:
    if node.kind not in _GELUS or not has_only(node, ["alpha"]) or b.knowledge.opset < FIRST_OPSET_WITH_ERF:
        return None
    x, *bias = [value for value in node.inputs if value is not ABSENT]
    x = b.Add(x, *bias) if bias else x

    def times(value: Value, number: float) -> Value:
        product: Value = b.Mul(value, b.constant(number, dtype_of(x)))
        return product

    if node.op.name == "QuickGelu":
        gate = b.Sigmoid(times(x, node.attrs.get("alpha", 1.702)))
    else:
        cubic = b.Add(x, times(b.Mul(x, b.Mul(x, x)), 0.044715)) if node.op.name == "FastGelu" else None
        step = b.Tanh(times(cubic, math.sqrt(2 / math.pi))) if cubic else b.Erf(times(x, math.sqrt(0.5)))
        gate = times(b.Add(step, b.constant(1, dtype_of(x))), 0.5)
    gated: Value = b.Mul(x, gate)
    return gated


def packed_weights_as_floats(b: Rewriter, node: Node) -> Value | None:
    """A MatMulNBits of 4 or 8 bits becomes a MatMul. Its weights then take up to eight times the room.

    `accuracy_level` only allows a kernel to round its input, and floats meet every level.
    """
    if node.kind != "com.microsoft.MatMulNBits" or node.attrs.get("bits", 4) not in (4, 8):
        return None
    if not has_only(node, ("K", "N", "accuracy_level", "bits", "block_size"), weight_prepacked=0):
        return None
    x, packed, scales, zeros, groups, bias = [*node.inputs, ABSENT, ABSENT, ABSENT][:6]
    if groups is not ABSENT or any(each.graph is not None for each in (packed, scales, zeros)):
        return None
    if 0 in shape_of(packed):  # That stands for a projection that is left out.
        return None
    key = (node.op, packed, scales, zeros)
    if key not in b.knowledge.rewritten_weights:
        b.knowledge.rewritten_weights[key] = b.constant(_dequantised(node, packed, scales, zeros), dtype_of(x))
    product: Value = b.MatMul(x, b.knowledge.rewritten_weights[key])
    return product if bias is ABSENT else b.Add(product, bias)


def _dequantised(node: Node, packed: Value, scales: Value, zeros: Value) -> np.ndarray:
    """As [inputs, outputs]. Each output's row is stored in blocks, each with a scale and a zero point."""
    bits, outputs, block = node.attrs.get("bits", 4), node.attrs["N"], node.attrs["block_size"]

    def rows_of(constant: Value) -> np.ndarray:
        assert isinstance(constant, Constant)
        rows = constant.numpy().reshape(outputs, -1)
        if rows.dtype == np.uint8 and bits == 4:  # The low half of a byte comes first.
            rows = np.stack([rows & 15, rows >> 4], -1).reshape(outputs, -1)
        return rows.astype(np.float32)

    factors = rows_of(scales)[:, :, None]
    middle = 1 << bits - 1 if zeros is ABSENT else rows_of(zeros)[:, : factors.shape[1], None]
    weights = (rows_of(packed).reshape(outputs, -1, block) - middle) * factors
    return np.asarray(weights.reshape(outputs, -1)[:, : node.attrs["K"]].T)


def _whole(value: Value) -> Buffer:
    return Buffer(value, shape_of(value))


CONTRIBUTED_SPELLED_OUT = (
    gelu_spelled_out,
    grouped_attention_spelled_out,
    normalisation_spelled_out,
    packed_weights_as_floats,
    rotary_embedding_spelled_out,
)
