"""Writing graphs in Python."""

import copy
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self, TypeAlias

import numpy as np

from graphgear.core.analyses import resolve_function
from graphgear.core.graph import ABSENT, Constant, Graph, Parameter, Value, constant, element_type
from graphgear.core.labels import NO_LABEL, Label
from graphgear.core.op import CALL, GET_ITEM, MAKE_TUPLE, PARTIAL, SWITCH, Op
from graphgear.core.program import DEFAULT_OPSET, Program
from graphgear.core.types import Array, TupleType, Type, numpy_dtype
from graphgear.errors import EditError
from graphgear.ir.edits import Edit
from graphgear.operators.signatures import Signatures

Operand: TypeAlias = Any
"""A value, a builder (for its graph), None (an absent input), a tuple of operands, or what numpy makes an array of."""

_BODY_ORDER = {"then_branch": 0, "else_branch": 1}


class Builder:
    """Builds one graph, checking each step. `b.Add(x, y)` adds any ONNX operator, with keywords as attributes.

    A Python number, or a list of them, takes the element type of an operand whose type it must share. Without one,
    floats become float32 and ints int64. A graph given as a keyword becomes a body.
    """

    label = NO_LABEL
    """What the nodes that it adds are labelled with."""
    opsets: Mapping[str, int] = MappingProxyType({"": DEFAULT_OPSET})
    """They tell which operands share a type."""

    def __init__(self, name: str = "main", parent: "Builder | None" = None) -> None:
        self.graph: Graph = Graph(name, parent.graph if parent else None)

    @classmethod
    def extending(cls, graph: Graph) -> "Builder":
        """A builder that adds to an existing graph."""
        builder = cls()
        builder.graph = graph
        return builder

    def nested(self, name: str) -> "Builder":
        """Start a graph that may capture this one's values."""
        return Builder(name, self)

    def labelled(self, label: Label) -> Self:
        """A builder of the same graph whose nodes get this label, as when they take the place of another."""
        builder = copy.copy(self)
        builder.label = label
        return builder

    def parameter(self, name: str, type_: Type | None = None, *, default: Operand = None) -> Parameter:
        parameter = Parameter(name, type_, self.graph)
        with Edit() as edit:
            edit.set_parameters(self.graph, [*self.graph.parameters, parameter])
            edit.set_default(parameter, None if default is None else self.value(default))
        return parameter

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Builder):
            return operand.graph
        if operand is None:
            return ABSENT
        if isinstance(operand, tuple):
            return self.make_tuple(*operand)
        array = np.asarray(operand)
        is_plain_float = array.dtype == np.float64 and not isinstance(operand, np.ndarray | np.generic)
        return constant(array, np.float32 if is_plain_float else None)

    def op(self, kind: str, *inputs: Operand, results: int = 1, name: str = "", **attrs: Any) -> Any:
        """Add a node. Return its result, or a list of them unless there is exactly one."""
        bodies = [key for key, item in attrs.items() if isinstance(item, Builder | Value)]
        bodies.sort(key=lambda key: _BODY_ORDER.get(key, 0))
        graphs = [self.value(attrs.pop(key)) for key in bodies]
        op = Op(kind, attrs, results, tuple(bodies))
        label = self.label._replace(name=name) if name else self.label
        outputs = self.apply(op, self._operands(op, inputs) + graphs, label)
        return outputs[0] if results == 1 else list(outputs)

    def _operands(self, op: Op, inputs: Sequence[Operand]) -> list[Value]:
        values = [self.value(operand) for operand in inputs]
        numbers = [slot for slot, operand in enumerate(inputs) if type(operand) in (int, float, list)]
        for slot in numbers:
            for other, value in enumerate(values):
                dtype = element_type(value)
                if other not in numbers and dtype and Signatures(self.opsets).of_one_type(op, slot, other):
                    if dtype != element_type(values[slot]):
                        values[slot] = self.value(_converted(inputs[slot], numpy_dtype(dtype)))
                    break
        return values

    def apply(
        self, op: Op, inputs: list[Value], label: Label = NO_LABEL, like: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Add a node and return its results, typed as far as the inputs' types tell, and named as `like` is."""
        results = Edit().add(self.graph, op, inputs, label, at_end=True).outputs
        for result, model in zip(results, like):
            result.name = model.name
        return results

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *inputs, **attrs: self.op(kind, *inputs, **attrs)

    def make_tuple(self, *items: Operand) -> Value:
        made: Value = self.op(MAKE_TUPLE, *items)
        return made

    def get_item(self, items: Value, index: int) -> Value:
        known = items.type.items if isinstance(items.type, TupleType) else None
        if known is not None and not -len(known) <= index < len(known):
            raise EditError(f"a tuple of {len(known)} has no item {index}")
        item: Value = self.op(GET_ITEM, items, index=index)
        return item

    def partial(self, function: Operand, *arguments: Operand) -> Value:
        bound: Value = self.op(PARTIAL, function, *arguments)
        return bound

    def switch(self, condition: Operand, if_true: Operand, if_false: Operand) -> Value:
        chosen: Value = self.op(SWITCH, condition, if_true, if_false)
        return chosen

    def call(self, function: Operand, *arguments: Operand, results: int | None = None, name: str = "") -> Any:
        """Call a function. `results` is needed only if it returns several and is not yet finished, as in recursion."""
        callee = self.value(function)
        return self.op(CALL, callee, *arguments, results=results or _result_count(callee), name=name)

    def branch(self, condition: Operand, if_true: Operand, if_false: Operand, *, results: int | None = None) -> Any:
        """Call one of two functions that take no arguments."""
        return self.call(self.switch(condition, if_true, if_false), results=results)

    def returns(self, *outputs: Operand, names: Sequence[str] | None = None) -> Graph:
        values = [self.value(output) for output in outputs]
        if names is None:
            names = [f"output_{index}" if isinstance(v, Constant | Parameter) or not v.name else v.name
                     for index, v in enumerate(values)]  # fmt: skip
        Edit().set_outputs(self.graph, values, names)
        return self.graph

    def program(self, opset: int = DEFAULT_OPSET, domains: dict[str, int] | None = None) -> Program:
        """A program with this graph as its entry."""
        return Program(self.graph, {"": opset, **(domains or {})})


def _converted(numbers: Operand, dtype: np.dtype[Any]) -> Array:
    """A float may be rounded. Nothing else may be lost."""
    given = np.asarray(numbers)
    if given.dtype.kind not in "iuf" or dtype.hasobject:
        return given
    with np.errstate(all="ignore"):
        typed = given.astype(dtype)
    is_kept = typed == given if dtype.kind in "biu" else np.isfinite(typed) == np.isfinite(given)
    if not is_kept.all():
        raise EditError(f"{numbers} does not fit {dtype}, the type of the operand beside it", fix="Cast that first.")
    return typed


def _result_count(function: Value) -> int:
    candidates = [function]
    for candidate in candidates:
        if (known := resolve_function(candidate)) and known[0].outputs:
            return len(known[0].outputs)
        if (node := candidate.producer) and node.kind in (SWITCH, PARTIAL):
            sources = node.inputs[1:] if node.kind == SWITCH else node.inputs[:1]
            candidates += [source for source in sources if source not in candidates]
    return 1
