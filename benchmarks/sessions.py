"""A session on many gears beside one dynamic onnxruntime session, and the cost of a loop's trip."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.clocks import Row, isolated
from benchmarks.corpus import MODELS

_PROCESSES = 9  # A ratio moves by about two percent from one process to the next.
_TURNS = 6
_RUNS_IN_A_TURN = 3
_SECONDS_UNTIL_THREADS_REST = 0.1
_THREADS = {"no options": None, "the caller's options": os.cpu_count()}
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


class _Pair(NamedTuple):
    bundle: Path
    original: Path
    gears: list[Any]


def session_rows() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("minilm", "ocr_detect"):
            pair = _compiled(MODELS[name].path(), MODELS[name].gears, Path(scratch, name))
            rows += _memory_rows(f"a session on eight gears, {name}", pair, 1.1)
            for label, threads in _THREADS.items():
                latency = median(isolated(_latency_ratio, pair, threads) for _ in range(_PROCESSES))
                rows.append(Row(f"Latency of that session, {name}, {label}", latency, "x", None, 1.03))
        lengths = [dict.fromkeys(MODELS["minilm"].gears[0], (1, length)) for length in range(17, 513, 5)]
        pair = _compiled(MODELS["minilm"].path(), lengths, Path(scratch, "lengths"))
        rows += _memory_rows(f"{len(lengths)} warm gears of minilm", pair, 3.5)
        _write_branching_model(model := Path(scratch, "branching.onnx"))
        batches = [{"x": (batch, _WIDTH)} for batch in range(1, 26)]
        pair = _compiled(model, batches, Path(scratch, "batches"))
        rows += _memory_rows(f"{len(batches)} gears with an If and a Loop", pair, 1.3)
    return rows


def _compiled(model: Path, gears: list[Any], bundle: Path) -> _Pair:
    import graphgear

    graphgear.compile(model, gears).save(bundle)
    return _Pair(bundle, model, gears)


def _memory_rows(what: str, pair: _Pair, at_most: float) -> Iterator[Row]:
    for label, threads in _THREADS.items():
        ours, theirs = (isolated(_added_memory, path, pair.gears, threads) for path in (pair.bundle, pair.original))
        detail = f"{ours / 1e6:.0f} MB against {theirs / 1e6:.0f} MB"
        yield Row(f"Memory (PSS) of {what}, {label}", ours / theirs, "x", None, at_most, detail)


def _added_memory(path: Path, gears: list[Any], threads: int | None) -> int:
    """What a session adds to the process with all gears warm."""
    import psutil

    open_warm, requests = _opener(threads), _requests(gears)
    before = psutil.Process().memory_full_info().pss
    _kept_until_the_memory_is_read = open_warm(path, requests)
    return psutil.Process().memory_full_info().pss - before


def _latency_ratio(pair: _Pair, threads: int | None) -> float:
    """The machine's speed drifts by far more than the difference, so each ratio is of runs that are moments apart."""
    open_warm, requests = _opener(threads), _requests(pair.gears)
    ours, theirs = open_warm(pair.bundle, requests), open_warm(pair.original, requests)

    def seconds(session: Any, feeds: dict[str, Any]) -> float:
        time.sleep(_SECONDS_UNTIL_THREADS_REST)  # The other session's threads spin for a while after its last run.
        return _best_wall_time(partial(session.run, None, feeds), _RUNS_IN_A_TURN)

    def ratio(feeds: dict[str, Any]) -> float:
        return median(seconds(ours, feeds) / seconds(theirs, feeds) for _ in range(_TURNS))

    return geometric_mean(map(ratio, requests))


def _opener(threads: int | None) -> Callable[[Path, list[Any]], Any]:
    """The libraries are imported now, so that they do not count as a session's memory."""
    import onnxruntime

    from graphgear import Session

    def open_warm(path: Path, requests: list[Any]) -> Any:
        options = None
        if threads is not None:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
        session = (Session if path.is_dir() else onnxruntime.InferenceSession)(path, options)
        if isinstance(session, Session):
            session.warm_up()
        for feeds in requests * 2:
            session.run(None, feeds)
        return session

    return open_warm


def _requests(gears: list[Any]) -> list[dict[str, Any]]:
    random = np.random.default_rng(0)
    return [
        {
            port: random.random(shape, np.float32) if port == "x" else np.ones(shape, np.int64)
            for port, shape in gear.items()
        }
        for gear in gears
    ]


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
