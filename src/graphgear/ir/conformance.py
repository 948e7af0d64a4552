"""Whether a well-formed program says only what ONNX allows. What ONNX lacks, such as a tuple, is not looked at."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import TensorType, Type, contradicts, join, loosen
from graphgear.ir.typed import inferred_types
from graphgear.operators.call import Clash
from graphgear.operators.signatures import Signatures, body_fault
from graphgear.operators.table import is_known, operator_of


def name_faults(main: Graph) -> Iterator[str]:
    """Inner names are hints, which are made unique when written. Those of inputs and outputs are the interface."""
    inputs, outputs = [p.name for p in main.parameters], [port.name for port in main.ports]
    for side, names in (("input", inputs), ("output", outputs)):
        yield from (f"{side} {index} has no name" for index, name in enumerate(names) if not name)
    yield from (f'{count} inputs are called "{name}"' for name, count in Counter(inputs).items() if name and count > 1)
    named: dict[str, Value] = dict(zip(inputs, main.parameters))
    for name, value in zip(outputs, main.outputs):
        if name and named.setdefault(name, value) is not value:
            yield f'the output "{name}" has the name of another {"input" if name in inputs else "output"}'


def operator_faults(program: Program, graphs: Sequence[Graph]) -> Iterator[str]:
    signatures = Signatures(_as_written(program))
    sound: set[tuple[Op, int]] = set()
    for node in [node for graph in graphs for node in graph.nodes]:
        op, is_plain = node.op, not node.op.bodies and ABSENT not in node.inputs
        if is_plain and (op, len(node.inputs)) in sound:
            continue
        fault = (
            (None if op.kind in program.extra_operators else signatures.absence(op))
            or signatures.unknown_attribute(op)
            or signatures.fault(op, node.arguments)
            or body_fault(node, program.opsets.get("", 0))
        )
        if fault:
            yield f"{node.describe()}: {fault}"
        elif is_plain:
            sound.add((op, len(node.inputs)))


class TypeCheck:
    """Infers types from the inputs', without trusting recorded ones, and notes the nodes that refuse them."""

    def __init__(self, program: Program) -> None:
        self.faults: list[str] = []
        self.found: dict[Value, Type | None] = {}
        self._program = program
        self._signatures = Signatures(_as_written(program))
        self._answers: dict[object, Sequence[Type | None]] = {}
        self._entered: set[Graph] = set()
        waiting = [self._check(program.main)]
        while waiting:  # A stack of our own, as bodies may nest deeply.
            body = next(waiting[-1], None)
            if body is None:
                waiting.pop()
            else:
                waiting.append(self._check(body))

    def type_of(self, value: Value) -> Type | None:
        return value.type if value.graph is None else self.found.get(value)

    def _check(self, graph: Graph) -> Iterator[Graph]:
        """Yields each graph that must be checked before it can go on."""
        self._entered.add(graph)
        is_entry = graph is self._program.main
        for parameter in graph.parameters:  # The sizes that a body declares may hold for its first trip only.
            self.found[parameter] = parameter.type if is_entry else loosen(parameter.type, keep_sizes=False)
        for node in graph.readers():
            yield from (value for value in node.inputs if type(value) is Graph and value not in self._entered)
            if graph.holds(node):
                self.found.update(zip(node.outputs, self._results(node, is_entry)))

    def _results(self, node: Node, must_run: bool) -> Sequence[Type | None]:
        op, types = node.op, list(map(self.type_of, node.arguments))
        if not is_known(op):
            return [value.type for value in node.outputs]
        sizing = [node.inputs[slot] for slot in operator_of(op).sizing if slot < len(node.inputs)]
        absent = tuple([value is ABSENT for value in node.inputs]) if None in types else ()
        key = (op, absent, *types, *[value for value in sizing if type(value) is Constant])
        if op.bodies or key not in self._answers:
            tensors = [type_ if isinstance(type_, TensorType) else None for type_ in types]
            if fault := self._signatures.type_fault(op, tensors):
                return self._refuse(node, fault)
            if op.kind == "If":
                return self._of_arms(node)
            operands = [v if v.graph is None else Value(v.name, type_) for v, type_ in zip(node.arguments, types)]
            try:
                self._answers[key] = inferred_types(op, operands, self._program.opsets)
            except Clash as clash:
                return self._refuse(node, str(clash)) if must_run else ()
        return self._answers[key]

    def _of_arms(self, node: Node) -> Sequence[Type | None]:
        arms = [list(map(self.type_of, arm.outputs)) for arm in node.bodies if isinstance(arm, Graph)]
        pairs = list(zip(*arms)) if len(arms) == len(node.bodies) else []
        for one, other in pairs:
            if contradicts(_without_shape(one), _without_shape(other)):
                return self._refuse(node, f"one arm returns {one} where the other returns {other}")
        return [join(*pair) for pair in pairs]

    def _refuse(self, node: Node, fault: str) -> Sequence[Type | None]:
        self.faults.append(f"{node.describe()}: {fault}")
        return ()


def _as_written(program: Program) -> Mapping[str, int]:
    """A domain that the program does not list is written with version 1."""
    return {"ai.onnx.ml": 1, "ai.onnx.preview.training": 1} | program.opsets


def _without_shape(type_: Type | None) -> Type | None:
    return TensorType(type_.dtype) if isinstance(type_, TensorType) else None
