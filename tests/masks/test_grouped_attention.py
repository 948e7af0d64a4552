"""GroupQueryAttention, alone and in a decoder as onnxruntime-genai writes one."""

import numpy as np
import pytest
from support.decoders import genai_decoder, generate
from support.models import assert_same, noise, operators, parse, session
from support.single_nodes import Fed, LengthOf, SingleNode

import graphgear

GROUPED = "com.microsoft.GroupQueryAttention"
TABLES = [noise(9, 8), noise(9, 8, seed=1)]


def last_keys(rng, shape, sizes):
    """Mostly valid. Some rows are shorter than the batch, and a few are too short or too long to run."""
    total = sizes["t"]
    return total - 1 - rng.choice([0, 1, 2, -1], shape, p=[0.55, 0.25, 0.15, 0.05])


def grouped(*optional, packed=False, has_past=True, dtype=np.float32, **attrs):
    widths = [8 * 32, None, None] if packed else [4 * 32, 2 * 32, 2 * 32]
    new = [width and Fed("b", "s", width, dtype=dtype) for width in widths]
    past = Fed("b", 2, "p", 32, dtype=dtype) if has_past else None
    lengths = [Fed("b", dtype=np.int32, make=last_keys), LengthOf("t")]
    return SingleNode(GROUPED, *new, past, past, *lengths, *optional, results=3, num_heads=4, kv_num_heads=2, **attrs)


NODES = {
    "plain": grouped(),
    "packed and rotated": grouped(*TABLES, packed=True, do_rotary=1),
    "positions": grouped(*TABLES, Fed("b", "s", dtype=np.int64, below=5), do_rotary=1, rotary_interleaved=1),
    "window": grouped(local_window_size=2, scale=0.3),
    "smooth": grouped(smooth_softmax=1, softcap=1.5),
    "sinks": grouped(None, None, None, None, noise(4)),
}
GEARS = {
    "steps": {"b": [1, 2, 3], "s": [1], "p": [0, 1, 3, 6], "t": range(8)},
    "steps in place": {"b": [1, 2], "s": [1], "p": [0, 1, 3, 6], "t": range(7)},
    "one prompt": {"b": [1], "s": [0, 1, 2, 4], "p": [0, 1, 3, 6], "t": range(11)},
    "a short total": {"b": [1], "s": range(6), "p": [0, 2, 4], "t": range(7)},
    "prompts": {"b": [1, 2], "s": [0, 1, 2, 4], "p": [0, 1, 5], "t": range(10)},
}


@pytest.mark.parametrize("gear", GEARS)
@pytest.mark.parametrize("name", NODES)
def test_a_node_answers_and_refuses_as_the_original_does(tmp_path, name, gear):
    assert NODES[name].check(tmp_path, **GEARS[gear]) > 5
    assert operators(tmp_path / "masked.onnx")["GroupQueryAttention"] == (gear != "prompts")


@pytest.mark.parametrize("batch", [[1], [1, 2]])
@pytest.mark.parametrize("attrs", [{"softcap": 2.0}, {"local_window_size": 2}], ids=str)
def test_a_node_with_a_bias(tmp_path, batch, attrs):
    within_total = Fed("b", dtype=np.int32, make=lambda rng, shape, sizes: sizes["t"] - rng.integers(1, 3, shape))
    node = grouped(None, None, None, Fed("b", 1, "s", "t"), **attrs)
    node.inputs["x5"] = within_total
    node.check(tmp_path, b=batch, s=range(1, 5), p=[0, 1, 5], t=range(1, 10))


@pytest.mark.parametrize("batch", [[1], [1, 2]])
def test_a_node_in_half_precision(tmp_path, batch):
    grouped(dtype=np.float16).check(tmp_path, 1e-2, b=batch, s=range(1, 4), p=[0, 3], t=range(1, 7))


def test_a_node_without_a_past(tmp_path):
    grouped(*TABLES, has_past=False, do_rotary=1).check(tmp_path, b=[1, 2], s=range(1, 6), t=range(1, 6))


def test_a_node_that_is_not_causal(tmp_path):
    grouped(causal=0).check(tmp_path, **GEARS["one prompt"])


def sliding(*optional, capacity, **attrs):
    """Its caches are not outputs, as the rows that they do not use may hold anything."""
    operands = [Fed("b", "s", heads * 32) for heads in (4, 2, 2)] + [Fed("b", 2, capacity, 32)] * 2
    node = SingleNode(
        GROUPED,
        *(*operands, Fed("b", dtype=np.int32, below=10), LengthOf("t"), *optional),
        **{"num_heads": 4, "kv_num_heads": 2, "sliding_window_cache": 1, "local_window_size": 3, **attrs},
        results=3,
    )
    del node.model.graph.output[1:]
    return node


@pytest.mark.parametrize("capacity", [3, 5])
@pytest.mark.parametrize("positions", [None, Fed("b", "s", dtype=np.int64, below=3)], ids=["counted", "fed"])
def test_a_cache_that_slides_answers_and_refuses_as_the_original_does(tmp_path, capacity, positions):
    node = sliding(*TABLES, positions, capacity=capacity, do_rotary=1, softcap=1.5)
    assert node.check(tmp_path, b=[1, 2], s=[1, 2, 6] * 3, t=range(1, 11)) > 15


@pytest.mark.recent_runtime
@pytest.mark.parametrize("capacity", [4, 7])
def test_a_cache_that_slides_is_static_and_is_carried(tmp_path, capacity):
    cache = f"float[1, 1, {capacity}, 16]"
    model = parse(
        f"""g (float[1, new, 64] x, {cache} old_k, {cache} old_v, int32[1] last, int32 total)
            => (float[1, new, 32] y, {cache} new_k, {cache} new_v) {{
            y, new_k, new_v = {GROUPED}<num_heads=2, kv_num_heads=1, local_window_size=4, sliding_window_cache=1,
                do_rotary=1>(x, , , old_k, old_v, last, total, cosines, sines) }}""",
        cosines=noise(40, 8),
        sines=noise(40, 8, seed=1),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    options = {"on_miss": "mask", "carry": {"new_*": "old_*"}, "require_static": True}
    graphgear.compile(model, dims={"new": [1, 9]}, **options).save(tmp_path / "sliding.gears")
    state, original = graphgear.Session(tmp_path / "sliding.gears").new_state(), session(model)
    total, keys, values = 0, *np.zeros((2, 1, 1, capacity, 16), np.float32)
    for new in (3, 1, 1, 2, 1, 9, 1, 1, 1, 5, 1, 1, 1, 1):
        total += new
        feeds = {"x": noise(1, new, 64, seed=total), "last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        wanted, keys, values = original.run(None, feeds | {"old_k": keys, "old_v": values})
        assert_same(state.run(["y"], feeds), [wanted], 1e-4)


def test_a_cache_that_slides_is_refused_if_its_capacity_is_padded():
    node = grouped(sliding_window_cache=1, local_window_size=4)
    with pytest.raises(graphgear.MaskError, match=r"GroupQueryAttention cannot be masked.*padding on axis 2"):
        graphgear.compile(node.model, dims={"b": 1, "s": 4, "p": 4, "t": 8}, on_miss="mask")


def gears(batch):
    return [
        {"batch_size": batch, "sequence_length": new, "past_sequence_length": past, "total_sequence_length": past + new}
        for past in (12, 60)
        for new in (1, 8)
    ]


@pytest.mark.parametrize("options", [{}, {"window": 5, "packed": False, "do_rotary": False}], ids=str)
@pytest.mark.parametrize(("batch", "steps"), [(1, [5, 1, 1, 3, 1, 8, 1, 7, 8, 8, 8, 8, 1, 4]), (2, [6, *[1] * 9])])
def test_a_generation_loop_from_an_empty_cache(tmp_path, options, batch, steps):
    model = genai_decoder(**options)
    compiled = graphgear.compile(model, dims=gears(batch), on_miss="mask")
    compiled.save(tmp_path / "decoder.gears")
    compiled.save(tmp_path / "decoder.onnx")
    runners = graphgear.Session(tmp_path / "decoder.gears"), session(tmp_path / "decoder.onnx")
    for rows in range(1, batch + 1):
        wanted = list(generate(session(model), steps, rows))
        for runner in runners:
            assert_same(list(generate(runner, steps, rows)), wanted, 1e-4)
