"""A session on many gears beside one dynamic onnxruntime session, and the cost of a loop's trip."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.corpus import MODELS
from benchmarks.measuring import Row, isolated

_ROUNDS = 4
_RUNS = 6
_TRIPS = 200_000
_LOOP = """<ir_version: 10, opset_import: ["": 18]>
count (float[4] x, int64 n) => (float[4] y) {
    y = Loop(n, "", x) <body = trip (int64 i, bool go, float[4] v) => (bool go, float[4] w) { w = Sin(v) }>
}"""

_WIDTH = 4096
_BRANCHING = """<ir_version: 10, opset_import: ["": 18]>
branching (float[batch, 4096] x) => (float[batch, 4096] y) <float zero = {0}, int64 most = {3}> {
    hidden = MatMul(x, first)
    total = ReduceSum<keepdims = 0>(hidden)
    is_positive = Greater(total, zero)
    chosen = If(is_positive) <
        then_branch = positive () => (float[batch, 4096] a) { a = MatMul(hidden, left) },
        else_branch = negative () => (float[batch, 4096] b) { b = MatMul(hidden, right) }>
    y = Loop(most, is_positive, chosen) <body = trip (int64 i, bool go, float[batch, 4096] v) => (bool again, w) {
        w = MatMul(v, repeated)
        peak = ReduceMax<keepdims = 0>(w)
        again = Greater(peak, zero)
    }>
}"""


def session_rows() -> list[Row]:
    rows = []
    for name in ("minilm", "ocr_detect"):
        for label, (ours, theirs) in _compare(MODELS[name].path(), MODELS[name].gears, _ROUNDS).items():
            latency = geometric_mean(ours[1:] / theirs[1:])
            rows.append(_memory_row(f"a session on eight gears, {name}, {label}", ours, theirs, 1.1))
            rows.append(Row(f"Latency of that session, {name}, {label}", latency, "x", None, 1.03))
    lengths = [dict.fromkeys(MODELS["minilm"].gears[0], (1, length)) for length in range(17, 513, 5)]
    for label, (ours, theirs) in _compare(MODELS["minilm"].path(), lengths, 1, runs=0).items():
        rows.append(_memory_row(f"{len(lengths)} warm gears of minilm, {label}", ours, theirs, 3.5))
    with tempfile.TemporaryDirectory() as folder:
        _write_branching_model(model := Path(folder, "branching.onnx"))
        batches = [{"x": (batch, _WIDTH)} for batch in range(1, 26)]
        for label, (ours, theirs) in _compare(model, batches, 1, runs=0).items():
            rows.append(_memory_row(f"{len(batches)} gears with an If and a Loop, {label}", ours, theirs, 1.3))
    return rows


def _memory_row(what: str, ours: Any, theirs: Any, at_most: float) -> Row:
    detail = f"{ours[0] / 1e6:.0f} MB against {theirs[0] / 1e6:.0f} MB"
    return Row(f"Memory (PSS) of {what}", ours[0] / theirs[0], "x", None, at_most, detail)


def _compare(model: Path, gears: list[Any], rounds: int, runs: int = _RUNS) -> dict[str, Any]:
    """For each kind of options, the figures of a session on the gears and of a dynamic one."""
    import graphgear

    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        graphgear.compile(model, gears).save(folder)
        for label, threads in (("no options", None), ("the caller's options", os.cpu_count())):
            # In turns, so that a slow spell of the machine falls on both.
            turns = [[isolated(_serve, path, gears, threads, runs) for path in (folder, model)] for _ in range(rounds)]
            figures[label] = np.min(turns, axis=0)
    return figures


def _write_branching_model(path: Path) -> None:
    import onnx

    model, random = onnx.parser.parse_model(_BRANCHING), np.random.default_rng(0)
    for name in ("first", "left", "right", "repeated"):
        weight = random.standard_normal((_WIDTH, _WIDTH), np.float32) / _WIDTH**0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path, save_as_external_data=True)


def trip_rows() -> list[Row]:
    trip, bare = isolated(_trip_and_bare_run)
    detail = f"{trip * 1e6:.1f} us against {bare * 1e6:.1f} us"
    return [Row(f"A trip of a loop of {_TRIPS:,}, against a bare session.run", trip / bare, "x", None, 4, detail)]


def _serve(path: str | Path, gears: list[Any], threads: int | None, runs: int) -> list[float]:
    """What the session adds to the process with all gears warm, and then each gear's best latency."""
    import onnxruntime
    import psutil

    from graphgear import Session

    random = np.random.default_rng(0)
    requests = [
        {
            port: random.random(shape, np.float32) if port == "x" else np.ones(shape, np.int64)
            for port, shape in gear.items()
        }
        for gear in gears
    ]
    options = None
    if threads is not None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
    before = psutil.Process().memory_full_info().pss
    session = (Session if Path(path).is_dir() else onnxruntime.InferenceSession)(path, options)
    if isinstance(session, Session):
        session.warm_up()
    for feeds in requests * 2:
        session.run(None, feeds)
    memory = psutil.Process().memory_full_info().pss - before
    return [memory, *(_best_wall_time(partial(session.run, None, feeds), runs) for feeds in requests if runs)]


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
