"""Finding a subgraph that is written as the builder writes one."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from graphgear.core.graph import ABSENT, Constant, Node, Parameter, Value, without_trailing_gaps
from graphgear.core.types import TensorType
from graphgear.errors import EditError
from graphgear.ir.builder import Builder
from graphgear.operators.signatures import Signatures
from graphgear.operators.table import operator_of

_MAX_COMMUTED = 4
"""Past this many operands only the written order is tried."""

_Bindings = Mapping[Value | Node, Any]
"""What each variable, value and node of the pattern stands for so far."""


class Match(NamedTuple):
    root: Node
    """The node whose results the pattern returns."""
    results: list[Value]
    nodes: list[Node]
    """All that were matched, each after those that it reads."""
    variables: dict[str, Any]


class Pattern:
    """Made from a function of a builder and variables, which returns results of one node.

    A variable matches any value, or as a keyword any attribute. One that is annotated `Constant` matches only a
    constant. One that is annotated `float` or `int` matches only a constant number, and is bound to that number.
    """

    def __init__(self, write: Callable[..., Any], *, tolerance: float = 1e-5) -> None:
        self.name: str = getattr(write, "__name__", "pattern")
        self._tolerance = tolerance
        builder = Builder(self.name)
        declared = list(inspect.signature(write, eval_str=True).parameters.values())[1:]
        self._annotations = {builder.parameter(each.name): each.annotation for each in declared}
        returned = write(builder, *self._annotations)
        self._results: list[Value] = list(returned) if isinstance(returned, list | tuple) else [returned]
        roots = {getattr(value, "producer", None) for value in self._results}
        if len(roots) != 1 or (root := roots.pop()) is None:
            raise EditError(f'the pattern "{self.name}" must return results of one node that it wrote')
        self._root: Node = root
        idle = [f'its variable "{each.name}"' for each in self._annotations if not each.is_used]
        idle += [f"a {n.kind}" for n in builder.graph.nodes if n is not root and not any(v.is_used for v in n.outputs)]
        if idle:
            raise EditError(f'what the pattern "{self.name}" returns does not depend on {idle[0]}', fix="Leave it out.")

    def matches(self, node: Node, opsets: Mapping[str, int]) -> Iterator[Match]:
        """Each way in which the pattern ends at this node, unless a value inside it is also used elsewhere."""
        if node.kind != self._root.kind:
            return
        matcher = _Matcher(self._annotations, self._tolerance, Signatures(opsets))
        for bound in matcher.node(self._root, node, {}):
            nodes = [bound[written] for written in self._root.graph.nodes]
            results = [node.outputs[self._root.outputs.index(value)] for value in self._results]
            variables = {each.name: bound[each] for each in self._annotations}
            if _is_self_contained(nodes, results, list(variables.values())):
                numbers = {each.name for each, kind in self._annotations.items() if kind in (float, int)}
                given = {name: _number(item) if name in numbers else item for name, item in variables.items()}
                yield Match(node, results, nodes, given)


class _Matcher:
    """Each method yields every extension of `bound` under which the written thing is the real one."""

    def __init__(self, annotations: Mapping[Parameter, Any], tolerance: float, signatures: Signatures) -> None:
        self._annotations = annotations
        self._tolerance = tolerance
        self._signatures = signatures

    def node(self, written: Node, real: Node, bound: _Bindings) -> Iterator[_Bindings]:
        if written in bound:
            if bound[written] is real:
                yield bound
            return
        operands, arguments = without_trailing_gaps(written.arguments), without_trailing_gaps(real.arguments)
        if written.kind != real.kind or len(operands) != len(arguments) or len(written.outputs) > len(real.outputs):
            return
        with_attributes = self._attributes(written, real, bound)
        if with_attributes is None:
            return
        commutes = operator_of(real.op).commutes and len(arguments) <= _MAX_COMMUTED
        for order in dict.fromkeys(permutations(arguments)) if commutes else [arguments]:
            yield from self._operands(operands, order, real, {**with_attributes, written: real})

    def _attributes(self, written: Node, real: Node, bound: _Bindings) -> _Bindings | None:
        """An attribute that is left out has its default, in the pattern as in the model."""
        defaults = self._signatures.defaults(real.op)
        wanted = {**defaults, **written.attrs}
        actual = {**defaults, **real.attrs, **dict(zip(real.op.bodies, real.bodies))}
        extended = dict(bound)
        for name, variable in zip(written.op.bodies, written.bodies):  # The builder takes a variable for a body.
            wanted[name] = extended.setdefault(variable, actual.setdefault(name, None))
        return extended if wanted == actual else None

    def _operands(
        self, written: Sequence[Value], real: Sequence[Value], reader: Node, bound: _Bindings
    ) -> Iterator[_Bindings]:
        if not written:
            yield bound
            return
        for extended in self._value(written[0], real[0], reader, bound):
            yield from self._operands(written[1:], real[1:], reader, extended)

    def _value(self, written: Value, real: Value, reader: Node, bound: _Bindings) -> Iterator[_Bindings]:
        if isinstance(written, Parameter):
            if bound.get(written, real) is real and _fits(self._annotations[written], real, reader):
                yield {**bound, written: real}
        elif isinstance(written, Constant):
            if isinstance(real, Constant) and self._is_close(written, real, reader):
                yield bound
        elif written.producer is None:
            if real is ABSENT:
                yield bound
        elif real.producer is not None and real.graph is reader.graph and _slot(written) == _slot(real):
            yield from self.node(written.producer, real.producer, bound)

    def _is_close(self, written: Constant, real: Constant, reader: Node) -> bool:
        is_number = written.tensor.shape == () and _acts_as_a_number(real, reader)
        if written.tensor.shape != real.tensor.shape and not is_number:
            return False
        wanted, actual = written.numpy(), real.numpy()
        if actual.dtype.kind == "f" and wanted.dtype.kind in "fiu":
            return bool(np.allclose(actual.astype(float), wanted, rtol=self._tolerance, atol=0))
        return bool((actual == wanted).all())


def _fits(annotation: Any, value: Value, reader: Node) -> bool:
    if annotation in (float, int):
        kinds = "f" if annotation is float else "iu"
        return isinstance(value, Constant) and _acts_as_a_number(value, reader) and value.numpy().dtype.kind in kinds
    return isinstance(value, Constant) if annotation is Constant else value is not ABSENT


def _acts_as_a_number(constant: Constant, reader: Node) -> bool:
    """One element that has axes would add them to a result of lower rank."""
    rank = len(constant.tensor.shape)
    others = [value.type for value in reader.inputs if value is not constant]
    is_absorbed = any(isinstance(type_, TensorType) and len(type_.dims or ()) >= rank for type_ in others)
    return constant.tensor.size == 1 and (rank == 0 or is_absorbed)


def _number(bound: Any) -> Any:
    """An attribute is a number already."""
    return bound.numpy().item() if isinstance(bound, Constant) else bound


def _slot(value: Value) -> int:
    assert value.producer is not None
    return value.producer.outputs.index(value)


def _is_self_contained(nodes: list[Node], results: list[Value], variables: list[Any]) -> bool:
    """Whether all the nodes can go once the results have stand-ins."""
    inside = set(nodes)
    inner = [value for node in nodes for value in node.outputs if value not in results]
    return (
        len(inside) == len(nodes)
        and all(inside.issuperset(value.users) for value in inner)
        and not any(isinstance(item, Value) and item.producer in inside for item in variables)
    )
