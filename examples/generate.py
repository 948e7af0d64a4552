"""Greedy text generation from a compiled decoder. docs/decoders.md says how to compile one.

It needs the tokenizers package in a version below 1, as the exporter installs it.

python examples/generate.py BUNDLE TOKENIZER.json "The capital of France is" [TOKENS]
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import graphgear


def generate(session, prompt, count):
    """Yield the next `count` tokens. With --causal, the prompt may be as long as the cache."""
    state, past = session.new_state(), 0

    def next_token(tokens):
        nonlocal past
        total = past + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        (logits,) = state.run(["logits"], feeds)
        past = total
        return int(logits[0, -1].argmax())

    token = next_token(prompt)
    yield token
    for _ in range(count - 1):
        token = next_token([token])
        yield token


if __name__ == "__main__":
    bundle, tokenizer_file, text, *count = sys.argv[1:]
    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokens = generate(graphgear.Session(bundle), tokenizer.encode(text).ids, int(count[0]) if count else 40)
    print(text + tokenizer.decode(list(tokens)))
