"""Operators: what a node does, apart from what it is applied to."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Final
from weakref import WeakValueDictionary

import numpy as np

from graphgear.core.tensor import Tensor
from graphgear.errors import EditError

DOMAIN: Final = "graphgear"

CALL: Final = "graphgear.Call"
"""Call(function, *arguments)."""
PARTIAL: Final = "graphgear.Partial"
"""Partial(function, *arguments): the function with its leading parameters bound."""
SWITCH: Final = "graphgear.Switch"
"""Switch(condition, if_true, if_false): one of two values, which are usually functions."""
MAKE_TUPLE: Final = "graphgear.MakeTuple"
GET_ITEM: Final = "graphgear.GetItem"
"""GetItem<index>(tuple)."""
CONTINUES: Final = "graphgear.Continues"
"""Continues(trip, limit, condition): whether a lowered loop goes on. The last two may be absent."""
INCREMENT: Final = "graphgear.Increment"
APPEND: Final = "graphgear.Append"
"""Append(list, item)."""
MAPPED_ITEM: Final = "graphgear.MappedItem"
"""MappedItem(value, trip): an untyped input of SequenceMap on one trip. A list gives an item, and a tensor itself."""
STACK: Final = "graphgear.Stack"
"""Stack<axis, reverse, dtype, shape>(list): the items along a new axis. The last two describe an item, for no trips."""
FAIL: Final = "graphgear.Fail"
"""Fail<message>(trigger): a run-time error, in place of code that cannot run."""
UNDEFINED: Final = "graphgear.Undefined"
"""A value that may be passed along but is never read."""
FILL: Final = "graphgear.Fill"
"""Fill(buffer, is_padding, filler): the buffer with the filler in its padding."""
REAL_MEAN: Final = "graphgear.RealMean"
"""RealMean<axes>(buffer, *sizes): the mean of the real elements of a buffer that is padded with zeros."""

_SMALL_TENSOR_BYTES = 1024


@dataclass(frozen=True, slots=True)
class RawAttribute:
    """An attribute that is only carried along, such as a sparse tensor: a serialised `AttributeProto`."""

    proto: bytes


class Op:
    """An operator with its attributes and its number of results. Immutable; equal ops are one object.

    Subgraphs are not attributes but trailing inputs, so that a closure can stand in for one. `bodies` holds the
    attribute names that ONNX gives them.
    """

    __slots__ = ("__weakref__", "attrs", "bodies", "domain", "kind", "name", "omitted", "results")

    kind: str
    """"Add" in the default domain, "com.microsoft.Gelu" in another."""
    name: str
    domain: str
    attrs: Mapping[str, Any]
    results: int
    bodies: tuple[str, ...]
    omitted: tuple[int, ...]
    """Optional results that were not asked for. They keep their slots."""

    def __new__(
        cls,
        kind: str,
        attrs: Mapping[str, Any] | None = None,
        results: int = 1,
        bodies: tuple[str, ...] = (),
        omitted: tuple[int, ...] = (),
        domain: str | None = None,
    ) -> "Op":
        frozen = {name: _freeze(name, value) for name, value in sorted(attrs.items())} if attrs else {}
        if domain is None:
            domain = kind.rpartition(".")[0]
        key = (kind, domain, results, bodies, omitted, *[(name, _identity(value)) for name, value in frozen.items()])
        op = _OPS.get(key)
        if op is None:
            op = _OPS[key] = super().__new__(cls)
            op.kind, op.domain, op.name = kind, domain, kind[len(domain) + 1 :] if domain else kind
            op.attrs, op.results, op.bodies, op.omitted = MappingProxyType(frozen), results, bodies, omitted
        return op

    def with_attrs(self, **attrs: Any) -> "Op":
        """This op with attributes set, or removed where None is given."""
        merged = {name: value for name, value in {**self.attrs, **attrs}.items() if value is not None}
        return Op(self.kind, merged, self.results, self.bodies, self.omitted, self.domain)

    def __repr__(self) -> str:
        return f"Op({self.kind!r}, {dict(self.attrs)!r})"


_OPS: WeakValueDictionary[object, Op] = WeakValueDictionary()


def _freeze(name: str, value: Any) -> Any:
    if type(value) is int or isinstance(value, str | Tensor | RawAttribute):
        return value
    if isinstance(value, list | tuple):
        return tuple([_freeze(name, item) for item in value])
    if isinstance(value, float | np.floating):
        return float(np.float32(value))  # As ONNX stores it, so that saving changes nothing.
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, np.ndarray):
        return Tensor.of(value)
    raise EditError(
        f'the attribute "{name}" cannot be a {type(value).__name__}',
        fix="Give a number, a string, an array or a list of these.",
    )


def _identity(value: Any) -> object:
    """A key under which 0, 0.0 and -0.0 all differ."""
    if isinstance(value, float):
        return (float, value.hex())
    if isinstance(value, tuple):
        return tuple([_identity(item) for item in value])
    if isinstance(value, Tensor) and value.nbytes <= _SMALL_TENSOR_BYTES:
        return (Tensor, value.dtype, value.shape, value.tobytes())
    return value
