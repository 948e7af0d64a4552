"""A static graph as it is being written, and what stands in it for each value and size of the symbolic program."""

from functools import cache, partial
from typing import Any

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Value
from graphgear.core.types import UNKNOWN, Dim, Type, dims_of, is_static, map_dims, without_symbols
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.size_nodes import SizeNodes
from graphgear.operators.masks.toolkit import Masks
from graphgear.passes.masking.state import MaskState, buffer_type
from graphgear.passes.masking.symbolic_program import symbols_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.sizes.arithmetic import maximum, minimum
from graphgear.sizes.expressions import LARGEST_SIZE, Atom, Expr, symbols_in


class BufferGraph:
    def __init__(self, out: Emitter, state: MaskState) -> None:
        self.out = out
        self.state = state
        self.masks = Masks(out, out.knowledge.opset, state.domain, self._read)
        self.masks.used = state.used
        self._moves: dict[Type | None, bool] = {}
        self._buffer_type = cache(partial(buffer_type, domain=state.domain))
        self._is_bounded = cache(lambda type_: is_static(self._buffer_type(type_)))

    def buffer_of(self, value: Value) -> Buffer:
        if (known := self.state.buffers.get(value)) is not None:
            return known
        type_: Any = value.type
        if isinstance(value, Constant):
            return Buffer(self.value_of(value), value.tensor.shape)
        return Buffer(self.masks.numbers(type_.elements, type_.dims, type_.dtype), type_.dims)

    def value_of(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return self.out.knowledge.canonical.get(value) or self.out.knowledge.intern(value)
        return value if value is ABSENT else self.buffer_of(value).value

    def needed(self, atom: Atom) -> Value:
        """A symbol's real value as a scalar. That of an inner size may be past its gears."""
        symbolic = self.state.symbolic
        if atom in self.state.scalars:
            return self.state.scalars[atom]
        if atom in symbolic.inner and (formula := symbolic.inner[atom].formula) is not None:
            return SizeNodes(self.out, self.masks.opset, self._read).of(maximum(formula, 0))
        if atom not in symbolic.elements or symbolic.elements[atom][0] not in self.state.buffers:
            raise NoMaskRule("data decides one of its sizes")
        source, index = symbolic.elements[atom]
        vector = self.out.Reshape(self.value_of(source), [-1])
        element: Value = self.out.Cast(self.out.Gather(vector, index), to=TensorProto.INT64)
        return element

    def is_unmeasured(self, atom: Atom) -> bool:
        inner = self.state.symbolic.inner.get(atom)
        return inner is not None and inner.formula is None and atom not in self.state.scalars

    def has_buffer(self, type_: Type | None) -> bool:
        """Whether a value of this type is held in a static buffer. Any other is held at its real size."""
        if not self._is_bounded(type_):
            return False
        inner = self.state.symbolic.inner
        return not inner or not any(map(self.is_unmeasured, symbols_of(type_, with_elements=False)))

    def bounded(self, type_: Type | None) -> Type:
        """The type of what holds a value of this type."""
        return self._buffer_type(type_) if self.has_buffer(type_) else without_symbols(type_) or UNKNOWN

    def is_padded(self, type_: Type | None) -> bool:
        if type_ not in self._moves:
            sizes: list[Dim] = []
            map_dims(type_, sizes.append)
            symbols = {atom for size in sizes if isinstance(size, Expr) for atom in symbols_in(size)}
            self._moves[type_] = not symbols.isdisjoint(self.state.domain.values)
        return self._moves[type_]

    def adopt(self, old: Value, new: Value) -> Buffer:
        """The buffer of a value of whose padding nothing is known."""
        dims: Any = dims_of(old.type)
        return Buffer(new, dims or ())

    def _read(self, atom: Atom) -> Value:
        """An inner size is kept within its bound, so that no node fails before the request is refused for it."""
        inner, needed = self.state.symbolic.inner.get(atom), self.needed(atom)
        if inner is None or (inner.formula is None and not inner.gears):
            return needed
        bound = int(self.state.domain.values[atom][-1])
        return self.masks.computed(needed, lambda size: minimum(size, bound), 0, LARGEST_SIZE)
