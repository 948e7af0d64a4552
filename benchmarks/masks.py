"""What masks cost: a request and speech synthesis beside the dynamic original, and a compile beside a plain one."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.clocks import Row, cpu_seconds, in_turns, isolated
from benchmarks.corpus import MODELS, Gear

_ROUNDS = 30
# For each model, its gear, and the largest request below it that the model runs.
_JUST_UNDER = {
    "ocr_detect": ([1, 3, 640, 640], [1, 3, 608, 640]),
    "ocr_recognise": ([1, 3, 48, 320], [1, 3, 48, 319]),
    "minilm": ([1, 128], [1, 127]),
    "minilm_int8": ([1, 128], [1, 127]),
}
_PHONEMES, _FRAME_GEARS, _SAMPLES_A_FRAME = 96, [64, 192, 512], 256


def mask_rows() -> list[Row]:
    requests = {name: isolated(_request_ratio, name) for name in _JUST_UNDER}
    compiles = {name: isolated(_compile_ratio, name) for name in _JUST_UNDER}
    speech, detail = isolated(_speech_ratio)
    return [
        _mean_row("A masked request just under its gear, against the original at the gear", requests, 1.2),
        _mean_row("A masked compile of eight gears, against a plain one", compiles, 4),
        Row("Piper on a sentence that nearly fills its gears, against the original", speech, "x", None, 1.2, detail),
    ]


def _mean_row(what: str, ratios: dict[str, float], at_most: float) -> Row:
    detail = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    return Row(f"{what}, geometric mean", geometric_mean(ratios.values()), "x", None, at_most, detail)


def _request_ratio(name: str) -> float:
    import graphgear

    model, (at_gear, just_under) = MODELS[name], _JUST_UNDER[name]
    with tempfile.TemporaryDirectory() as folder:
        graphgear.compile(model.path(), [dict.fromkeys(model.gears[0], at_gear)], on_miss="mask").save(folder)
        ours, theirs = _sessions(folder, model.path())
        times = in_turns(
            partial(ours, None, _made_up(dict.fromkeys(model.gears[0], just_under))),
            partial(theirs, None, _made_up(dict.fromkeys(model.gears[0], at_gear))),
            rounds=_ROUNDS,
        )
    return times[0] / times[1]


def _compile_ratio(name: str) -> float:
    import graphgear

    model = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:

        def seconds(on_miss: Any) -> float:
            output = Path(folder, "out")
            return cpu_seconds(
                lambda: graphgear.compile(model.path(), model.gears, on_miss=on_miss).save(output), output
            )

        masked, plain = np.min([[seconds("mask"), seconds("error")] for _ in range(2)], axis=0)
    return float(masked / plain)


def _speech_ratio() -> tuple[float, str]:
    import graphgear

    path, count = MODELS["piper"].path(), _PHONEMES - 1
    feeds = {"input": np.random.default_rng(0).integers(1, 100, (1, count)), "input_lengths": np.array([count])}
    with tempfile.TemporaryDirectory() as folder:
        dims = {"batch_size": 1, "phonemes": [32, _PHONEMES]}
        graphgear.compile(path, dims=dims, on_miss="mask", inner_dims=_FRAME_GEARS).save(folder)
        ours, theirs = _sessions(folder, path)

        def at_pace(pace: float) -> dict[str, Any]:
            return feeds | {"scales": np.array([0, pace, 0], np.float32)}  # No noise, so that the length repeats.

        def frames(pace: float) -> int:
            return int(theirs(None, at_pace(pace))[0].size // _SAMPLES_A_FRAME)

        pace = _largest(lambda pace: frames(pace) <= _FRAME_GEARS[1], 0.1, 4.0)
        times = in_turns(partial(ours, None, at_pace(pace)), partial(theirs, None, at_pace(pace)), rounds=_ROUNDS // 2)
        return times[0] / times[1], f"{count} of {_PHONEMES} phonemes, {frames(pace)} of {_FRAME_GEARS[1]} frames"


def _largest(holds: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _sessions(bundle: str, original: Path) -> tuple[Any, Any]:
    """The `run` of each. Idle threads do not spin, as those of one would slow the other down."""
    import onnxruntime

    from graphgear import Session

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return Session(bundle, options).run, onnxruntime.InferenceSession(original, options).run


def _made_up(shapes: Gear) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {
        name: random.random(shape, np.float32) if len(shape) == 4 else np.ones(shape, np.int64)
        for name, shape in shapes.items()
    }
