"""SmolLM2 on Qualcomm's emulator against the original, at the start of a text and 4,000 tokens into it.

    python -m benchmarks.half_precision [BUILD]

It is slow, so `python -m benchmarks` leaves it out. Without a build it makes one, with the flags of docs/decoders.md.
It exits 1 if a target is missed. It needs onnxruntime-qnn, and `pip install --no-deps 'tokenizers<1'`.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import graphgear
from benchmarks.corpus import exported

_MODEL, _TASK = "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"
_DIMS = {"batch_size": 1, "sequence_length": 16, "past_sequence_length": 4096}
_STARTS, _LENGTH, _CHUNK = (0, 4000), 16, 500
_LARGEST_ERROR, _LEAST_AGREEING = 1, 15

Feeds = dict[str, Any]


def exchanges(folder: Path) -> Iterator[tuple[int, Feeds, Any]]:
    """For each start, the request and the original's logits. The cache holds all of the text before it."""
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(topics["specialnames"]).ids
    original = onnxruntime.InferenceSession(folder / "model.onnx")
    ports = [port for port in original.get_inputs() if port.name.startswith("past_key_values.")]
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}
    presents = [name.replace("past_key_values.", "present.") for name in cache]
    for past in range(0, max(_STARTS) + 1, _CHUNK):
        if past in _STARTS:
            feeds = _request(tokens, past, _LENGTH) | cache
            yield past, feeds, original.run(["logits"], feeds)[0]
        if past < max(_STARTS):
            cache = dict(zip(cache, original.run(presents, _request(tokens, past, _CHUNK) | cache)))


def _request(tokens: list[int], past: int, length: int) -> Feeds:
    return {
        "input_ids": np.array([tokens[past : past + length]]),
        "attention_mask": np.ones((1, past + length), np.int64),
        "position_ids": np.arange(past, past + length)[None],
    }


def build(model: Path, folder: Path) -> Path:
    carry = {"present.*": "past_key_values.*"}
    graphgear.compile(model, dims=_DIMS, on_miss="mask", carry=carry, target="qnn").save(folder / "smollm.gears")
    report = graphgear.build(folder / "smollm.gears", folder / "smollm.qnn", separate=True, progress=print)
    print(f"Built with {len(report.repairs)} repairs. Left on the CPU: {[block.on_cpu for block in report.blocks]}")
    return folder / "smollm.qnn"


def main() -> int:
    source, holds = exported(_MODEL, _TASK), True
    with tempfile.TemporaryDirectory() as scratch:
        built = sys.argv[1] if sys.argv[1:] else build(source / "model.onnx", Path(scratch))
        session = graphgear.Session(built)
        for start, feeds, wanted in exchanges(source):
            (got,) = session.run(["logits"], feeds)
            error, agreeing = abs(got - wanted).max(), (got.argmax(-1) == wanted.argmax(-1)).sum()
            print(f"From position {start}: logits within {error:.2f}, the same best token at {agreeing} of {_LENGTH}")
            holds &= bool(error <= _LARGEST_ERROR and agreeing >= _LEAST_AGREEING)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
