"""Text generation from a state, beside plain onnxruntime's loop."""

import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.clocks import Row, isolated
from benchmarks.corpus import exported

_MODEL, _TASK = "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"
_DIMS = {"batch_size": 1, "sequence_length": [1, 64], "past_sequence_length": [128, 512]}
_PROMPT_CHUNKS, _CHUNK, _STEPS = 7, 64, 40
_ROUNDS = 3


def generation_rows() -> list[Row]:
    import graphgear

    model = exported(_MODEL, _TASK) / "model.onnx"
    with tempfile.TemporaryDirectory() as folder:
        graphgear.compile(model, dims=_DIMS, on_miss="mask", carry={"present.*": "past_key_values.*"}).save(folder)
        # In turns, so that a slow spell of the machine falls on both.
        rounds = [[isolated(_generate, model, bundle) for bundle in (folder, None)] for _ in range(_ROUNDS)]
    (our_step, our_memory), (their_step, their_memory) = np.min(rounds, axis=0)
    rates = f"{1 / our_step:.1f} against {1 / their_step:.1f} tokens a second"
    memory = f"{our_memory / 1e6:.0f} MB against {their_memory / 1e6:.0f} MB"
    return [
        Row(
            "SmolLM2-135M from a state, against onnxruntime's loop", their_step / our_step, "x as fast", 1, None, rates
        ),
        Row("Memory (PSS) of that generation", our_memory / their_memory, "x", None, 1.15, memory),
    ]


def _generate(model: Path, bundle: str | None) -> tuple[float, int]:
    """The median time of a step after a long prompt, and what the generation has added to the process by then."""
    import psutil

    import graphgear

    before, past = psutil.Process().memory_full_info().pss, 0
    state = graphgear.Session(bundle).new_state() if bundle else _PlainLoop(model)
    times, random = [], np.random.default_rng(0)
    for length in [*[_CHUNK] * _PROMPT_CHUNKS, *[1] * _STEPS]:
        feeds = {
            "input_ids": random.integers(100, 10_000, (1, length)),
            "attention_mask": np.ones((1, past + length), np.int64),
            "position_ids": np.arange(past, past + length)[None],
        }
        start = time.perf_counter()
        state.run(["logits"], feeds)
        times.append(time.perf_counter() - start)
        past += length
    return median(times[-_STEPS:]), psutil.Process().memory_full_info().pss - before


class _PlainLoop:
    def __init__(self, model: Path) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(model)
        self._cache = {
            port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
            for port in self._session.get_inputs()
            if port.name.startswith("past_key_values.")
        }

    def run(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        presents = [name.replace("past_key_values.", "present.") for name in self._cache]
        outputs = self._session.run([*names, *presents], feeds | self._cache)
        self._cache = dict(zip(self._cache, outputs[len(names) :]))
        return list(outputs[: len(names)])
