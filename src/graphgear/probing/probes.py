"""Seeded inputs of any shape: valid indices, masks that are not empty, and values that vary."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from graphgear.base.name_groups import list_names
from graphgear.core.graph import Graph
from graphgear.core.types import Array, OptionalType, SequenceType, TensorType, Type, numpy_dtype
from graphgear.errors import UsageError
from graphgear.probing.roles import Role, role_of

_BAND_HEIGHT = 8
_SEQUENCE_LENGTH = 3


Style = Callable[[Array], Array]
"""Makes an input's reals from standard normal noise."""


def _in_bands(noise: Array) -> Array:
    if noise.ndim < 2 or noise.shape[-2] <= _BAND_HEIGHT:
        return noise
    return np.asarray(noise * (np.arange(noise.shape[-2])[:, None] // _BAND_HEIGHT % 3 == 1))


def _positive(noise: Array) -> Array:
    return np.asarray(0.55 + 0.45 * np.tanh(noise))


# No one style suits every model: a detector sees nothing in plain noise, and a logarithm needs positives.
_STYLES: tuple[Style, ...] = (lambda noise: noise, _in_bands, _positive, lambda noise: noise * 4 - 1)


class Probes:
    """Inputs for a graph. Those that `sample` holds come from it, cut or repeated to the shape that is asked for."""

    def __init__(
        self, graph: Graph, sample: Mapping[str, Any] | None, seed: int = 0, roles: Mapping[str, Role] | None = None
    ) -> None:
        self._types = {parameter.name: parameter.type for parameter in graph.parameters}
        self._roles = roles or {p.name: role_of(p) for p in graph.parameters if p.default is None}
        self._sample = {name: self._checked(name, np.asarray(array)) for name, array in (sample or {}).items()}
        self._seed = seed
        self._made_up = [name for name in self._roles if name not in self._sample]

    def at(self, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[dict[str, Any]]:
        """A few requests of these shapes."""
        for style in _STYLES if self._made_up else _STYLES[:1]:
            yield self._one(shapes, style)

    def _one(self, shapes: Mapping[str, tuple[int, ...]], style: Style) -> dict[str, Any]:
        longest = max((size for shape in shapes.values() for size in shape[1:]), default=1)
        shortest = min((size for shape in shapes.values() for size in shape[1:2] if size > 1), default=longest)
        given = {name: _fitted(name, array, shapes[name]) for name, array in self._sample.items()}
        maker = _Maker(np.random.default_rng([self._seed, _STYLES.index(style)]), style, shortest)
        return given | {
            name: maker.value(self._types[name], shapes.get(name), self._roles[name]) for name in self._made_up
        }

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
        return np.asarray(self.style(self.random.standard_normal(shape))).astype(dtype)

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Each row has some ones, and the first has nothing else."""
        if not shape or 0 in shape:
            return np.ones(shape)
        lengths = self.random.integers(1, shape[-1] + 1, (*shape[:-1], 1))
        lengths.flat[0] = shape[-1]
        return np.asarray(np.arange(shape[-1]) < lengths)

    def _whole(self, shape: tuple[int, ...], dtype: np.dtype[Any], role: Role) -> Any:
        random, turn = self.random, _STYLES.index(self.style)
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
        return random.integers(1, 2 if self.style is _positive else 4, shape)


def _fitted(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if array.ndim != len(shape) or (not array.size and 0 not in shape):
        raise UsageError(
            f'the sample\'s "{name}" has the shape {list(array.shape)}, from which {list(shape)} cannot be made',
            fix=f"Give it {len(shape)} axes, none of them empty.",
        )
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return array
