"""A guess at what an input is, from its type and the strides after it, and the sizes that such inputs have."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx import TensorProto

from graphgear.core.graph import Graph, Node, Parameter, Value
from graphgear.core.types import dims_of
from graphgear.plan.schema import Dimension
from graphgear.probing.roles import role_of

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_ENLARGING = ("ConvTranspose", "Resize", "Upsample", "DepthToSpace")

_LEAST_WAVEFORM_STRIDE = 32
_LEAST_IMAGE_STRIDE = 8
_MOST_PHONEMES = 512
_MEL_BINS = (40, 64, 80, 128)
_LINE_HEIGHTS = (32, 48, 64)

_SECONDS = (2, 6, 16)
_SAMPLES_A_SECOND = 16_000
_FRAMES_A_SECOND = 100
_TOKENS = (32, 128, 512)
_PHONEMES = (128, 384)
_SPOKEN_FRAMES = (256, 640, 1536)
"""Up to four for each phoneme."""
_LINE_WIDTHS = (320, 800, 2560)
_PHOTOS = ((224, 224), (640, 640))
_PAGES = ((640, 640), (1024, 1024), (1024, 2048), (2048, 1024), (2048, 2048))


class InputKind(NamedTuple):
    description: str
    gears: list[dict[str, int]]
    """Sizes for some of the model's dimensions."""
    inner_gears: Sequence[int] = ()


class _Guess(NamedTuple):
    what: str
    gears: list[dict[int, int]]
    """Sizes by axis."""
    inner_gears: Sequence[int] = ()


class _Stride(NamedTuple):
    """How many elements of the input one step stands for, after windows over one axis and over two."""

    length: int = 1
    height: int = 1
    width: int = 1


class _Downstream(NamedTuple):
    stride: _Stride
    operators: set[str]


def input_kinds(main: Graph, dimensions: Sequence[Dimension]) -> Iterator[InputKind]:
    """Likeliest first. The input of the highest rank speaks first, and among equals the one with the largest table."""
    names = {place: dimension.name for dimension in dimensions for place in dimension.places}
    inputs = [each for each in main.parameters if any(name == each.name and axis > 0 for name, axis in names)]
    inputs.sort(key=lambda each: (len(dims_of(each.type) or ()), _table_size(each)), reverse=True)
    for parameter in inputs[:1]:
        for what, by_axis, inner_gears in _guesses(main, parameter):
            gears = [
                {names[place]: size for axis, size in gear.items() if (place := (parameter.name, axis)) in names}
                for gear in by_axis
            ]
            if gears[0] != gears[-1]:
                distinct = [gear for index, gear in enumerate(gears) if gear not in gears[:index]]
                yield InputKind(f'"{parameter.name}" looks like {what}', distinct, inner_gears)


def _guesses(main: Graph, parameter: Parameter) -> Iterator[_Guess]:
    shape = [size if isinstance(size, int) else None for size in dims_of(parameter.type) or ()]
    channels = {1: size} if (size := _channels(parameter)) else {}
    shape = [channels.get(axis, size) for axis, size in enumerate(shape)]
    if len(shape) == 4:
        guesses = _images(shape, _downstream(main, parameter))
    elif _is_float(parameter):
        # A model that is also fed a state takes its sound in short chunks.
        has_state = sum(_is_float(each) and len(dims_of(each.type) or ()) > 1 for each in main.parameters) > 1
        guesses = iter(()) if has_state else _sounds(shape, _downstream(main, parameter))
    else:
        guesses = _texts(shape, _table_size(parameter))
    for guess in guesses:
        yield guess._replace(gears=[gear | channels for gear in guess.gears])


def _texts(shape: list[int | None], table_size: int) -> Iterator[_Guess]:
    if len(shape) != 2 or not table_size:
        return
    if table_size <= _MOST_PHONEMES:
        yield _Guess("the phonemes or letters of a sentence", [{1: size} for size in _PHONEMES], _SPOKEN_FRAMES)
    else:
        yield _Guess("tokens", [{1: size} for size in _TOKENS])


def _sounds(shape: list[int | None], after: _Downstream) -> Iterator[_Guess]:
    def clips(axis: int, rate: int) -> list[dict[int, int]]:
        return [{axis: seconds * rate} for seconds in _SECONDS]

    is_framed = after.stride.length >= _LEAST_WAVEFORM_STRIDE or "STFT" in after.operators
    if is_framed and shape[1:] in ([None], [None, 1], [1, None], [2, None]):
        what = f"a waveform, taken to be up to {_SECONDS[-1]} s at {_SAMPLES_A_SECOND // 1000} kHz"
        yield _Guess(what, clips(shape.index(None, 1), _SAMPLES_A_SECOND))
    is_mel = len(shape) == 3 and None in shape[1:] and any(size in _MEL_BINS for size in shape[1:])
    if is_mel and not after.operators.isdisjoint(_CONVOLUTIONS):
        what = f"a spectrogram, taken to be up to {_SECONDS[-1]} s at {_FRAMES_A_SECOND} frames a second"
        yield _Guess(what, clips(shape.index(None, 1), _FRAMES_A_SECOND))


def _images(shape: list[int | None], after: _Downstream) -> Iterator[_Guess]:
    is_channels_last = shape[3] in (1, 3, 4) and shape[1] not in (1, 3, 4)
    height, width = (1, 2) if is_channels_last else (2, 3)
    stride = after.stride
    if stride.height > stride.width and (stride.height >= _LEAST_IMAGE_STRIDE or shape[height] in _LINE_HEIGHTS):
        # A reader of lines shrinks the height to one row, and keeps a column for each letter.
        for rows in sorted(_LINE_HEIGHTS, key=lambda rows: rows % stride.height != 0):
            gears = [{height: rows, width: size} for size in _LINE_WIDTHS]
            yield _Guess("a line of text", gears)
    elif min(stride.height, stride.width) >= _LEAST_IMAGE_STRIDE:
        # A model that enlarges its features again looks for small things, and is given large images.
        what, sizes = ("a photo", _PHOTOS) if after.operators.isdisjoint(_ENLARGING) else ("a page or photo", _PAGES)
        yield _Guess(what, [{height: rows, width: columns} for rows, columns in sizes])


def _downstream(main: Graph, parameter: Parameter) -> _Downstream:
    """The largest strides on any path from the input, and the operators that its data reaches."""
    strides: dict[Value, _Stride] = {parameter: _Stride()}
    operators = set()
    for node in main.nodes:
        before = [strides[value] for value in node.inputs if value in strides]
        if before and node.kind not in ("Shape", "Size"):
            operators.add(node.kind)
            stride = _Stride(*(max(sizes) * own for own, *sizes in zip(_own_stride(node), *before)))
            strides |= dict.fromkeys(node.outputs, stride)
    return _Downstream(_Stride(*map(max, zip(*strides.values()))), operators)


def _own_stride(node: Node) -> _Stride:
    steps: Sequence[int] = () if node.kind in _ENLARGING else node.attrs.get("strides", ())
    if len(steps) == 2:
        return _Stride(1, max(steps[0], 1), max(steps[1], 1))
    return _Stride(steps[0]) if len(steps) == 1 else _Stride()


def _channels(parameter: Parameter) -> int | None:
    """What a convolution of the input needs on axis 1. Exporters often leave that axis free."""
    for node, slot in parameter.uses:
        weights = dims_of(node.inputs[1].type) if node.kind == "Conv" and slot == 0 else None
        if weights and len(weights) > 2 and isinstance(weights[1], int):
            return int(weights[1] * node.attrs.get("group", 1))
    return None


def _table_size(parameter: Parameter) -> int:
    role = role_of(parameter)
    return len(role.values) if role.kind == "index" else 0


def _is_float(parameter: Parameter) -> bool:
    return getattr(parameter.type, "dtype", None) in _FLOATS
