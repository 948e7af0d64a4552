"""Recurrent layers, Einsum and fused operators are written in others, with the values of onnxruntime's kernels."""

import numpy as np
import pytest
from support.masking import MaskedOutputs
from support.models import Outputs, noise, operators, parse

import graphgear
from graphgear.targets import TARGETS, rewrites

MICROSOFT = {"com.microsoft": 1}
LOWEST = np.finfo(np.float32).min


def model_of(nodes, feeds, outputs="y", opset=18, **weights):
    inputs = [f"{'float' if a.dtype.kind == 'f' else a.dtype}{list(a.shape or '')} {name}" for name, a in feeds.items()]
    return parse(f"g ({', '.join(inputs).replace('[]', '')}) => ({outputs}) {{ {nodes} }}", opset, MICROSOFT, **weights)


def rewritten(folder, nodes, feeds, outputs="y", opset=18, using=rewrites.HEAVY_WORK_SPELLED_OUT, **weights):
    model = model_of(nodes, feeds, outputs, opset, **weights)
    return Outputs(folder, model, feeds, tolerance=2e-5, target=graphgear.Target("mine", rewrites=using))


def tensors(**shapes):
    return {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def layer(kind, attributes="", operands="b, lengths, h, c", steps=7):
    """A node of three rows with every result, its feeds and its weights."""
    gates, directions = {"LSTM": 12, "GRU": 9, "RNN": 3}[kind], 2 if "bidirectional" in attributes else 1
    outputs = "y, last, cell" if kind == "LSTM" else "y, last"
    operands = operands if kind == "LSTM" else operands.removesuffix(", c")
    node = f"{outputs} = {kind}<{', '.join(filter(None, ['hidden_size = 3', attributes]))}>(x, w, r, {operands})"
    feeds = tensors(x=(steps, 3, 2), h=(directions, 3, 3), c=(directions, 3, 3))
    feeds["lengths"] = np.int32([steps - 1, 0, steps])
    weights = tensors(w=(directions, gates, 2), r=(directions, gates, 3), b=(directions, 2 * gates), p=(directions, 9))
    return {"nodes": node, "feeds": feeds, "outputs": outputs, **weights}


def layers_of(made):
    return [node for node in made.compiled.programs[0].main.nodes if node.kind in ("LSTM", "GRU", "RNN")]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "more", "operands", "steps"),
    [
        ("LSTM", "", "b, lengths, h, c", 7),
        ("LSTM", "", '"", lengths', 4),
        ("LSTM", "", 'b, lengths, "", c', 1),
        ("GRU", "", '"", lengths', 4),
        ("GRU", ", linear_before_reset = 1", "b, lengths, h", 5),
    ],
)
def test_a_layer_loses_its_lengths(tmp_path, kind, more, operands, steps, direction):
    made = rewritten(tmp_path, **layer(kind, f'direction = "{direction}"{more}', operands, steps))
    assert len(layers_of(made)) == (2 if direction == "bidirectional" else 1)
    for node in layers_of(made):
        assert "direction" not in node.attrs
        assert not [operand for operand in node.inputs[4:5] if operand.type]


def test_a_usual_layer_without_lengths_stays_whole_unless_it_must_run_forwards(tmp_path):
    case = layer("LSTM", 'direction = "bidirectional"', 'b, "", h, c')
    assert len(layers_of(rewritten(tmp_path, **case))) == 1
    (tmp_path / "other").mkdir()
    assert len(layers_of(rewritten(tmp_path / "other", using=[rewrites.recurrence_only_forwards], **case))) == 2


@pytest.mark.parametrize(
    ("kind", "attributes", "operands"),
    [
        ("RNN", 'direction = "bidirectional", activations = ["Relu", "Tanh"], clip = 0.7', "b, lengths, h"),
        ("RNN", "", '""'),
        ("GRU", 'direction = "reverse", clip = 0.6', "b, lengths, h"),
        ("GRU", "clip = 0.9, linear_before_reset = 1", 'b, "", h'),
        ("LSTM", 'direction = "bidirectional", clip = 0.8', "b, lengths, h, c, p"),
        ("LSTM", "input_forget = 1", "b, lengths"),
        (
            "LSTM",
            'activations = ["HardSigmoid", "Softsign", "Elu"], activation_alpha = [0.3, 0.6], activation_beta = [0.4]',
            "b",
        ),
    ],
)
@pytest.mark.recent_runtime
def test_a_rare_layer_is_unrolled(tmp_path, kind, attributes, operands):
    assert not layers_of(rewritten(tmp_path, **layer(kind, attributes, operands, steps=4)))


def test_a_layer_stays_if_an_activation_is_unknown(tmp_path):
    attributes = 'activations = ["Sigmoid", "ScaledTanh"], activation_alpha = [0.5], activation_beta = [2.0]'
    assert layers_of(rewritten(tmp_path, **layer("GRU", attributes, "b, lengths")))


@pytest.mark.parametrize("length", [-1, 8])
def test_a_length_beyond_the_steps_is_still_refused(tmp_path, length):
    case = layer("GRU")
    with pytest.raises(graphgear.RunError):
        rewritten(tmp_path, **case).sessions[1].run(None, case["feeds"] | {"lengths": np.int32([1, length, 2])})


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ibnd,jbnd->bnij", [(3, 2, 4, 5), (6, 2, 4, 5)]),
        ("ij,jk", [(2, 3), (3, 4)]),
        ("i,j->ji", [(2,), (3,)]),
        ("i,i", [(3,), (3,)]),
        ("...ij,...jk->...ki", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ab,bc,cd,e->da", [(2, 3), (3, 4), (4, 5), (2,)]),
        ("ij,ij->i", [(2, 3), (2, 1)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("ij,->j", [(2, 3), ()]),
    ],
)
def test_an_einsum(tmp_path, equation, shapes):
    feeds = tensors(**{f"x{slot}": shape for slot, shape in enumerate(shapes)})
    nodes = f'y = Einsum<equation = "{equation}">({", ".join(feeds)})'
    assert "Einsum" not in rewritten(tmp_path, nodes, feeds).operators


@pytest.mark.recent_runtime
def test_an_einsum_of_nothing_stays(tmp_path):
    assert "Einsum" in rewritten(tmp_path, 'y = Einsum<equation = "ij->i">(x)', tensors(x=(2, 0))).operators


@pytest.mark.parametrize(
    ("opset", "length", "attributes", "operands"),
    [
        (23, 3, "scale = 0.3, softcap = 1.5, qk_matmul_output_mode = 1", ', "", past_key, past_value'),
        (23, 3, "is_causal = 1, qk_matmul_output_mode = 3", ", seen, past_key, past_value"),
        (23, 3, "softcap = 2.0, qk_matmul_output_mode = 2", ", bias, past_key, past_value"),
        (23, 1, "is_causal = 1", ', "", past_key, past_value'),
        (23, 1, "is_causal = 1", ""),
        (24, 3, "is_causal = 1", ', "", "", "", counts'),
        (24, 3, "is_causal = 0", ', "", "", "", counts'),
        (25, 3, "is_causal = 1, left_window_size = 1", ", bias, past_key, past_value"),
    ],
)
@pytest.mark.recent_runtime
def test_the_standard_attention(tmp_path, opset, length, attributes, operands):
    feeds = tensors(q=(2, length, 8), k=(2, 4, 4), v=(2, 4, 6), past_key=(2, 2, 2, 2), past_value=(2, 2, 2, 3))
    feeds |= {"bias": noise(2, 1, length, 6), "seen": noise(length, 6) > 0, "counts": np.array([2, 4])}
    feeds["bias"][0, 0, 0], feeds["bias"][1, 0, 0], feeds["seen"][0] = LOWEST, -np.inf, False
    outputs = "y, keys, values, scores" if "past" in operands else "y"
    nodes = f"{outputs} = Attention<q_num_heads = 4, kv_num_heads = 2, {attributes}>(q, k, v{operands})"
    assert "Attention" not in rewritten(tmp_path, nodes, feeds, outputs, opset).operators


KEY_MASKS = {
    "ends": np.int32([2, 0]),
    "by_key": np.int32([[1, 0, 2, 1, 0], [0, 0, 1, 1, 1]]),
    "by_query": (noise(2, 3, 5) > 0).astype(np.int32),
}


@pytest.mark.parametrize("mask", KEY_MASKS)
@pytest.mark.parametrize(
    ("outputs", "node"),
    [
        ("y, keys, values", "MultiHeadAttention<{}>(x, k, v, offsets, mask, bias, past_key, past_value)"),
        ("y", "MultiHeadAttention<{}, unidirectional = 1>(x, all_keys, all_values, offsets, mask)"),
        ("y, present", "Attention<{}, unidirectional = 1>(x, w, offsets, mask, past)"),
    ],
)
def test_an_attention_of_onnxruntime(tmp_path, outputs, node, mask):
    feeds = tensors(x=(2, 3, 4), k=(2, 3, 4), v=(2, 3, 4), bias=(1, 2, 3, 5), past=(2, 2, 2, 2, 2))
    feeds |= tensors(past_key=(2, 2, 2, 2), past_value=(2, 2, 2, 2), all_keys=(2, 2, 5, 2), all_values=(2, 2, 5, 2))
    nodes = f"{outputs} = com.microsoft.{node.format('num_heads = 2, scale = 0.4, mask_filter_value = -3.0')}"
    made = rewritten(tmp_path, nodes, feeds | {"mask": KEY_MASKS[mask]}, outputs, **tensors(w=(4, 12), offsets=(12,)))
    assert not [kind for kind in made.operators if "Attention" in kind]


def test_an_attention_with_wider_values_and_keys_that_start_late(tmp_path):
    nodes = 'y = com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6]>(x, w, offsets, spans, "", bias)'
    feeds = tensors(x=(2, 3, 4), bias=(2, 1, 3, 3)) | {"spans": np.int32([3, 2, 1, 0])}
    made = rewritten(tmp_path, nodes, feeds, **tensors(w=(4, 14), offsets=(14,)))
    assert "Attention" not in made.operators


def test_an_attention_stays_if_its_mask_is_broadcast(tmp_path):
    nodes = "y = com.microsoft.Attention<num_heads = 2>(x, w, offsets, mask)"
    feeds = {"x": noise(2, 3, 4), "mask": np.int32([[1], [0]])}
    assert "Attention" in rewritten(tmp_path, nodes, feeds, **tensors(w=(4, 12), offsets=(12,))).operators


TABLES = tensors(words=(9, 4), places=(6, 4), kinds=(2, 4), scale=(4,), shift=(4,))


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    "operands",
    ["segments, words, places, kinds, scale, shift, mask", '"", words, places, "", scale, shift, "", positions'],
)
def test_an_embedding(tmp_path, operands, opset):
    feeds = {"ids": np.int32([[8, 0, 3], [1, 1, 5]]), "segments": np.int32([[0, 1, 1], [1, 0, 0]])}
    feeds |= {"mask": np.int32([[1, 1, 0], [1, 0, 0]]), "positions": np.int32([[5, 2, 0]])}
    nodes = f"y, count, sum = com.microsoft.EmbedLayerNormalization<epsilon = 0.5>(ids, {operands})"
    made = rewritten(tmp_path, nodes, feeds, "y, count, sum", opset, **TABLES)
    assert "EmbedLayerNormalization" not in made.operators
    with pytest.raises(graphgear.RunError):
        made.sessions[1].run(None, feeds | {"ids": -feeds["ids"]})


@pytest.mark.parametrize(
    ("node", "shapes", "stays"),
    [
        ("FusedMatMul<alpha = 0.5, transB = 1>", [(2, 3, 4), (5, 4)], False),
        ("FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>", [(4, 2, 6, 3), (4, 2, 6, 5)], False),
        ('FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, beta = 2.0>', [(2, 3), (3, 4), (4,)], False),
        ('FusedGemm<activation = "Softplus">', [(2, 3), (3, 4)], True),
        (
            'FusedConv<activation = "Clip", activation_params = [-0.5, 1.0], strides = [2, 1]>',
            [(1, 2, 5, 3), (4, 2, 3, 3), (4,), (1, 4, 2, 1)],
            False,
        ),
    ],
)
def test_a_fused_product(tmp_path, node, shapes, stays):
    feeds = tensors(**{f"x{slot}": shape for slot, shape in enumerate(shapes)})
    made = rewritten(tmp_path, f"y = com.microsoft.{node}({', '.join(feeds)})", feeds)
    assert (node.partition("<")[0] in made.operators) == stays


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_spells_out_a_masked_encoder(tmp_path, target):
    text = """g (int32[1, n] ids, int32[1, n] mask) => (y, cell) {
        e, real = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", scale, shift, mask)
        a = com.microsoft.Attention<num_heads = 2>(e, qkv, offsets, real)
        steps = Einsum<equation = "bnd,de->nbe">(a, mix)
        y, last, cell = LSTM<hidden_size = 3, direction = "bidirectional">(steps, w, r)
    }"""
    weights = tensors(qkv=(4, 12), offsets=(12,), mix=(4, 2), w=(2, 12, 2), r=(2, 12, 3))
    made = MaskedOutputs(tmp_path, parse(text, 18, MICROSOFT, **TABLES, **weights), {"n": 6}, target=target)
    assert not {"EmbedLayerNormalization", "Attention", "Einsum"} & set(operators(made.bundle))
    for ids in ([[4]], [[3, 8, 0, 1]], [[1, 2, 3, 4, 5, 6]]):
        made.assert_answers({"ids": np.int32(ids), "mask": np.int32(np.array(ids) != 1)})
