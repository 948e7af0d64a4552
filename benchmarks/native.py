"""The native runtime's own time for a request beside Session's, and the size of its library."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.clocks import Row, in_turns

_ROOT = Path(__file__).parents[1]
_BUILD = _ROOT / "build" / "native"
_TURNS, _ROUNDS, _RUNS = 5, 100, 50
_LENGTH, _GEAR = 5, 8
_BLOCK = "block-000.onnx"
_REQUEST = {"tokens": np.arange(_LENGTH)[None], "mask": np.ones((1, _LENGTH), np.int64)}
_PADDED = {name: np.pad(array, [(0, 0), (0, _GEAR - _LENGTH)]) for name, array in _REQUEST.items()}
_BLOCK_FEEDS = _PADDED | {"real_sizes": np.array([1, _LENGTH])}


def native_rows() -> list[Row]:
    import graphgear

    subprocess.run([sys.executable, _ROOT / "dev.py", "native", "-DGRAPHGEAR_BENCHMARK=ON"], stdout=2, check=True)
    with tempfile.TemporaryDirectory() as name:
        scratch, dims = Path(name), {"batch": 1, "length": [_GEAR, 2 * _GEAR]}
        graphgear.compile(_ROOT / "examples" / "pooling.onnxtxt", dims=dims, on_miss="mask").save(scratch / "bundle")
        turns = [(_native_seconds(scratch), _python_seconds(scratch / "bundle")) for _ in range(_TURNS)]
        subprocess.run(["strip", "-o", scratch / "stripped", _BUILD / "libgraphgear.so"], check=True)
        size = (scratch / "stripped").stat().st_size
    (ours, our_bare), (theirs, their_bare) = (_own_and_bare(side) for side in zip(*turns))
    what = "The native runtime's own time for a tiny masked request, against Session's"
    detail = f"{ours:.2f} us against {theirs:.1f} us, beside bare runs of {our_bare:.1f} us and {their_bare:.1f} us"
    return [
        Row(what, ours / theirs, "x", None, 0.2, detail),
        Row("Its stripped library, without onnxruntime", size / 1000, "kB", None, 500),
    ]


def _own_and_bare(turns: tuple[list[float], ...]) -> tuple[float, float]:
    """The median microseconds of one run."""
    scale = 1e6 / _RUNS
    return median(whole - bare for whole, bare in turns) * scale, median(bare for _, bare in turns) * scale


def _native_seconds(scratch: Path) -> list[float]:
    import onnxruntime

    for folder, feeds in {"request": _REQUEST, "block": _BLOCK_FEEDS}.items():
        (scratch / folder).mkdir(exist_ok=True)
        for name, array in feeds.items():
            np.save(scratch / folder / name, array)
    library, bundle = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")), scratch / "bundle"
    command = [_BUILD / "graphgear-bench", library, bundle, bundle / _BLOCK, scratch, str(_ROUNDS), str(_RUNS)]
    return list(map(float, subprocess.check_output(command, text=True).split()))


def _python_seconds(bundle: Path) -> list[float]:
    import onnxruntime

    from graphgear import Session

    def repeat(run: Callable[..., object], names: list[str], feeds: dict[str, np.ndarray]) -> None:
        for _ in range(_RUNS):
            run(names, feeds)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    whole, bare = Session(bundle, options).run, onnxruntime.InferenceSession(bundle / _BLOCK, options).run
    np.testing.assert_array_equal(whole(None, _REQUEST), bare(None, _BLOCK_FEEDS))
    works = partial(repeat, whole, ["embedding"], _REQUEST), partial(repeat, bare, ["embedding"], _BLOCK_FEEDS)
    return in_turns(*works, rounds=_ROUNDS)
