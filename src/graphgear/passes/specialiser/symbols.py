"""The symbols of one specialisation. Each size that is not known gets one, so that it is known to equal itself."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from onnx import TensorProto

from graphgear.core.graph import Graph, Node, Value
from graphgear.core.naming import NamePool
from graphgear.core.types import UNKNOWN, Dim, TensorType, Type, dims_of, spelled_out
from graphgear.operators.call import RANGES, fitting
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.expressions import LARGEST_SIZE, Atom, Expr, Size, bounds, symbol, symbols_in
from graphgear.sizes.formulas import evaluate_formula

_Known = TypeVar("_Known")

_MAX_SYMBOLIC_ELEMENTS = 8
"""A longer vector that nothing is known of is hardly a shape."""
_MAX_LENGTH = 24
"""A longer expression gives way to a symbol, so that the work on a node does not grow with the model's depth."""


class Demand(NamedTuple):
    """Who has a requirement."""

    node: str
    message: str


class Symbols:
    def __init__(self, max_length: int = _MAX_LENGTH, *, names_elements: bool = True) -> None:
        """Unless it `names_elements`, nothing is known of an integer that is fed, nor of what is computed from it."""
        self._names_elements = names_elements
        self.requirements: defaultdict[Graph, dict[Requirement, Demand]] = defaultdict(dict)
        """What the nodes of each graph ask of the symbols, if the walk may assume. Dropped nodes count too."""
        self.unbounded: set[Atom] = set()
        """The symbols of the axes of which nothing is known, such as those of what a loop makes longer."""
        self.input_axes: set[Atom] = set()
        """The symbols of the request's own sizes."""
        self._max_length = max_length
        self._pool = NamePool()
        self._public: set[str] = set()
        """The symbols that go by one of the model's own names."""
        self._by_name: dict[str, Size | None] = {}
        self._declared: dict[Value, Type] = {}

    @property
    def are_in_use(self) -> bool:
        return bool(self._pool.taken)

    def names(self) -> frozenset[str]:
        """Those of all symbols so far."""
        return frozenset(self._pool.taken)

    def fresh(self, hint: str, low: int = 0, high: int = LARGEST_SIZE) -> Size:
        return symbol(self._pool.fresh(hint), low, high)

    def admit(self, parameter: Value, given: Type, declared: Type | None) -> None:
        """Type a model's input. Two axes with one name get two symbols, as runtimes do not hold them equal."""
        if isinstance(given, TensorType) and given.dims is not None:
            names = _names(declared, len(given.dims))
            dims = []
            for axis, (size, name) in enumerate(zip(given.dims, names)):
                if not isinstance(size, int | Expr):
                    size = self.fresh(name if name and name not in self._pool.taken else f"{parameter.name}:{axis}")
                self._pool.taken.update(atom.text for atom in symbols_in(size))
                self.input_axes |= symbols_in(size)
                if name is not None:
                    self._public.update({name} & {str(size)})
                    self._by_name[name] = size if self._by_name.get(name, size) == size else None
                dims.append(size)
            given = TensorType(given.dtype, tuple(dims))
        parameter.type = self.completed(given, parameter.name)
        self.keep_names(parameter, declared)

    def as_declared(self, value: Value, declared: TensorType) -> None:
        """Give a value the type that the file declares, with the sizes that its names have now."""
        sizes = {name: size for name, size in self._by_name.items() if size is not None}

        def resolved(size: Dim) -> Dim:
            return (
                size if not isinstance(size, str) else sizes[size] if size in sizes else evaluate_formula(size, sizes)
            )

        dims = None if declared.dims is None else tuple(map(resolved, declared.dims))
        type_: Type = TensorType(declared.dtype, dims)
        if (node := value.producer) is not None:
            slot = node.outputs.index(value)
            type_ = self.of_results(node, [*[UNKNOWN] * slot, type_])[slot]
        value.type = self.completed(type_, value.name)
        self.keep_names(value, declared)

    def keep_names(self, value: Value, declared: Type | None) -> None:
        if declared is not None:
            self._declared[value] = declared

    def of_results(self, node: Node, types: Sequence[Type]) -> Sequence[Type]:
        """A chance to name the sizes of a new node's results, before `completed` does."""
        return types

    def completed(self, type_: Type, hint: str) -> Type:
        """The type with a new symbol for each size, and each element of a short vector, that it leaves open."""
        if not isinstance(type_, TensorType) or type_.dims is None or is_complete(type_):
            return type_
        dims = tuple([self._short_size(size, f"{hint}:{axis}") for axis, size in enumerate(type_.dims)])
        if not _wants_elements(type_) or not self._names_elements:
            return TensorType(type_.dtype, dims, type_.elements and tuple(map(self._if_short, type_.elements)))
        elements = []
        for index, element in enumerate(type_.elements or (None,) * math.prod(type_.shape or ())):
            if self._if_short(element) is None:
                known = fitting(element, type_.dtype)
                element = self.fresh(f"{hint}[{index}]", *(RANGES[type_.dtype] if known is None else bounds(known)))
            elements.append(element)
        return TensorType(type_.dtype, dims, tuple(elements))

    def spell_out(self, graphs: Sequence[Graph]) -> None:
        """Write each expression as a formula in the model's own names, or else as unknown."""
        spelled = cache(lambda type_: spelled_out(type_, self._public))
        for graph in graphs:
            for value in (*graph.parameters, *(value for node in graph.nodes for value in node.outputs)):
                value.type = spelled(value.type)
            graph.ports = tuple(port._replace(type=spelled(port.type)) for port in graph.ports)
        for value, declared in self._declared.items():
            value.type = with_declared_names(value.type, declared)

    def _if_short(self, element: Size | None) -> Size | None:
        return None if isinstance(element, Expr) and element.length > self._max_length else element

    def _short_size(self, size: Dim, hint: str) -> Dim:
        if isinstance(size, Expr) and size.length > self._max_length:
            return self._fresh_axis(hint, max(size.low, 0), size.high)
        return self._fresh_axis(hint, 0, LARGEST_SIZE) if size is None else size

    def _fresh_axis(self, hint: str, low: int, high: int) -> Size:
        size = self.fresh(hint, low, high)
        self.unbounded |= symbols_in(size)
        return size


def is_complete(type_: Type) -> bool:
    """Whether `Symbols.completed` is sure to leave it as it is."""
    if not isinstance(type_, TensorType) or type_.dims is None:
        return True
    if type_.elements is None:
        return not _wants_elements(type_) and (type_.shape is not None or None not in map(_if_short, type_.dims))
    has_gap = None in type_.elements and _wants_elements(type_)
    return not has_gap and all(element is _if_short(element) for element in type_.elements)


def with_declared_names(type_: Type | None, declared: Type | None) -> Type | None:
    """Each size that is no number goes by the name that the model gave it, if it gave one."""
    if not isinstance(type_, TensorType):
        return type_
    if type_.dims is None:
        return type_
    pairs = zip(type_.dims, _names(declared, len(type_.dims)))
    return type_._replace(dims=tuple(size if isinstance(size, int) else name or size for size, name in pairs))


def _names(declared: Type | None, rank: int) -> list[str | None]:
    dims = dims_of(declared)
    if dims is None or len(dims) != rank:
        return [None] * rank
    return [size if isinstance(size, str) else None for size in dims]


def _wants_elements(type_: TensorType) -> bool:
    if type_.dtype not in (TensorProto.INT64, TensorProto.INT32) or len(type_.dims or ()) > 1:
        return False
    return type_.shape is not None and math.prod(type_.shape or ()) <= _MAX_SYMBOLIC_ELEMENTS


def _if_short(size: _Known) -> _Known | None:
    return None if isinstance(size, Expr) and size.length > _MAX_LENGTH else size
