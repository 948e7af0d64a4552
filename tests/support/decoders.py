"""A tiny decoder with seeded weights, laid out as onnxruntime-genai's model builder does, and a loop that feeds it."""

import numpy as np

from support.models import parse

VOCABULARY, HEADS, KV_HEADS, HEAD_WIDTH, CONTEXT = 48, 4, 2, 16, 64
WIDTH, KV_WIDTH = HEADS * HEAD_WIDTH, KV_HEADS * HEAD_WIDTH
_BLOCK = 32


def genai_decoder(*, layers=2, packed=True, do_rotary=True, window=-1):
    """Its dimensions are batch_size, sequence_length, past_sequence_length and total_sequence_length.

    Without `do_rotary` it has nodes of their own for the rotation and takes position_ids. It cannot be `packed` then.
    """
    rng = np.random.default_rng(0)
    angles = np.outer(np.arange(CONTEXT), 100.0 ** -np.linspace(0, 1, HEAD_WIDTH // 2))
    weights = {
        "one": np.int64(1),
        "axis_1": np.int64([1]),
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
        "gain": rng.uniform(0.5, 1.5, WIDTH).astype(np.float32),
        "embeddings": rng.integers(0, 256, (VOCABULARY, WIDTH // 2), np.uint8),
        "embedding_scales": rng.uniform(0.1, 0.2, (VOCABULARY, WIDTH // _BLOCK)).astype(np.float32),
    }

    def project(result, operand, columns):
        weights[f"{result}_weight"] = rng.integers(0, 256, (columns, WIDTH // _BLOCK, _BLOCK // 2), np.uint8)
        weights[f"{result}_scales"] = rng.uniform(0.02, 0.04, columns * WIDTH // _BLOCK).astype(np.float32)
        return f"""{result} = com.microsoft.MatMulNBits<K = {WIDTH}, N = {columns}, bits = 4, block_size = {_BLOCK}>(
            {operand}, {result}_weight, {result}_scales)"""

    def attention(n):
        if packed:
            nodes, operands = [project(f"qkv{n}", f"normal{n}", WIDTH + 2 * KV_WIDTH)], f'qkv{n}, "", ""'
        else:
            widths = {"q": WIDTH, "k": KV_WIDTH, "v": KV_WIDTH}
            nodes = [project(f"{name}{n}", f"normal{n}", width) for name, width in widths.items()]
            operands = f"q{n}, k{n}, v{n}" if do_rotary else f"r_q{n}, r_k{n}, v{n}"
        if not do_rotary:
            nodes += [f"r_{x}{n} = com.microsoft.RotaryEmbedding({x}{n}, position_ids, cos, sin)" for x in "qk"]
        return f"""{" ".join(nodes)}
            attended{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention<
                num_heads = {HEADS}, kv_num_heads = {KV_HEADS}, do_rotary = {int(do_rotary)},
                local_window_size = {window}
            >({operands}, "past_key_values.{n}.key", "past_key_values.{n}.value", last_keys, total
              {", cos, sin" if do_rotary else ""})"""

    def layer(n):
        return f"""{attention(n)}
            {project(f"mixed{n}", f"attended{n}", WIDTH)}
            inner{n}, "", "", sum{n} = com.microsoft.SkipSimplifiedLayerNormalization(stream{n}, mixed{n}, gain)
            {project(f"gate{n}", f"inner{n}", WIDTH)}
            {project(f"up{n}", f"inner{n}", WIDTH)}
            sigmoid{n} = Sigmoid(gate{n}) swish{n} = Mul(gate{n}, sigmoid{n}) gated{n} = Mul(swish{n}, up{n})
            {project(f"down{n}", f"gated{n}", WIDTH)}
            normal{n + 1}, "", "", stream{n + 1} = com.microsoft.SkipSimplifiedLayerNormalization(
                sum{n}, down{n}, gain)"""

    def caches(prefix, length):
        names = [f"{prefix}.{n}.{part}" for n in range(layers) for part in ("key", "value")]
        return ", ".join(f'float[batch_size, {KV_HEADS}, {length}, {HEAD_WIDTH}] "{name}"' for name in names)

    text = f"""decoder (
        int64[batch_size, sequence_length] input_ids, int64[batch_size, total_sequence_length] attention_mask,
        {"" if do_rotary else "int64[batch_size, sequence_length] position_ids,"}
        {caches("past_key_values", "past_sequence_length")}
    ) => (float[batch_size, sequence_length, {VOCABULARY}] logits, {caches("present", "total_sequence_length")}) {{
        counts = ReduceSum(attention_mask, axis_1) last = Sub(counts, axis_1) last_keys = Cast<to = 6>(last)
        mask_shape = Shape(attention_mask) mask_length = Gather(mask_shape, one) total = Cast<to = 6>(mask_length)
        stream0 = com.microsoft.GatherBlockQuantized<bits = 4, block_size = {_BLOCK}, quantize_axis = 1>(
            embeddings, input_ids, embedding_scales)
        normal0 = SimplifiedLayerNormalization<axis = -1>(stream0, gain)
        {" ".join(map(layer, range(layers)))}
        {project("logits", f"normal{layers}", VOCABULARY)}
    }}"""
    return parse(text, 21, {"com.microsoft": 1}, **weights)


def generate(session, steps, batch=1):
    """The outputs of each step of a plain loop from an empty cache. `steps` has the number of tokens in each."""
    rng, inputs, past = np.random.default_rng(1), session.get_inputs(), 0
    names = [port.name for port in session.get_outputs()]
    cache = {
        port.name: np.zeros((batch, port.shape[1], 0, port.shape[3]), np.float32)
        for port in inputs
        if port.name.startswith("past_key_values.")
    }
    for length in steps:
        feeds = {
            "input_ids": rng.integers(0, VOCABULARY, (batch, length)),
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
            **cache,
        }
        outputs = session.run(None, {port.name: feeds[port.name] for port in inputs})
        yield outputs
        cache = {name.replace("present.", "past_key_values."): value for name, value in zip(names, outputs)}
        past += length
