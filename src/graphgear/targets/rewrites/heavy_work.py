"""The decompositions that every target has, so that heavy work stays on the NPU."""

from graphgear.targets.rewrites.attention import (
    attention_spelled_out,
    multi_head_attention_spelled_out,
    projecting_attention_spelled_out,
)
from graphgear.targets.rewrites.einsum import einsum_as_products
from graphgear.targets.rewrites.fusions import (
    embedding_spelled_out,
    fused_activation_spelled_out,
    fused_product_spelled_out,
)
from graphgear.targets.rewrites.recurrent import rare_recurrence_unrolled, recurrence_without_lengths

HEAVY_WORK_SPELLED_OUT = (
    attention_spelled_out,
    einsum_as_products,
    embedding_spelled_out,
    fused_activation_spelled_out,
    fused_product_spelled_out,
    multi_head_attention_spelled_out,
    projecting_attention_spelled_out,
    rare_recurrence_unrolled,
    recurrence_without_lengths,
)
