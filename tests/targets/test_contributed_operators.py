"""onnxruntime's own operators are spelled out with every attribute and optional input, or they stay."""

import numpy as np
import onnx
import pytest
from support.decoders import genai_decoder, generate
from support.masking import MaskedOutputs
from support.models import Outputs, assert_same, noise, operators, parse, session

import graphgear
from graphgear.targets import rewrites

MICROSOFT = {"com.microsoft": 1}
TARGET = graphgear.Target("mine", rewrites=rewrites.CONTRIBUTED_SPELLED_OUT)


def model_of(nodes, feeds, outputs="y", opset=18, **weights):
    inputs = [
        f"{'float' if array.dtype.kind == 'f' else array.dtype}{list(array.shape)} {name}"
        for name, array in feeds.items()
    ]
    return parse(f"g ({', '.join(inputs)}) => ({outputs}) {{ {nodes} }}", opset, MICROSOFT, **weights)


def is_spelled_out(folder, nodes, feeds, outputs="y", opset=18, **weights):
    """Whether the first node is gone. Either way, the answers must be the original's."""
    model = model_of(nodes, feeds, outputs, opset, **weights)
    made = Outputs(folder, model, feeds, tolerance=1e-5, target=TARGET)
    return model.graph.node[0].op_type not in made.operators


def tables(pairs):
    return {"cosines": np.cos(noise(8, pairs)), "sines": np.sin(noise(8, pairs))}


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    "node",
    ["Gelu(x)", "BiasGelu(x, bias)", "FastGelu(x)", "FastGelu(x, bias)", "QuickGelu(x)", "QuickGelu<alpha = 0.5>(x)"],
)
def test_a_gelu(tmp_path, node):
    assert is_spelled_out(tmp_path, f"y = com.microsoft.{node}", {"x": noise(2, 3, 4)}, bias=noise(4, seed=1))


def test_a_gelu_stays_in_an_opset_without_erf(tmp_path):
    assert not is_spelled_out(tmp_path, "y = com.microsoft.Gelu(x)", {"x": noise(4)}, opset=8)


VECTORS = {name: noise(4, seed=seed) for seed, name in enumerate(("scale", "shift", "bias"))}


@pytest.mark.parametrize("attributes", ["", "<epsilon = 0.5>"])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = SimplifiedLayerNormalization{}(x, scale)",
        "y = com.microsoft.SkipLayerNormalization{}(x, skip, scale)",
        "y = com.microsoft.SkipLayerNormalization{}(x, skip, scale, shift)",
        'y = com.microsoft.SkipLayerNormalization{}(x, skip, scale, "", bias)',
        'n, "", "", sum = com.microsoft.SkipLayerNormalization{}(x, skip, scale, shift, bias) y = Add(n, sum)',
        "y = com.microsoft.SkipSimplifiedLayerNormalization{}(x, skip, scale)",
        'n, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization{}(x, skip, scale, bias) y = Add(n, sum)',
    ],
)
def test_a_normalisation(tmp_path, nodes, attributes):
    # Rows this small tell the two default epsilons apart.
    feeds = {"x": noise(2, 3, 4) / 100, "skip": noise(3, 4, seed=1) / 100}
    assert is_spelled_out(tmp_path, nodes.format(attributes), feeds, **VECTORS)


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_a_normalisation_over_several_axes(tmp_path, axis):
    nodes, x = f"y = SimplifiedLayerNormalization<axis = {axis}>(x, scale)", noise(2, 3, 4)
    assert is_spelled_out(tmp_path, nodes, {"x": x}, scale=noise(*x.shape[axis:], seed=1))


def test_a_normalisation_stays_if_its_skip_is_repeated(tmp_path):
    feeds = {"x": noise(4, 3, 4), "skip": noise(2, 3, 4, seed=1)}
    assert not is_spelled_out(tmp_path, "y = com.microsoft.SkipLayerNormalization(x, skip, scale)", feeds, **VECTORS)


@pytest.mark.parametrize("shape", [(2, 2, 3, 8), (2, 3, 16)], ids=["by head", "joined"])
@pytest.mark.parametrize("positions", [[[1, 2, 3], [5, 0, 4]], [2]], ids=["each", "first"])
@pytest.mark.parametrize(
    ("attributes", "pairs", "is_gone"),
    [
        ("interleaved = 0", 4, True),
        ("interleaved = 1, num_heads = 2", 4, True),
        ("interleaved = 2", 4, True),  # The kernel takes only 1 for yes.
        ("rotary_embedding_dim = 4, num_heads = 2", 2, True),
        ("rotary_embedding_dim = 4, num_heads = 2, interleaved = 1", 2, True),
        ("rotary_embedding_dim = 4, num_heads = 2", 4, False),
        ("scale = 2.0", 4, False),
    ],
)
def test_a_rotary_embedding(tmp_path, attributes, pairs, is_gone, positions, shape):
    nodes = f"y = com.microsoft.RotaryEmbedding<{attributes}>(x, at, cosines, sines)"
    assert is_spelled_out(tmp_path, nodes, {"x": noise(*shape), "at": np.array(positions)}, **tables(pairs)) == is_gone


@pytest.mark.recent_runtime
def test_a_position_outside_the_real_table_is_refused(tmp_path):
    text = """g (float[1, 2, 8] x, int64[1, 2] at, float[n, 4] cosines, float[n, 4] sines) => (float[1, 2, 8] y) {
        y = com.microsoft.RotaryEmbedding(x, at, cosines, sines) }"""
    masked = MaskedOutputs(tmp_path, parse(text, 18, MICROSOFT), {"n": 12}, target=TARGET)
    assert "RotaryEmbedding" not in operators(masked.bundle)
    feeds = {"x": noise(1, 2, 8), **tables(4)}
    masked.assert_answers(feeds | {"at": np.array([[0, 7]])})
    for outside in (-1, 8, 12):
        masked.assert_refuses(feeds | {"at": np.array([[0, outside]])})


@pytest.mark.parametrize(
    ("attributes", "operands", "is_gone"),
    [
        ("bits = 4", "nibbles, scales", True),
        ("bits = 4", "nibbles, scales, nibble_zeros", True),
        ("bits = 4", "nibbles, scales, float_zeros", True),
        ("bits = 4, accuracy_level = 1", 'nibbles, scales, "", "", bias', True),
        ("bits = 8", "bytes, scales", True),
        ("bits = 8", "bytes, scales, byte_zeros", True),
        ("bits = 4", 'nibbles, scales, "", groups', False),
        pytest.param("bits = 4, weight_prepacked = 1", "nibbles, scales", False, marks=pytest.mark.recent_runtime),
        pytest.param("bits = 4", 'left_out, scales, "", "", bias', False, marks=pytest.mark.recent_runtime),
    ],
)
def test_packed_weights(tmp_path, attributes, operands, is_gone):
    """The last block is not full, and the zero points of a row end in half a byte."""
    weights = {
        "nibbles": random_bytes(5, 3, 8),
        "bytes": random_bytes(5, 3, 16),
        "left_out": random_bytes(5, 0, 8),
        "scales": noise(5, 3) / 100,
        "nibble_zeros": random_bytes(5, 2),
        "byte_zeros": random_bytes(5, 3),
        "float_zeros": noise(5, 3, seed=1),
        "groups": np.arange(48, dtype=np.int32) % 3,
        "bias": noise(5),
    }
    nodes = f"y = com.microsoft.MatMulNBits<K = 40, N = 5, block_size = 16, {attributes}>(x, {operands})"
    assert is_spelled_out(tmp_path, nodes, {"x": noise(2, 40)}, **weights) == is_gone


def attention(attributes, operands="", keys=3):
    """The nodes and feeds of three tokens after a past of two."""
    nodes = f"""y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, {attributes}>(
        q, k, v, old_k, old_v, last, total {operands})"""
    shapes = {"q": (1, 3, 32), "k": (1, keys, 16), "v": (1, keys, 16), "old_k": (1, 1, 2, 16), "old_v": (1, 1, 2, 16)}
    feeds = {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    return nodes, feeds | {"last": np.int32([4])}


@pytest.mark.parametrize(
    ("attributes", "operands"),
    [
        ("scale = 0.7, softcap = 2.0", ""),
        ("smooth_softmax = 1, local_window_size = 2", ""),
        ("do_rotary = 1, rotary_interleaved = 1", ", cosines, sines, at"),
        ("do_rotary = 1, rotary_interleaved = 2", ", cosines, sines"),
        ("do_rotary = 2", ", cosines, sines"),
        ("qk_output = 0", ', "", "", "", bias, sinks'),
    ],
)
def test_grouped_attention(tmp_path, attributes, operands):
    weights = {"total": np.int32(5), "at": [[6, 1, 3]], "bias": noise(1, 2, 3, 5), "sinks": noise(2), **tables(8)}
    assert is_spelled_out(tmp_path, *attention(attributes, operands), "y, new_k, new_v", **weights)


def test_grouped_attention_stays_if_it_has_fewer_keys_than_queries():
    model = model_of(*attention("scale = 0.5", keys=2), total=np.int32(4))
    assert graphgear.compile(model, target=TARGET).programs[0].main.find("com.microsoft.GroupQueryAttention")


@pytest.mark.parametrize(
    "model",
    [
        model_of("y = com.microsoft.QuickGelu(x)", {"x": noise(4)}),
        model_of("y = com.microsoft.SkipLayerNormalization(x, x, scale)", {"x": noise(1, 3, 4)}, **VECTORS),
        model_of(
            "y = com.microsoft.RotaryEmbedding(x, at, cosines, sines)", {"x": noise(1, 3, 4)}, at=[0], **tables(2)
        ),
        model_of(
            "y = com.microsoft.MatMulNBits<K = 16, N = 4, bits = 4, block_size = 16>(x, packed, scale)",
            {"x": noise(2, 16)},
            packed=random_bytes(4, 1, 8),
            **VECTORS,
        ),
        model_of(*attention("scale = 0.5"), total=np.int32(5)),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_a_node_stays_if_it_has_an_attribute_of_a_later_runtime(model):
    def is_kept(model):
        (program,) = graphgear.compile(model, target=TARGET).programs
        return bool(program.main.find(f"com.microsoft.{model.graph.node[0].op_type}"))

    later = onnx.ModelProto.FromString(model.SerializeToString())
    later.graph.node[0].attribute.append(onnx.helper.make_attribute("novelty", 1))
    assert [is_kept(model), is_kept(later)] == [False, True]


@pytest.mark.parametrize("form", [{}, {"packed": False, "do_rotary": False}, {"window": 3}], ids=str)
@pytest.mark.parametrize("target", ["qnn", "rknn"])
def test_a_decoder_of_contributed_operators_has_none_left_on_the_accelerator(tmp_path, form, target):
    model = genai_decoder(**form)
    dims = [
        {"batch_size": 1, "sequence_length": n, "past_sequence_length": 8, "total_sequence_length": 8 + n}
        for n in (1, 4)
    ]
    graphgear.compile(model, dims=dims, on_miss="mask", target=target).save(tmp_path / "out")
    assert not operators(tmp_path / "out").keys() & {"GroupQueryAttention", "MatMulNBits", "RotaryEmbedding"}
    steps = [3, 1, 1, 2]
    for got, wanted in zip(generate(graphgear.Session(tmp_path / "out"), steps), generate(session(model), steps)):
        assert_same(got, wanted, 1e-3)


@pytest.mark.recent_runtime
def test_attention_with_a_cache_that_slides(tmp_path):
    """Nine tokens fill a cache of 5 for a window of 4, so that no row of it is unspecified."""
    caches = {"keys": noise(1, 1, 5, 8, seed=1), "values": noise(1, 1, 5, 8, seed=2)}
    feeds = {"x": noise(1, 3, 32), **caches, "last": np.int32([8]), "total": np.array(9, np.int32)}
    attributes = "num_heads = 2, kv_num_heads = 1, local_window_size = 4, sliding_window_cache = 1"
    nodes = f'y, k, v = com.microsoft.GroupQueryAttention<{attributes}>(x, "", "", keys, values, last, total)'
    assert is_spelled_out(tmp_path, nodes, feeds, "y, k, v")
