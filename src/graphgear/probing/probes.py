"""Seeded inputs of any shape: valid indices, masks that are not empty, and values that vary."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from graphgear.base.name_groups import list_names
from graphgear.core.graph import Graph
from graphgear.core.types import Array, OptionalType, SequenceType, TensorType, Type, numpy_dtype
from graphgear.errors import UsageError
from graphgear.probing.roles import Role, role_of

_BAND_HEIGHT = 8
_SEQUENCE_LENGTH = 3


class Style(NamedTuple):
    """No one kind suits every model: a detector sees nothing in plain noise, and a logarithm needs positives."""

    name: str
    reals: Callable[[Array], Array]
    """From standard normal noise."""
    masks: Literal["right-padded", "left-padded", "full"] = "right-padded"
    is_unit_sized: bool = True


def _in_bands(noise: Array) -> Array:
    if noise.ndim < 2 or noise.shape[-2] <= _BAND_HEIGHT:
        return noise
    return np.asarray(noise * (np.arange(noise.shape[-2])[:, None] // _BAND_HEIGHT % 3 == 1))


def _positive(noise: Array) -> Array:
    return np.asarray(0.55 + 0.45 * np.tanh(noise))


def _fading(noise: Array) -> Array:
    """No two rows have the same range, on whichever axis."""
    for axis, size in enumerate(noise.shape):
        noise = noise * np.geomspace(1, 0.1, size).reshape(size, *[1] * (noise.ndim - axis - 1))
    return noise


POSITIVE = Style("positive values", _positive)
USUAL_STYLES = (
    Style("plain noise", lambda noise: noise),
    Style("noise in bands", _in_bands),
    POSITIVE,
    Style("large values", lambda noise: noise * 4 - 1, is_unit_sized=False),
)
SKEWED_STYLES = (
    Style("negative values", lambda noise: -_positive(noise), "full"),
    Style("left-padded masks", lambda noise: noise, "left-padded"),
    Style("rows of different loudness", _fading, "full"),
)
OFFSET_STYLES = (
    Style("values around -50", lambda noise: noise * 5 - 50, "full", is_unit_sized=False),
    Style("values around 50", lambda noise: noise * 5 + 50, "full", is_unit_sized=False),
)
LOUD_STYLES = (
    Style("values in the thousands", lambda noise: noise * 3000, "full", is_unit_sized=False),
    Style("values around 3000", lambda noise: noise * 300 + 3000, "full", is_unit_sized=False),
)
_EVERY_STYLE = (*USUAL_STYLES, *SKEWED_STYLES, *OFFSET_STYLES, *LOUD_STYLES)


class Probes:
    """Inputs for a graph. Those that `sample` holds come from it, cut or repeated to the shape that is asked for."""

    def __init__(self, graph: Graph, sample: Mapping[str, Any] | None, seed: int = 0) -> None:
        self._types = {parameter.name: parameter.type for parameter in graph.parameters}
        self._roles = {p.name: role_of(p) for p in graph.parameters if p.default is None}
        self._sample = {name: self._checked(name, np.asarray(array)) for name, array in (sample or {}).items()}
        self._seed = seed
        self.made_up = [name for name in self._roles if name not in self._sample]

    def at(self, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[dict[str, Any]]:
        """A few requests of these shapes."""
        for style in USUAL_STYLES if self.made_up else USUAL_STYLES[:1]:
            yield self.one(shapes, style)

    def one(self, shapes: Mapping[str, tuple[int, ...]], style: Style) -> dict[str, Any]:
        longest = max((size for shape in shapes.values() for size in shape[1:]), default=1)
        shortest = min((size for shape in shapes.values() for size in shape[1:2] if size > 1), default=longest)
        given = {name: _fitted(name, array, shapes[name]) for name, array in self._sample.items()}
        maker = _Maker(np.random.default_rng([self._seed, _EVERY_STYLE.index(style)]), style, shortest)
        return given | {
            name: maker.value(self._types[name], shapes.get(name), self._roles[name]) for name in self.made_up
        }

    def follow(self, style: Style) -> bool:
        """Whether some made-up input has what the style is named for."""
        masks = {name for name in self.made_up if self._roles[name].kind == "mask"}
        types = [self._types[name] for name in self.made_up if name not in masks]
        has_reals = any(isinstance(type_, TensorType) and numpy_dtype(type_.dtype).kind == "f" for type_ in types)
        return bool(masks) if style.masks == "left-padded" else has_reals

    def _checked(self, name: str, array: Array) -> Array:
        type_ = self._types.get(name)
        if not isinstance(type_, TensorType):
            raise UsageError(
                f'the sample holds "{name}", which is no tensor input of the model',
                fix=f"Its inputs are: {list_names(self._types)}.",
            )
        dtype = numpy_dtype(type_.dtype)
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise UsageError(f'the sample\'s "{name}" is {array.dtype}, not {dtype}', fix="Save it with that type.")
        return array.astype(dtype)


class _Maker:
    def __init__(self, random: np.random.Generator, style: Style, length: int) -> None:
        self.random = random
        self.style = style
        self.length = length

    def value(self, type_: Type | None, shape: tuple[int, ...] | None, role: Role) -> Any:
        if isinstance(type_, OptionalType):
            return self.value(type_.item, None, role)
        if isinstance(type_, SequenceType):
            return [self.value(type_.item, None, role) for _ in range(_SEQUENCE_LENGTH)]
        if not isinstance(type_, TensorType):
            raise UsageError(f"an input of type {type_} cannot be made up", fix="Compare the results in Python.")
        if shape is None:
            shape = tuple(size if isinstance(size, int) else 2 for size in type_.dims or ())
        dtype = numpy_dtype(type_.dtype)
        if dtype.hasobject:
            return np.asarray(self.random.integers(0, 10, shape)).astype(str).astype(object)
        if role.kind == "mask":
            return self._mask(shape).astype(dtype)
        if dtype.kind in "biu":
            return np.asarray(self._whole(shape, dtype, role)).astype(dtype)
        return np.asarray(self.style.reals(self.random.standard_normal(shape))).astype(dtype)

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Each row has some ones, and the first has nothing else unless it is alone and left-padded."""
        if not shape or 0 in shape or self.style.masks == "full":
            return np.ones(shape)
        if self.style.masks == "left-padded":
            blanks = self.random.integers(min(shape[-1] - 1, 1), shape[-1], (*shape[:-1], 1))
            blanks.flat[0] *= blanks.size == 1
            return np.asarray(np.arange(shape[-1]) >= blanks)
        lengths = self.random.integers(1, shape[-1] + 1, (*shape[:-1], 1))
        lengths.flat[0] = shape[-1]
        return np.asarray(np.arange(shape[-1]) < lengths)

    def _whole(self, shape: tuple[int, ...], dtype: np.dtype[Any], role: Role) -> Any:
        random, turn = self.random, _EVERY_STYLE.index(self.style)
        if dtype.kind == "b":
            return random.random(shape) < 0.5 if np.prod(shape) > 1 else np.full(shape, turn % 2 == 0)
        if role.kind == "index":
            return random.integers(0, min(len(role.values), np.iinfo(dtype).max), shape)
        if role.kind == "choice":
            choices = [*role.values, *{0, 1} - set(role.values)]  # Some must match no constant.
            return random.choice(choices, shape) if np.prod(shape) > 1 else np.full(shape, choices[turn % len(choices)])
        if role.kind == "length":
            return random.integers((self.length + 1) // 2, self.length + 1, shape)
        if dtype.itemsize == 1:
            return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
        return random.integers(1, 2 if self.style is POSITIVE else 4, shape)


def _fitted(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if array.ndim != len(shape) or (not array.size and 0 not in shape):
        raise UsageError(
            f'the sample\'s "{name}" has the shape {list(array.shape)}, from which {list(shape)} cannot be made',
            fix=f"Give it {len(shape)} axes, none of them empty.",
        )
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return array
