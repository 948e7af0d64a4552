"""Fused attention as matrix products and a Softmax, with the results of onnxruntime's kernels.

A tensor "by head" has the axes batch, head, position and width.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.opsets import FIRST_OPSET_WITH_WHERE
from graphgear.core.types import Array
from graphgear.operators.call import OpCall
from graphgear.operators.masks.buffers import Buffer
from graphgear.operators.table import operator_of
from graphgear.targets.rewrites.definitions import spelled_by_definition
from graphgear.targets.rewrites.queries import dtype_of, has_only, shape_of
from graphgear.targets.rewrites.tensors import operands, part, plus, reshaped, toolkit, transposed
from graphgear.targets.target import Rewriter

_SWAP_HEADS_AND_POSITIONS = [0, 2, 1, 3]
_CONTRIBUTED_ATTRIBUTES = ("mask_filter_value", "num_heads", "scale", "unidirectional")
_DEFAULT_MASK_FILTER = -10000.0


def attention_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """ONNX's Attention."""
    if node.kind != "Attention" or any(0 in shape_of(operand) for operand in node.inputs[:3]):
        return None
    if operator_of(node.op).prefers_definition(OpCall(node.op, node.inputs, opset=b.knowledge.opset)):
        return spelled_by_definition(b, node)
    query, key, value, mask, past_key, past_value, counts = operands(node, 7)
    query = _by_head(b, query, node.attrs.get("q_num_heads", 0))
    key, value = (_by_head(b, each, node.attrs.get("kv_num_heads", 0)) for each in (key, value))
    keys, values = _appended(b, past_key, key), _appended(b, past_value, value)
    if mask is not ABSENT and shape_of(mask)[-1] != shape_of(keys)[2]:
        return None
    scores = capped = _scores(b, node, query, keys)
    if (cap := node.attrs.get("softcap", 0)) > 0:
        capped = b.Mul(b.Tanh(b.Div(scores, cap)), cap)
    bias = _standard_bias(b, node, scores, mask, counts, shape_of(keys)[2] - shape_of(key)[2])
    if bias is ABSENT:
        shares = b.Softmax(capped, axis=3)
        attended = _weighted(b, shares, values)
    else:  # A query that sees no key gives zeros.
        sees = b.Less(_lowest(scores), toolkit(b).reduce("ReduceMax", bias, [3]))
        shares = b.Softmax(b.Add(capped, b.Where(sees, bias, 0)), axis=3)
        attended, shares = b.Where(sees, _weighted(b, shares, values), 0), b.Where(sees, shares, 0)
    stage = [scores, capped, plus(b, capped, bias), shares][node.attrs.get("qk_matmul_output_mode", 0)]
    return [attended if len(shape_of(node.inputs[0])) == 4 else _joined(b, attended), keys, values, stage]


def _standard_bias(b: Rewriter, node: Node, scores: Value, mask: Value, counts: Value, old: int) -> Value:
    """What is added to the scores, at their rank. It is absent if nothing is."""
    (batch, _, length, total), lowest = shape_of(scores), _lowest(scores)
    bias: Value = b.constant(0, dtype_of(scores))
    if mask is not ABSENT:
        bias = b.Where(mask, bias, lowest) if dtype_of(mask) == np.bool_ else mask
    if counts is not ABSENT:
        counts = reshaped(b, toolkit(b).checked(Buffer(counts, (batch,)), total), [batch, 1, 1, 1])
        if node.attrs.get("is_causal"):  # The last query is at the last key that counts.
            counts = b.Add(counts, np.arange(1 - length, 1, dtype=np.int64).reshape(length, 1))
        bias = b.Where(b.Less(np.arange(total, dtype=np.int64), counts), bias, lowest)
    elif node.attrs.get("is_causal") and (length > 1 or not old):
        bias = b.Where(_leading_keys(b, np.arange(length) + old + 1, total), bias, lowest)
    elif mask is ABSENT:
        return ABSENT
    return reshaped(b, bias, (1, 1, 1, *shape_of(bias))[-4:])


def multi_head_attention_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """onnxruntime's MultiHeadAttention. Not with packed operands, a cache of fixed size or scores as a result."""
    if node.kind != "com.microsoft.MultiHeadAttention" or not has_only(node, _CONTRIBUTED_ATTRIBUTES):
        return None
    *projected, offsets, mask, bias, past_key, past_value, fixed_length = operands(node, 9)
    if ABSENT in projected or fixed_length is not ABSENT or any(each.is_used for each in node.outputs[3:]):
        return None
    ranks = [len(shape_of(each)) for each in projected]
    if ranks != [3, 3, 3] and (ranks != [3, 4, 4] or past_key is not ABSENT):
        return None
    if mask is not ABSENT and shape_of(mask) == (2 * shape_of(projected[0])[0],):  # This kernel takes no starts.
        return None
    if offsets is not ABSENT:
        ends = pairwise(accumulate((shape_of(each)[-1] for each in projected), initial=0))
        # Keys and values that come by head have their offsets already.
        projected = [
            b.Add(each, part(b, offsets, 0, *span)) if rank == 3 else each
            for each, rank, span in zip(projected, ranks, ends)
        ]
    return _attend(b, node, projected, [past_key, past_value], mask, bias)


def projecting_attention_spelled_out(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """onnxruntime's Attention, which makes its own queries, keys and values. It stays if it rotates them."""
    if node.kind != "com.microsoft.Attention":
        return None
    honoured = (*_CONTRIBUTED_ATTRIBUTES, "qkv_hidden_sizes", "rotary_embedding_dim")
    if not has_only(node, honoured, do_rotary=0, past_present_share_buffer=0):
        return None
    tokens, weights, offsets, mask, past, bias = operands(node, 6)
    widths = node.attrs.get("qkv_hidden_sizes") or [shape_of(weights)[1] // 3] * 3
    whole = plus(b, b.MatMul(tokens, weights), offsets)
    projected = [part(b, whole, 2, *span) for span in pairwise(accumulate(widths, initial=0))]
    pasts = [ABSENT, ABSENT]
    if past is not ABSENT:
        pasts = [reshaped(b, part(b, past, 0, half, half + 1), shape_of(past)[1:]) for half in (0, 1)]
    results = _attend(b, node, projected, pasts, mask, bias)
    if results is None or not any(each.is_used for each in node.outputs[1:]):
        return results and results[:1]
    return [results[0], b.stack(results[1:], 0)]


def _attend(
    b: Rewriter, node: Node, projected: Sequence[Value], pasts: Sequence[Value], mask: Value, bias: Value
) -> list[Value] | None:
    """The result, the keys and the values of one of onnxruntime's own operators."""
    if b.knowledge.opset < FIRST_OPSET_WITH_WHERE or any(0 in shape_of(each) for each in projected):
        return None
    query, key, value = (_by_head(b, each, node.attrs["num_heads"]) for each in projected)
    keys, values = _appended(b, pasts[0], key), _appended(b, pasts[1], value)
    scores, own = _scores(b, node, query, keys), b.constant(0, dtype_of(query))
    if mask is not ABSENT:
        if (counted := _counted_keys(b, mask, scores)) is None:
            return None
        own = b.Where(counted, own, node.attrs.get("mask_filter_value", _DEFAULT_MASK_FILTER))
    length, total = shape_of(scores)[2:]
    is_causal = node.attrs.get("unidirectional") and length > 1
    if is_causal:  # The last query sees all keys, also if there are more new keys than queries.
        seen = np.append(np.arange(1, length) + total - shape_of(key)[2], total)
        own = b.Where(_leading_keys(b, seen, total), own, _lowest(scores))
    scores = plus(b, scores, plus(b, own if is_causal or mask is not ABSENT else ABSENT, bias))
    return [_joined(b, _weighted(b, b.Softmax(scores, axis=3), values)), keys, values]


def _counted_keys(b: Rewriter, mask: Value, scores: Value) -> Value | None:
    """True where a key counts. A vector gives the end of each row's keys, and after those perhaps their starts."""
    (batch, _, length, total), shape = shape_of(scores), shape_of(mask)
    if shape in ((batch, total), (batch, length, total)):
        return reshaped(b, b.Less(0, mask), [batch, 1, math.prod(shape[1:-1]), total])
    if shape not in ((batch,), (2 * batch,)):
        return None
    limits, positions = reshaped(b, mask, [*shape, 1, 1, 1]), np.arange(total, dtype=np.int32)
    counted: Value = b.Less(positions, part(b, limits, 0, 0, batch))
    if shape == (2 * batch,):
        counted = b.And(counted, b.Not(b.Less(positions, part(b, limits, 0, batch, 2 * batch))))
    return counted


def _by_head(b: Rewriter, joined: Value, heads: int) -> Value:
    if len(shape_of(joined)) == 4:
        return joined
    batch, length, width = shape_of(joined)
    return transposed(b, reshaped(b, joined, [batch, length, heads, width // heads]), _SWAP_HEADS_AND_POSITIONS)


def _joined(b: Rewriter, by_head: Value) -> Value:
    batch, heads, length, width = shape_of(by_head)
    return reshaped(b, transposed(b, by_head, _SWAP_HEADS_AND_POSITIONS), [batch, length, heads * width])


def _appended(b: Rewriter, past: Value, new: Value) -> Value:
    return new if past is ABSENT or 0 in shape_of(past) else b.Concat(past, new, axis=2)


def _scores(b: Rewriter, node: Node, query: Value, keys: Value) -> Value:
    """The queries are scaled first, so that the product stays within float16."""
    scaled = b.Mul(query, node.attrs.get("scale") or 1 / math.sqrt(shape_of(query)[3]))
    return _weighted(b, scaled, transposed(b, keys, [0, 1, 3, 2]))


def _weighted(b: Rewriter, rows: Value, shared: Value) -> Value:
    """A product by head. Heads that share the right operand are stacked, so that it need not be repeated."""
    (batch, heads, length, inner), groups = shape_of(rows), shape_of(shared)[1]
    product = b.MatMul(reshaped(b, rows, [batch, groups, heads // groups * length, inner]), shared)
    return reshaped(b, product, [batch, heads, length, shape_of(shared)[3]])


def _leading_keys(b: Rewriter, counts: Array, total: int) -> Value:
    """A matrix that is true where a query sees a key. Each sees as many of the first as its count says."""
    seen: Value = b.Less(b.constant(np.arange(total)), b.constant(counts[:, None]))
    return seen


def _lowest(like: Value) -> np.generic:
    lowest: np.generic = np.finfo(dtype_of(like)).min
    return lowest
