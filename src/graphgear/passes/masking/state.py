"""What the walks that mask one gear share, and the types that its bounds give."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from graphgear.core.graph import Node, Value
from graphgear.core.types import UNKNOWN, TensorType, Type, dims_of, without_symbols
from graphgear.operators.masks.buffers import Buffer
from graphgear.passes.masking.decompositions import ElementwiseAxes
from graphgear.passes.masking.symbolic_program import Symbolic
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom


@dataclass
class MaskState:
    symbolic: Symbolic
    domain: Domain
    elementwise: ElementwiseAxes
    on_host: Collection[str]
    goes_on: bool = False
    """Whether to note a node that has no rule and go on, which makes the result of no use but for what was noted."""
    buffers: dict[Value, Buffer] = field(default_factory=dict)
    scalars: dict[Atom, Value] = field(default_factory=dict)
    """The real sizes that were given or measured."""
    seeing: dict[Node, set[Atom]] = field(default_factory=dict)
    """The nodes that would see the padding, or a bound in place of a real size, each with the symbols concerned."""
    used: set[Atom] = field(default_factory=set)

    @contextmanager
    def working_for(self, node: Node | None) -> Iterator[None]:
        """The real sizes that are read meanwhile are put down to this node, and not to the one whose body holds it."""
        outer = set(self.used)
        self.used.clear()
        try:
            yield
            if self.used and node is not None:
                self.seeing.setdefault(node, set()).update(self.used)
        finally:
            self.used.clear()
            self.used |= outer


def is_formula(value: Value, domain: Domain) -> bool:
    """Whether the sizes give every element."""
    elements = value.type.elements if isinstance(value.type, TensorType) else None
    return elements is not None and all(element is not None and domain.covers(element) for element in elements)


def buffer_type(type_: Type | None, domain: Domain) -> Type:
    """A tensor's type at its bounds, if all its sizes have one. Otherwise the type at its real size."""
    dims: Any = dims_of(type_)
    if (
        not isinstance(type_, TensorType)
        or dims is None
        or not all(size is not None and domain.covers(size) for size in dims)
    ):
        return without_symbols(type_) or UNKNOWN
    return TensorType(type_.dtype, tuple(max(domain.extremes(size)[1], 0) for size in dims))
