"""A session on eight gears beside one dynamic onnxruntime session, and the cost of a loop's trip."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.corpus import MODELS
from benchmarks.measuring import Row, isolated

_ROUNDS = 5
_RUNS = 6
_TRIPS = 200_000
_LOOP = """<ir_version: 10, opset_import: ["": 18]>
count (float[4] x, int64 n) => (float[4] y) {
    y = Loop(n, "", x) <body = trip (int64 i, bool go, float[4] v) => (bool go, float[4] w) { w = Sin(v) }>
}"""


def session_rows() -> list[Row]:
    import graphgear

    rows = []
    for name in ("minilm", "ocr_detect"):
        with tempfile.TemporaryDirectory() as folder:
            graphgear.compile(MODELS[name].path(), MODELS[name].gears).save(folder)
            # In turns, so that a slow spell of the machine falls on both.
            rounds = [[isolated(_serve, name, bundle) for bundle in (folder, None)] for _ in range(_ROUNDS)]
        ours, theirs = np.min(rounds, axis=0)
        memory = f"{ours[0] / 1e6:.0f} MB against {theirs[0] / 1e6:.0f} MB"
        rows += [
            Row(f"Memory (PSS) of a session on eight gears, {name}", ours[0] / theirs[0], "x", None, 1.1, memory),
            Row(f"Latency of that session, {name}", geometric_mean(ours[1:] / theirs[1:]), "x", None, 1.03),
        ]
    return rows


def trip_rows() -> list[Row]:
    trip, bare = isolated(_trip_and_bare_run)
    detail = f"{trip * 1e6:.1f} us against {bare * 1e6:.1f} us"
    return [Row(f"A trip of a loop of {_TRIPS:,}, against a bare session.run", trip / bare, "x", None, 4, detail)]


def _serve(name: str, bundle: str | None) -> list[float]:
    """What the session adds to the process with all gears warm, and then each gear's best latency."""
    import onnxruntime
    import psutil

    from graphgear import Session

    random = np.random.default_rng(0)
    requests = [
        {
            port: random.random(shape, np.float32) if len(shape) == 4 else np.ones(shape, np.int64)
            for port, shape in gear.items()
        }
        for gear in MODELS[name].gears
    ]
    before = psutil.Process().memory_full_info().pss
    session = Session(bundle) if bundle else onnxruntime.InferenceSession(MODELS[name].path())
    for feeds in requests * 2:
        session.run(None, feeds)
    memory = psutil.Process().memory_full_info().pss - before
    return [memory, *(_best_wall_time(lambda feeds=feeds: session.run(None, feeds), _RUNS) for feeds in requests)]


def _trip_and_bare_run() -> tuple[float, float]:
    import onnx
    import onnxruntime

    import graphgear

    with tempfile.TemporaryDirectory() as folder:
        graphgear.compile(onnx.parser.parse_model(_LOOP)).save(folder)
        session, block = graphgear.Session(folder), onnxruntime.InferenceSession(Path(folder, "block-000.onnx"))
        x = np.ones(4, np.float32)
        names, feeds = [block.get_outputs()[0].name], {block.get_inputs()[0].name: x}

        def bare_runs() -> None:
            for _ in range(_TRIPS):
                block.run(names, feeds)

        looped = _best_wall_time(lambda: session.run(None, {"x": x, "n": _TRIPS}), 3)
        return looped / _TRIPS, _best_wall_time(bare_runs, 3) / _TRIPS


def _best_wall_time(work: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
