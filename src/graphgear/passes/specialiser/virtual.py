"""Values that exist only during the walk: tuples, lists of known length, functions and known optionals."""

from collections.abc import Sequence
from typing import Final

from graphgear.core.graph import Graph, Value
from graphgear.core.op import Op
from graphgear.core.types import OpaqueType, TensorType
from graphgear.ir.copier import ValueMap
from graphgear.sizes.expressions import Size

VIRTUAL: Final = OpaqueType(b"")

UNDEFINED: Final = Value("undefined", VIRTUAL)
"""What an arm that fails returns, and what a loop carries before it has a result. It fits any type."""


class Pack(Value):
    """A tuple, or a sequence of known length."""

    __slots__ = ("dtype", "items")

    def __init__(self, items: Sequence[Value], dtype: int = 0) -> None:
        super().__init__("items", VIRTUAL)
        self.items = tuple(items)
        first = items[0].type if items else None
        self.dtype = first.dtype if isinstance(first, TensorType) else dtype


class Gathered(Value):
    """A list that began with the items `first`, and to which a loop appended each of the `count` rows of a tensor."""

    __slots__ = ("count", "first", "rows")

    def __init__(self, first: Sequence[Value], rows: Value, count: Size) -> None:
        super().__init__("gathered", VIRTUAL)
        self.first = tuple(first)
        self.rows = rows
        self.count = count


class Maybe(Value):
    """An optional that is known to hold `content`, or to be empty."""

    __slots__ = ("content", "op")

    def __init__(self, op: Op, content: Value | None) -> None:
        super().__init__("optional", VIRTUAL)
        self.op = op
        self.content = content


class Function(Value):
    """Its `graph` is the specialised graph in which it arose, outside which its captures cannot be seen."""

    __slots__ = ("bound",)

    def __init__(self, name: str, home: Graph | None, bound: Sequence[Value]) -> None:
        super().__init__(name, VIRTUAL, home)
        self.bound = tuple(bound)


class Closure(Function):
    __slots__ = ("body", "captures")

    def __init__(self, body: Graph, captures: ValueMap, home: Graph | None, bound: Sequence[Value] = ()) -> None:
        super().__init__(body.name, home, bound)
        self.body = body
        self.captures = captures


class Either(Function):
    """One of two functions, as data decides."""

    __slots__ = ("arms", "condition")

    def __init__(self, condition: Value, arms: Sequence[Value], home: Graph, bound: Sequence[Value] = ()) -> None:
        super().__init__(arms[0].name, home, bound)
        self.condition = condition
        self.arms = arms


def only_element(value: Value) -> Size | None:
    elements = value.type.elements if isinstance(value.type, TensorType) else None
    return elements[0] if elements is not None and len(elements) == 1 else None


def known_integer(value: Value) -> int | None:
    """The one element of a value, such as a condition or a trip count, if it is a known number."""
    element = only_element(value)
    return element if isinstance(element, int) else None
