"""Attention, and the position encodings that go with it."""

from graphgear.core.types import TensorType, Type
from graphgear.operators.call import OpCall, Sizes, like_first
from graphgear.operators.record import Operator
from graphgear.sizes.arithmetic import floor_div, maximum
from graphgear.sizes.conditions import at_most, equal

_TOTAL_LENGTH = 6


def by_head(dims: Sizes, heads: int | None) -> Sizes:
    """As batch, head, position and width, whether or not the heads are joined in the last axis."""
    if len(dims) == 4:
        return dims
    batch, length, width = dims
    assert heads is not None
    return batch, heads, length, floor_div(width, heads)


def _attention(call: OpCall) -> list[Type]:
    batch, heads, length, _ = by_head(call.dims(0), call.attrs.get("q_num_heads", 0))
    key, value = (by_head(call.dims(slot), call.attrs.get("kv_num_heads", 0)) for slot in (1, 2))
    for pair in ((batch, key[0]), (batch, value[0]), (key[2], value[2])):
        call.require(equal(*pair), otherwise="the query {0}, key {1} and value {2} do not fit together")
    total = key[2] + call.dims(4)[2] if call.has(4) else key[2]
    result = (batch, heads, length, value[3]) if len(call.dims()) == 4 else (batch, length, heads * value[3])
    return [
        call.result(result),
        call.result([batch, key[1], total, key[3]]),
        call.result([batch, value[1], total, value[3]], call.dtype(2)),
        call.result([batch, heads, length, total]),
    ]


def _group_query_attention(call: OpCall) -> list[Type]:
    heads, kv_heads = call.attrs["num_heads"], call.attrs["kv_num_heads"]
    batch, length, width = call.dims()
    head_size = floor_div(width, heads if call.has(1) else heads + 2 * kv_heads)
    (total,) = call.elements(_TOTAL_LENGTH)
    if total is not None:
        call.require(at_most(1, total), otherwise="the total length is not above 0")
    # A cache that is long enough already is written in place.
    kept = None if total is None else maximum(total, call.dims(3)[2] if call.has(3) else 0)
    if call.has(3):
        cache = call.result([batch, kv_heads, kept, call.dims(3)[3]], call.dtype(3))
    else:
        cache = call.result([batch, kv_heads, kept, head_size])
    return [call.result([batch, length, head_size * heads]), cache, cache, TensorType(call.dtype())]


def _projecting_attention(call: OpCall) -> TensorType | None:
    """With a past it has a second result, and is measured."""
    sizes = call.attrs.get("qkv_hidden_sizes")
    return call.result([*call.dims()[:2], sizes[2] if sizes else floor_div(call.dims(1)[1], 3)])


def _multi_head_attention(call: OpCall) -> TensorType | None:
    if not call.has(2) or len(call.dims()) != 3:
        return None
    _, heads, _, width = by_head(call.dims(2), call.attrs["num_heads"])
    return call.result([*call.dims()[:2], heads * width])


OPERATORS = {
    "Attention": Operator(_attention, measurable=True),
    "com.microsoft.GroupQueryAttention": Operator(_group_query_attention, sizing=(_TOTAL_LENGTH,)),
    "com.microsoft.Attention": Operator(_projecting_attention, measurable=True),
    "com.microsoft.MultiHeadAttention": Operator(_multi_head_attention, measurable=True),
    **dict.fromkeys(
        ("RotaryEmbedding", "com.microsoft.RotaryEmbedding", "com.microsoft.MRotaryEmbedding"), Operator(like_first)
    ),
    **dict.fromkeys(
        (
            "com.microsoft.DecoderMaskedMultiHeadAttention",
            "com.microsoft.GatedDeltaNet",
            "com.microsoft.LinearAttention",
            "com.microsoft.LinearAttentionGate",
            "com.microsoft.QAttention",
        ),
        Operator(measurable=True),
    ),
}
