"""onnxruntime's own operators, other than attention."""

import numpy as np
import pytest
from support.models import noise
from support.single_nodes import Fed, SingleNode


def node(name, *operands, **options):
    return SingleNode(f"com.microsoft.{name}", *operands, **options)


def octets(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def fed_octets(*shape):
    return Fed(*shape, dtype=np.uint8)


def ids(below, *shape, dtype=np.int32):
    return Fed(*(shape or ("b", "s")), dtype=dtype, below=below)


def negative(*shape):
    return Fed(*shape, make=lambda rng, shape, sizes: -rng.random(shape))


def small(*shape):
    return Fed(*shape, make=lambda rng, shape, sizes: rng.random(shape) / 2)


TOKENS = Fed("b", "s", 8)
IN, OUT = (np.float32(0.05), np.uint8(100)), (np.float32(0.11), np.uint8(90))
RIGHT_PADDED = Fed("b", "s", dtype=np.int32, make=lambda rng, shape, sizes: -np.sort(-rng.integers(0, 2, shape)))
EMBEDDINGS = ids(9), ids(2), noise(9, 8), noise(4, 8), noise(2, 8), noise(8), noise(8), RIGHT_PADDED
# The kernel leaves the result of an empty word unwritten.
WORDS = Fed("b + s", 5, dtype=np.int32, make=lambda rng, shape, sizes: rng.integers(1, 6, shape))
EXPERTS = noise(3, 16, 8) / 3, None, noise(3, 8, 8) / 3, None
ROUTING = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
DELTA = small("b", "s", 1, 4), small("b", "s", 1, 4), Fed("b", "s", 2, 3), None

NODES = {
    "BiasGelu": node("BiasGelu", TOKENS, noise(8)),
    "BranchwiseRMSNorm": node("BranchwiseRMSNorm", TOKENS, noise(8), num_branches=2),
    "BranchwiseRMSNorm by axis": node("BranchwiseRMSNorm", Fed("b", "s", 2, 4), noise(4)),
    "CausalConvWithState": node("CausalConvWithState", Fed("b", 4, "s"), noise(4, 1, 3), noise(4), results=2),
    "CausalConvWithState with a past": node(
        "CausalConvWithState", TOKENS, noise(8, 1, 3), None, Fed("b", 4, 8), results=2, dilation=2, channels_last=1
    ),
    "CDist": node("CDist", Fed("b", "s"), Fed("b + 1", "s"), metric="sqeuclidean"),
    "CropAndResize": node("CropAndResize", Fed(2, "b", 4, 4), small("s", 4), ids(2, "s"), np.int32([2, 3])),
    "DequantizeLinear": node("DequantizeLinear", fed_octets("b", "s"), *IN),
    "DynamicQuantizeMatMul": node("DynamicQuantizeMatMul", TOKENS, octets(8, 3), *IN),
    "EmbedLayerNormalization": node("EmbedLayerNormalization", *EMBEDDINGS, results=3),
    "EmbedLayerNormalization at positions": node("EmbedLayerNormalization", *EMBEDDINGS, ids(4, 1, "s"), results=2),
    "ExpandDims": node("ExpandDims", TOKENS, np.int32(1)),
    "FastGelu": node("FastGelu", TOKENS, noise(8)),
    "FusedConv": node("FusedConv", Fed("b", 2, "s", 3), noise(2, 2, 3, 3), pads=[1] * 4, activation="Relu"),
    "FusedGemm": node("FusedGemm", Fed("b", "s"), Fed(3, "s"), noise(3), transB=1, activation="Relu"),
    "FusedMatMul": node("FusedMatMul", TOKENS, TOKENS, transA=1, alpha=0.5),
    "GatedDeltaNet": node(
        "GatedDeltaNet", *DELTA, negative("b", "s", 2), small("b", "s", 2), Fed("b", 2, 3, 4), results=2
    ),
    **{
        f"GatedDeltaNet with {gate}": node(
            "GatedDeltaNet",
            *(*DELTA, Fed("b", "s", 2), Fed("b", "s", 2), Fed("b", 2, 3, 4), noise(2), noise(2)),
            results=2,
            gate_activation=gate,
            beta_activation="sigmoid",
            qk_l2_norm=1,
        )
        for gate in ("softplus", "sigmoid")
    },
    "GatedRMSNorm": node("GatedRMSNorm", TOKENS, noise(4), TOKENS),
    "GatherBlockQuantized": node("GatherBlockQuantized", octets(5, 16), ids(5), noise(5, 2), block_size=16),
    "GatherBlockQuantized in bytes": node(
        "GatherBlockQuantized", octets(5, 16), ids(5), noise(5, 1), block_size=16, bits=8
    ),
    "GatherND": node("GatherND", TOKENS, Fed(2, 1, dtype=np.int64, below="b")),
    "GatherPacked": node("GatherPacked", octets(5, 18), ids(5, dtype=np.int64), K=32, packed_type=2, output_dtype=1),
    "Inverse": node("Inverse", Fed("b", "s", 2, 2)),
    "LinearAttention": node(
        "LinearAttention",
        *(small("b", "s", 16), small("b", "s", 8), Fed("b", "s", 6)),
        *(Fed("b", 2, 4, 3), negative("b", "s", 2), small("b", "s", 2)),
        results=2,
        q_num_heads=4,
        kv_num_heads=2,
    ),
    "LinearAttentionGate": node("LinearAttentionGate", TOKENS, noise(8), noise(8), TOKENS, results=2),
    "MatMulBnb4": node("MatMulBnb4", Fed("b", "s", 16), octets(24), noise(3), K=16, N=3, block_size=16, quant_type=1),
    "MatMulInteger16": node("MatMulInteger16", ids(99, dtype=np.int16), ids(99, "s", 2, dtype=np.int16)),
    "MatMulIntegerToFloat": node(
        "MatMulIntegerToFloat", fed_octets("b", "s"), fed_octets("s", 3), IN[0], OUT[0], IN[1], OUT[1], noise(3)
    ),
    "MatMulNBits": node("MatMulNBits", Fed("b", "s", 16), octets(3, 1, 8), noise(3), K=16, N=3, block_size=16),
    "MoE": node("MoE", TOKENS, Fed("b * s", 3), *EXPERTS, **ROUTING),
    "MoE by token": node("MoE", Fed("b + s", 8), Fed("b + s", 3), *EXPERTS, **ROUTING),
    "MRotaryEmbedding": node(
        "MRotaryEmbedding",
        Fed("b", 2, "s", 8),
        ids(9, 3, "b", "s", dtype=np.int64),
        *[noise(9, 4)] * 2,
        mrope_section=[2, 1, 1],
    ),
    "MurmurHash3": node("MurmurHash3", ids(99)),
    "NhwcMaxPool": node(
        "NhwcMaxPool", fed_octets(2, "b + 2", "s + 2", 3), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]
    ),
    "Pad": node("Pad", TOKENS, np.int64([0, 1, 0, 0, 2, 0])),
    "QEmbedLayerNormalization": node(
        "QEmbedLayerNormalization",
        *(ids(9), ids(2), octets(9, 8), octets(4, 8), octets(2, 8), octets(8), octets(8), RIGHT_PADDED),
        *[IN[0]] * 5,
        *[IN[1]] * 5,
        results=2,
    ),
    "QGemm": node("QGemm", fed_octets("b", "s"), *IN, fed_octets(3, "s"), *IN, octets(3, dtype=np.int32), transB=1),
    "QGemm to bytes": node("QGemm", fed_octets("s", "b"), *IN, fed_octets("s", 3), *IN, None, *OUT, transA=1),
    "QLinearAdd": node("QLinearAdd", fed_octets("b", "s"), *IN, fed_octets("s"), *IN, *OUT),
    "QLinearAveragePool": node(
        "QLinearAveragePool", fed_octets("b", 2, "s + 1", 4), *IN, *OUT, kernel_shape=[2, 2], strides=[2, 2]
    ),
    "QLinearConcat": node("QLinearConcat", *OUT, fed_octets("b", 2), *IN, fed_octets("s", 2), *IN, axis=0),
    "QLinearGlobalAveragePool": node("QLinearGlobalAveragePool", fed_octets(2, 3, "b", "s"), *IN, *OUT),
    "QLinearGlobalAveragePool with channels last": node(
        "QLinearGlobalAveragePool", fed_octets("b", "s", 2, 3), *IN, *OUT, channels_last=1
    ),
    "QLinearSigmoid": node("QLinearSigmoid", fed_octets("b", "s"), *IN, *OUT),
    "QMoE": node(
        "QMoE",
        *(TOKENS, Fed("b * s", 3), octets(3, 16, 4), noise(3, 16) / 9, None, octets(3, 8, 4), noise(3, 8) / 9),
        **ROUTING,
    ),
    "SkipLayerNormalization": node("SkipLayerNormalization", TOKENS, Fed(1, "s", 8), noise(8), noise(8)),
    "SkipSimplifiedLayerNormalization": node("SkipSimplifiedLayerNormalization", TOKENS, Fed("b", "b", 8), noise(8)),
    "Trilu": node("Trilu", Fed("b", "s")),
    "UnfoldTensor": node("UnfoldTensor", TOKENS, dim=1, size=2, step=2),
    "WordConvEmbedding": node("WordConvEmbedding", WORDS, noise(3, 1, 2, 4), noise(3), noise(6, 4)),
}
POOLS = {
    "pads": {"pads": [1, 0, 1, 1]},
    "counted pads": {"pads": [1, 1, 2, 1], "count_include_pad": 1},
    "ceil_mode": {"pads": [1, 1, 0, 0], "ceil_mode": 1},
    "ceil_mode and counted pads": {"pads": [1, 1, 1, 0], "ceil_mode": 1, "count_include_pad": 1},
    "the same size": {"auto_pad": "SAME_LOWER"},
    "channels last": {"auto_pad": "SAME_UPPER", "count_include_pad": 1, "channels_last": 1},
}
for name, attrs in POOLS.items():
    for opset in (13, 21):
        NODES[f"QLinearAveragePool with {name} in opset {opset}"] = node(
            "QLinearAveragePool",
            *(fed_octets(2, "b + 1", "s + 2", "b + 2"), *IN, np.float32(0.0731), OUT[1]),  # No mean is then a tie.
            **{"kernel_shape": [3, 2], "strides": [2, 2], "model_opset": opset, **attrs},
        )
NODES["NhwcMaxPool with the same size"] = node(
    "NhwcMaxPool", fed_octets(2, "b + 2", "s + 2", 3), kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"
)
for opset in (11, 13):
    NODES[f"QLinearSoftmax of opset {opset}"] = node(
        "QLinearSoftmax", fed_octets("b", "s", 3), *IN, np.float32(1 / 256), np.uint8(0), axis=1, opset=opset
    )


@pytest.mark.parametrize("name", NODES)
def test_a_node_answers_and_refuses_as_the_original_does(tmp_path, name):
    NODES[name].check(tmp_path, b=[1, 2, 3], s=[1, 2, 3, 5])
