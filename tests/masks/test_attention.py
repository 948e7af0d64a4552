"""Attention and rotary embeddings, node by node."""

import numpy as np
import pytest
from support.models import noise
from support.single_nodes import Fed, SingleNode

import graphgear

LOWEST = np.finfo(np.float32).min
SIZES = {"b": [0, 1, 2], "s": [0, 1, 2, 4], "k": [1, 3, 5], "p": [0, 1, 4]}


def sizes(names):
    return {name: SIZES[name] for name in names}


def with_holes(rng, shape, sizes):
    """As a padded batch has them. Some rows have nothing else."""
    return rng.choice([0, -1, LOWEST, LOWEST, -np.inf], shape)


MASKS = {
    "no mask": None,
    "boolean": Fed("s", "p + k", dtype=bool),
    "by head": Fed(4, "s", "p + k"),
    "with holes": Fed("b", 1, "s", "p + k", make=with_holes),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("rank", [3, 4])
def test_standard_attention_with_a_past(tmp_path, mask, is_causal, rank):
    if rank == 4:
        new, heads = [Fed("b", 4, "s", 4), Fed("b", 2, "k", 4), Fed("b", 2, "k", 3)], {}
    else:
        new, heads = [Fed("b", "s", 16), Fed("b", "k", 8), Fed("b", "k", 6)], {"q_num_heads": 4, "kv_num_heads": 2}
    past = [Fed("b", 2, "p", 4), Fed("b", 2, "p", 3)]
    node = SingleNode("Attention", *new, MASKS[mask], *past, results=3, model_opset=23, is_causal=is_causal, **heads)
    assert node.check(tmp_path, **sizes("bskp")) == 54


@pytest.mark.parametrize("mode", range(4))
def test_standard_attention_gives_its_scores(tmp_path, mode):
    operands = [Fed("b", 4, "s", 4), *[Fed("b", 1, "k", 4)] * 2, MASKS["boolean"], *[Fed("b", 1, "p", 4)] * 2]
    attrs = {"is_causal": 1, "softcap": 1.5, "scale": 0.7, "qk_matmul_output_mode": mode}
    SingleNode("Attention", *operands, results=4, model_opset=23, **attrs).check(tmp_path, **sizes("bskp"))


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 1e-2)])
def test_standard_attention_with_counts_of_keys(tmp_path, is_causal, dtype, tolerance):
    shapes = [("b", 2, "s", 4), ("b", 2, "k", 4), ("b", 2, "k", 4), ("s", "k")]
    counts = Fed("b", dtype=np.int64, below="k + 1")
    operands = [*(Fed(*shape, dtype=dtype) for shape in shapes), None, None, counts]
    SingleNode("Attention", *operands, model_opset=24, is_causal=is_causal).check(tmp_path, tolerance, **sizes("bsk"))


def test_standard_attention_with_free_heads_and_widths(tmp_path):
    node = SingleNode("Attention", Fed(2, "h", 3, "w"), Fed(2, "g", 4, "w"), Fed(2, "g", 4, "v"), model_opset=23)
    node.check(tmp_path, h=[1, 2, 4, 6, 7], g=[1, 2, 3], w=[0, 2, 5], v=[1, 3])
    joined = [Fed(2, 3, "q"), Fed(2, 4, "w"), Fed(2, 4, "v")]
    node = SingleNode("Attention", *joined, model_opset=23, q_num_heads=4, kv_num_heads=2)
    node.check(tmp_path, q=[4, 8, 13], w=[2, 4, 7], v=[2, 6, 7])


def test_standard_attention_refuses_a_mask_of_another_length(tmp_path):
    node = SingleNode("Attention", *[Fed(1, 2, "s", 4)] * 3, Fed("k", "p"), model_opset=23)
    assert node.check(tmp_path, s=[1, 2, 3], k=[1, 2, 3], p=[1, 2, 3]) == 3


@pytest.mark.parametrize("attrs", [{"is_causal": 1}, {"left_window_size": 2, "right_window_size": 1}], ids=str)
def test_standard_attention_that_onnxruntime_runs_by_its_definition(tmp_path, attrs):
    operands = [Fed("b", 4, "s", 4), *[Fed("b", 2, "k", 4)] * 2, Fed("b", 1, 1, "p + k"), *[Fed("b", 2, "p", 4)] * 2]
    node = SingleNode("Attention", *operands, results=3, model_opset=25, **attrs)
    node.check(tmp_path, b=[1, 2], s=[1, 2, 4], k=[1, 3], p=[0, 1, 4])


KEY_MASKS = {
    "no mask": None,
    "ends": Fed("b", dtype=np.int32, below="p + s + 1"),
    "by key": Fed("b", "p + s", dtype=np.int32, below=2),
    "by query": Fed("b", "s", "p + s", dtype=np.int32, below=2),
}
# Where all keys are masked, the original adds -10,000 to each score, and loses this much.
SHIFTED = 2e-3


@pytest.mark.parametrize("mask", KEY_MASKS)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention_with_a_past(tmp_path, mask, unidirectional):
    new, past = [Fed("b", "s", 8)] * 3, [Fed("b", 2, "p", 4)] * 2
    operands = [*new, noise(24), KEY_MASKS[mask], Fed(1, 2, "s", "p + s"), *past]
    attrs = {"num_heads": 2, "unidirectional": unidirectional, "scale": 0.4}
    SingleNode("com.microsoft.MultiHeadAttention", *operands, results=3, **attrs).check(
        tmp_path, SHIFTED, **sizes("bsp")
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("keys", [Fed("b", "k", 8), Fed("b", 2, "k", 4)], ids=["joined", "by head"])
@pytest.mark.parametrize("mask", [None, Fed("b", "k", dtype=np.int32, below=2)], ids=["no mask", "by key"])
def test_multi_head_attention_across_two_sequences(tmp_path, keys, unidirectional, mask):
    operands = [Fed("b", "s", 8), keys, keys, noise(24), mask]
    node = SingleNode("com.microsoft.MultiHeadAttention", *operands, num_heads=2, unidirectional=unidirectional)
    node.check(tmp_path, SHIFTED, b=[1, 2], s=[1, 2, 4], k=[1, 3, 5])


@pytest.mark.parametrize("mask", KEY_MASKS)
@pytest.mark.parametrize("is_quantised", [False, True])
def test_projecting_attention_with_a_past(tmp_path, mask, is_quantised):
    past, attrs = Fed(2, "b", 2, "p", 4), {"results": 2, "num_heads": 2, "unidirectional": 1}
    if is_quantised:
        weights, scales = (noise(8, 24) * 20).astype(np.int8), np.abs(noise(24)) / 50
        operands = [weights, noise(24), np.float32(0.01), scales, KEY_MASKS[mask], np.uint8(120), None, past]
        node = SingleNode("com.microsoft.QAttention", Fed("b", "s", 8, dtype=np.uint8), *operands, **attrs)
    else:
        operands = [Fed("b", "s", 8), noise(8, 24) / 3, noise(24), KEY_MASKS[mask], past]
        node = SingleNode("com.microsoft.Attention", *operands, **attrs)
    node.check(tmp_path, SHIFTED, b=[1, 2], s=[1, 2, 4], p=[0, 1, 4])


@pytest.mark.parametrize(
    "mask",
    [None, Fed("b", "s", dtype=np.int32, below=2), *(Fed(n, dtype=np.int32, below="s + 1") for n in ("b", "2 * b"))],
    ids=["no mask", "by key", "ends", "ends and starts"],
)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_projecting_attention(tmp_path, mask, unidirectional):
    operands = [Fed("b", "s", 8), noise(8, 20) / 3, noise(20), mask, None, Fed("b", 2, "s", "s")]
    attrs = {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4], "unidirectional": unidirectional}
    SingleNode("com.microsoft.Attention", *operands, **attrs).check(tmp_path, SHIFTED, b=[0, 1, 3], s=SIZES["s"])


def test_a_form_that_no_rule_covers_is_refused_by_name():
    node = SingleNode("com.microsoft.Attention", Fed(1, "s", 64), noise(64, 192), noise(192), num_heads=2, do_rotary=1)
    with pytest.raises(graphgear.MaskError, match=r"com\.microsoft\.Attention cannot be masked along s.*rotary"):
        graphgear.compile(node.model, dims={"s": 4}, on_miss="mask")


TABLES = noise(5, 2), noise(5, 2, seed=1)
TOKENS = Fed("b", "s", dtype=np.int64, below=5)
ROTATIONS = {
    "standard": SingleNode("RotaryEmbedding", Fed("b", 2, "s", 4), *TABLES, TOKENS, model_opset=23),
    "standard by token": SingleNode(
        "RotaryEmbedding",
        Fed("b", "s", 12),
        *[Fed("b", "s", 2)] * 2,
        model_opset=23,
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    "positions": SingleNode("com.microsoft.RotaryEmbedding", Fed("b", "s", 8), TOKENS, *TABLES, interleaved=1),
    "offset": SingleNode(
        "com.microsoft.RotaryEmbedding", Fed("b", 2, "s", 4), Fed(1, dtype=np.int64, below=4), *TABLES
    ),
    "free table": SingleNode("com.microsoft.RotaryEmbedding", Fed("b", "s", 8), TOKENS, *[Fed("s + b", 2)] * 2),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotary_embedding(tmp_path, name):
    ROTATIONS[name].check(tmp_path, b=[1, 2, 3], s=[1, 2, 3, 4, 5, 7])


def test_rotary_embedding_of_a_free_width(tmp_path):
    operands = [Fed(2, 2, "s", "2 * w"), *[Fed(2, "s", "w")] * 2]
    SingleNode("RotaryEmbedding", *operands, model_opset=23).check(tmp_path, s=[1, 3], w=[1, 2, 4])
