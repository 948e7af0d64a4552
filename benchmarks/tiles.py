"""What tiles cost and save: a long sentence of speech and a large image, beside the dynamic original."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.clocks import Row, cpu_seconds_once, isolated, peak_bytes
from benchmarks.corpus import MODELS

_ROUNDS = 2
_PHONEMES, _FRAMES, _FRAME_GEAR, _SAMPLES_A_FRAME = 96, 1000, 128, 256
_SIDE, _SIDE_GEAR, _WIDTHS = 1024, 256, (32, 64, 128)
_STRIP, _STRIP_LENGTH = 32, 1024


def tile_rows() -> list[Row]:
    speech = isolated(_speech_rows)
    with tempfile.TemporaryDirectory() as folder:
        original, bundle = Path(folder, "unet.onnx"), Path(folder, "unet.gears")
        isolated(_compile_unet, original, bundle)
        ours, theirs = (isolated(_image_peak, path) for path in (bundle, original))
        growth = isolated(_growth_row, original, Path(folder, "strip.gears"))
    what = f"A U-Net on {_SIDE} by {_SIDE} from a gear of {_SIDE_GEAR}, against the original's peak memory"
    memory = Row(what, ours / theirs, "x", None, 0.5, f"{ours / 1e6:.0f} MB against {theirs / 1e6:.0f} MB")
    return [*speech, memory, growth]


def _speech_rows() -> list[Row]:
    path = MODELS["piper"].path()
    feeds = {
        "input": np.random.default_rng(0).integers(1, 100, (1, _PHONEMES)),
        "input_lengths": np.array([_PHONEMES]),
        "scales": np.float32([0, 1, 0]),  # No noise, so that the length repeats.
    }
    with tempfile.TemporaryDirectory() as folder:
        dims = {"batch_size": 1, "phonemes": _PHONEMES}
        _compile(path, Path(folder), dims=dims, inner_dims=[_FRAME_GEAR])
        tiled, original = _session(Path(folder)), _session(path)

        def frames(session: Any) -> int:
            return int(session.run(None, feeds)[0].size // _SAMPLES_A_FRAME)

        for session in (tiled, original):  # Each run loads or warms a session, and brings the pace nearer.
            feeds["scales"][1] *= _FRAMES / frames(session)
        works = (
            partial(tiled.run, None, feeds),
            lambda: next(tiled.run_in_pieces(None, feeds)),
            partial(original.run, None, feeds),
        )
        whole, first, theirs = np.min([list(map(cpu_seconds_once, works)) for _ in range(_ROUNDS)], axis=0)
        what = f"Piper on {frames(original):,} frames from an inner gear of {_FRAME_GEAR}, against the original"
    return [
        Row(what, whole / theirs, "x", None, 2, f"{whole:.2f} s against {theirs:.2f} s"),
        Row("Its first piece, against the original's whole time", first / theirs, "x", None, 0.35, f"{first:.2f} s"),
    ]


def _image_peak(path: Path) -> int:
    _session(path).run(None, _image(_SIDE, _SIDE))
    return peak_bytes()


def _growth_row(original: Path, bundle: Path) -> Row:
    """On a strip, as ten large images would take minutes."""
    _compile(original, bundle, dims={"h": _STRIP, "w": _SIDE_GEAR})
    works = [partial(_session(bundle).run, None, _image(_STRIP, times * _STRIP_LENGTH)) for times in (1, 10)]
    short, long = np.min([list(map(cpu_seconds_once, works)) for _ in range(_ROUNDS)], axis=0)
    what = f"The U-Net on a strip of {10 * _STRIP_LENGTH:,} columns, against one of {_STRIP_LENGTH:,}"
    return Row(what, long / short, "x", None, 13, f"{long:.2f} s against {short:.2f} s")


def _compile(original: Path, bundle: Path, **options: Any) -> None:
    import graphgear

    with warnings.catch_warnings(action="ignore"):  # Of the axes that are not tiled, which no request here exceeds.
        graphgear.compile(original, on_miss="mask", tile=True, **options).save(bundle)


def _session(path: Path) -> Any:
    """With one thread, so that no CPU time goes into waiting."""
    import onnxruntime

    from graphgear import Session

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return Session(path, options) if path.is_dir() else onnxruntime.InferenceSession(path, options)


def _image(height: int, width: int) -> dict[str, Any]:
    return {"x": np.random.default_rng(0).random((1, 3, height, width), np.float32)}


def _compile_unet(original: Path, bundle: Path) -> None:
    onnx.save(_unet(), original)
    _compile(original, bundle, dims=dict.fromkeys("hw", _SIDE_GEAR))


def _unet() -> onnx.ModelProto:
    """Each level has two convolutions on the way down, and two more after its skip is joined on."""
    nodes, weights, random = [], [], np.random.default_rng(0)

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"v{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def weight(*shape: int) -> str:
        array = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        weights.append(onnx.numpy_helper.from_array(array, f"w{len(weights)}"))
        return str(weights[-1].name)

    def level(x: str, before: int, width: int) -> str:
        for channels in (before, width):
            x = add("Relu", add("Conv", x, weight(width, channels, 3, 3), pads=[1] * 4))
        return x

    x, skips = level("x", 3, _WIDTHS[0]), []
    for width in _WIDTHS[1:]:
        skips.append(x)
        x = level(add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width // 2, width)
    for width in reversed(_WIDTHS[:-1]):
        raised = add("ConvTranspose", x, weight(2 * width, width, 2, 2), strides=[2, 2])
        x = level(add("Concat", skips.pop(), raised, axis=1), 2 * width, width)
    y = add("Conv", x, weight(3, _WIDTHS[0], 1, 1))
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, "h", "w"])
    result = helper.make_tensor_value_info(y, TensorProto.FLOAT, [1, 3, None, None])
    graph = helper.make_graph(nodes, "unet", [image], [result], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
