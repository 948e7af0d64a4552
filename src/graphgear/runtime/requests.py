"""Checking a request against the model's inputs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphgear.base.name_groups import list_names
from graphgear.errors import RunError
from graphgear.plan.schema import gear_shapes
from graphgear.runtime.compiled_files import CompiledFiles

RequestShapes = tuple[tuple[int, ...], ...]
"""The shapes of the tensor inputs, in the plan's order."""

_SEQUENCE = re.compile(r"seq\(tensor\((\w+)\)\)")
_NUMPY_NAMES = {"float": "float32", "string": "object"}


class Interface:
    def __init__(self, files: CompiledFiles) -> None:
        plan = files.plan
        self._pins = plan.pins
        self._switches = list(plan.gears[0].switches)
        self.outputs = [port.name for port in plan.outputs]
        self.dtypes = {port.name: _numpy_dtype(port.dtype or "") for port in plan.inputs}
        self._item_dtypes = {port.name: _item_dtype(port.type) for port in plan.inputs}
        self._defaults = {p.name: files.array(p.default) for p in plan.inputs if p.default}
        # For the defaults that one file keeps to itself. Where its plan gives no shape, the first gear's is the guess.
        self._default_shapes = gear_shapes(plan.gears[0]) | {
            p.name: tuple(p.default_shape) for p in plan.inputs if p.default_shape is not None
        }
        self._required = {p.name for p in plan.inputs if not p.overridable and not p.type.startswith("optional")}

    def checked(self, given: Mapping[str, Any], later: frozenset[str] = frozenset()) -> dict[str, Any]:
        """The feeds as arrays, with the defaults. Those in `later` may be missing, and None counts as missing."""
        if self._is_ready(given):
            return dict(given)
        given = {name: value for name, value in given.items() if value is not None}
        dtypes, feeds = self.dtypes, {**self._defaults, **given}
        required = self._required - later if later else self._required
        if not required <= feeds.keys() <= dtypes.keys():
            unknown, missing = feeds.keys() - dtypes.keys(), required - feeds.keys()
            name = min(unknown or missing)
            cause = "was pinned at compile time" if name in self._pins else "is unknown" if unknown else "is missing"
            raise RunError(f'the input "{name}" {cause}', fix=f"The inputs are: {list_names(dtypes)}.")
        return feeds | self.as_arrays(given)

    def as_arrays(self, given: Mapping[str, Any]) -> dict[str, Any]:
        arrays = dict(given)
        for name, value in given.items():
            dtype = self.dtypes[name]
            if dtype is not None:
                arrays[name] = _as_array(name, value, dtype)
            elif (item_dtype := self._item_dtypes[name]) is not None and isinstance(value, list | tuple):
                arrays[name] = [_as_array(name, item, item_dtype) for item in value]
        return arrays

    def shapes_of(self, feeds: Mapping[str, Any]) -> RequestShapes:
        return tuple([feeds[name].shape if name in feeds else unfed for name, unfed in self._default_shapes.items()])

    def switches_of(self, feeds: Mapping[str, Any]) -> tuple[int, ...]:
        """One of another size gets 0, and is refused for its shape."""
        return tuple([int(feeds[name].item()) if feeds[name].size == 1 else 0 for name in self._switches])

    def require_outputs(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self.outputs]:
            raise RunError(f'there is no output "{unknown[0]}"', fix=f"The outputs are: {list_names(self.outputs)}.")

    def _is_ready(self, given: Mapping[str, Any]) -> bool:
        """Whether it has each input as an array of the right type, as most requests do."""
        for name, dtype in self.dtypes.items():
            value = given.get(name)
            if type(value) is not np.ndarray or value.dtype is not dtype:
                return False
        return len(given) == len(self.dtypes)


def _numpy_dtype(name: str) -> np.dtype[Any] | None:
    """None for types that numpy lacks, such as bfloat16. Whether those can be fed is the backend's affair."""
    return np.dtype(name) if name in np.sctypeDict and np.dtype(name).isbuiltin == 1 else None


def _item_dtype(type_: str) -> np.dtype[Any] | None:
    """Of a sequence of tensors, from its type as onnxruntime spells it."""
    match = _SEQUENCE.search(type_)
    return _numpy_dtype(_NUMPY_NAMES.get(match[1], match[1])) if match else None


def _as_array(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or (dtype.hasobject and value.dtype.kind == "U"):
        return _converted(name, value, dtype)
    if value.dtype != dtype:
        raise RunError(f'the input "{name}" is {value.dtype}, not {dtype}', fix=f'Convert it with .astype("{dtype}").')
    return np.asarray(value)


def _converted(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return np.asarray(value, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise RunError(f'the input "{name}" is no array of {dtype}: {error}', fix="Pass a numpy array.") from error
