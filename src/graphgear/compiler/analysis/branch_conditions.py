"""What decides each branch and loop of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphgear.core.graph import Graph, Node, Parameter, Value
from graphgear.core.types import SequenceType, TensorType, numpy_dtype
from graphgear.operators.table import operator_of


@dataclass(frozen=True)
class BranchCondition:
    node: str
    decided_by: Literal["shape", "input", "data"]
    """An "input" is a switch or a count that could be pinned."""
    inputs: list[str]


class _Sources(NamedTuple):
    """The inputs whose values a value depends on, and those on whose values its shape does. None is a random source."""

    values: frozenset[Parameter | None] = frozenset()
    shape: frozenset[Parameter | None] = frozenset()


class BranchConditions:
    """Needs: calls are inlined."""

    def __init__(self, main: Graph) -> None:
        self._sources: dict[Value, _Sources] = {p: _Sources(frozenset([p])) for p in main.parameters}
        self._control: dict[Node, _Sources] = {}
        self._order = {parameter: index for index, parameter in enumerate(main.parameters)}
        self._changed = True
        while self._changed:  # What a loop carries reaches its next trip in the next round.
            self._changed = False
            self._follow(main)

    @property
    def control_flow(self) -> list[BranchCondition]:
        return [self._condition(node, sources) for node, sources in self._control.items()]

    def is_decided_by_shapes(self, node: Node) -> bool:
        return not self._control[node].values

    def _follow(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.op.bodies:
                self._follow_control(node)
                continue
            given, operator = self._of(node.inputs), operator_of(node.op)
            if operator.reads_only_shape:
                given = _Sources(given.shape, given.shape if node.kind not in ("Shape", "Size") else frozenset())
            slots = range(len(node.inputs)) if operator.sized_by_data else operator.sizing
            sizing = self._of([node.inputs[slot] for slot in slots if slot < len(node.inputs)]).values
            chance = frozenset([None] if operator.is_random([value.type for value in node.inputs]) else [])
            self._add(node.outputs, _Sources(given.values | sizing | chance, given.shape | sizing))

    def _follow_control(self, node: Node) -> None:
        bodies = [body for body in node.bodies if isinstance(body, Graph)]
        # A Loop's body takes the trip and the condition first, and returns the condition first.
        taken, returned = (2, 1) if node.kind == "Loop" else (0, 0)
        arguments = node.arguments[taken:]
        carried = {"Loop": len(arguments), "Scan": len(arguments) - node.attrs.get("num_scan_inputs", 0)}.get(
            node.kind, 0
        )
        for body in bodies:
            parameters, results = body.parameters[taken:], body.outputs[returned:]
            for parameter, argument in zip(parameters, arguments):
                self._add([parameter], self._of([argument]))
            self._follow(body)
            for output, result in zip(node.outputs, results):
                self._add([output], self._of([result]))
            for parameter, result, output in zip(parameters[:carried], results, node.outputs):
                self._add([parameter, output], self._of([parameter, result]))
        if node.kind == "If":
            deciding = self._of(node.arguments).values
        elif node.kind == "Loop":
            deciding = self._of([*node.arguments[:taken], *(body.outputs[0] for body in bodies)]).values
        else:
            deciding = self._of(node.arguments).shape
        self._control[node] = _Sources(deciding)
        self._add(node.outputs, _Sources(deciding))
        if node.kind != "If":  # What a loop gathers is as long as its trips are many.
            lists = [output for output in node.outputs if isinstance(output.type, SequenceType)]
            self._add([*node.outputs[carried:], *lists], _Sources(deciding, deciding))

    def _of(self, values: Sequence[Value]) -> _Sources:
        found = [self._sources[value] for value in values if value in self._sources]
        return _Sources(*(frozenset().union(*column) for column in zip(*found)))

    def _add(self, values: Sequence[Value], more: _Sources) -> None:
        for value in values:
            old = self._sources.get(value, _Sources())
            self._sources[value] = new = _Sources(old.values | more.values, old.shape | more.shape)
            self._changed |= new != old

    def _condition(self, node: Node, sources: _Sources) -> BranchCondition:
        inputs = sorted(filter(None, sources.values), key=self._order.__getitem__)
        can_pin = None not in sources.values and all(map(_can_pin, inputs))
        decided_by: Literal["shape", "input", "data"] = "data" if not can_pin else "input" if inputs else "shape"
        return BranchCondition(node.describe(), decided_by, [parameter.name for parameter in inputs])


def _can_pin(parameter: Parameter) -> bool:
    """A setting, such as a rate, a switch or a size, and not data to work on."""
    type_ = parameter.type
    if parameter.default is not None or not isinstance(type_, TensorType) or type_.shape is None:
        return parameter.default is not None
    is_whole = numpy_dtype(type_.dtype).kind in "biu"
    return all(size == 1 for size in type_.shape) or (is_whole and len(type_.shape) == 1 and type_.shape[0] <= 4)
