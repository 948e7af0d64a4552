"""Cutting a gear into blocks and the code that runs them."""

from collections.abc import Callable, Sequence
from typing import Any

from graphgear.core.analyses import reachable_graphs, resolve_function
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.op import CALL, PARTIAL, SWITCH
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import ModelError
from graphgear.interpreting.host import host_step, is_host
from graphgear.ir.clones import clone
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.passes.lowering import lower_control_flow
from graphgear.plan.schema import Branch, Code, Data, Jump, Return, Segment, Step

AddBlock = Callable[[Graph, bool], int]
"""Takes a block and whether it has the model's own interface, and returns its number."""


def lowered(gear: Program) -> Program:
    copy = clone(gear)
    lower_control_flow(copy, keep_captures=True)
    return copy


def is_straight(gear: Program) -> bool:
    return not any(is_host(op) or op.bodies for op in {node.op for node in gear.main.nodes})


def cut_gear(gear: Program, add_block: AddBlock, add_constant: Callable[[Constant], Data]) -> Code:
    if not is_straight(gear):
        return _Cutter(lowered(gear).main, add_block, add_constant).run()
    inputs = list(range(len(gear.main.parameters)))
    outputs = [len(inputs) + slot for slot in range(len(gear.main.outputs))]
    step = Step("Run", [*inputs], outputs, add_block(gear.main, True))
    return Code(len(inputs) + len(outputs), {}, [Segment("main", inputs, [step], Return(outputs))])


class _Cutter:
    """Each value gets one slot. So one that only passes through a branch or a loop is never touched."""

    def __init__(self, entry: Graph, add_block: AddBlock, add_constant: Callable[[Constant], Data]) -> None:
        self.numbers = {graph: number for number, graph in enumerate(reachable_graphs(entry))}
        self.add_block = add_block
        self.add_constant = add_constant
        self.slots: dict[Value, int] = {}
        self.constants: dict[int, Data] = {}

    def run(self) -> Code:
        segments = [self._segment(graph) for graph in self.numbers]
        return Code(len(self.slots), self.constants, segments)

    def _segment(self, graph: Graph) -> Segment:
        parameters = self._slots(graph.parameters)
        steps: list[Step] = []
        for phase, nodes in enumerate(
            _phases([node for node in graph.nodes if node.kind not in (CALL, PARTIAL, SWITCH)])
        ):
            if phase % 2 == 0:
                steps += map(self._host_step, nodes)
            elif nodes:
                steps += self._block_step(graph, nodes)
        return Segment(graph.name, parameters, steps, self._exit(graph))

    def _host_step(self, node: Node) -> Step:
        name, attrs = host_step(node.op)
        extra: dict[str, Any] = {"loop": node.label.source_name} if name == "Continues" else {}
        inputs = [None if value is ABSENT else self._slots([value])[0] for value in node.inputs]
        return Step(name, inputs, self._slots(node.outputs), attrs=attrs | extra)

    def _block_step(self, graph: Graph, nodes: list[Node]) -> list[Step]:
        block, inside, inputs = Graph(graph.name), set(nodes), []
        if held := [node for node in nodes if node.op.bodies]:
            raise ModelError(
                "a block cannot hold a subgraph, and this node's can be neither unrolled nor lowered",
                node=held[0].describe(),
                fix="Write one .onnx file instead of a bundle. For a Scan, convert the model to opset 9 or later.",
            )

        def outside(value: Value) -> Value:
            if value is ABSENT or isinstance(value, Constant):
                return value
            if not isinstance(value.type, TensorType) or not value.type.dtype:
                raise ModelError(
                    f'the value "{value.name}" must pass between blocks, but is no tensor of a known element type',
                    fix="Write one .onnx file instead of a bundle.",
                )
            inputs.append(value)
            return block.add_parameter(value.name, value.type)

        copier = BodyCopier(block, ValueMap(outside))
        copier.copy(nodes)
        outputs = [value for node in nodes for value in node.outputs if not inside.issuperset(value.users)]
        block.finish([copier.values[value] for value in outputs])
        return (
            [Step("Run", [*self._slots(inputs)], self._slots(outputs), self.add_block(block, False))] if outputs else []
        )

    def _exit(self, graph: Graph) -> Return | Jump | Branch:
        calls = graph.find(CALL)
        if not calls:
            return Return(self._slots(graph.outputs))
        function, *arguments = calls[-1].inputs
        if function.producer is None or function.producer.kind != SWITCH:
            return Jump(self._number(function), self._slots(arguments))
        condition, *arms = function.producer.inputs
        return Branch(*self._slots([condition]), *map(self._number, arms))

    def _number(self, function: Value) -> int:
        known = resolve_function(function)
        assert known is not None  # Specialising left no function but those that lowering made.
        return self.numbers[known[0]]

    def _slots(self, values: Sequence[Value]) -> list[int]:
        for value in values:
            if value not in self.slots:
                self.slots[value] = len(self.slots)
                if isinstance(value, Constant):
                    self.constants[self.slots[value]] = self.add_constant(value)
        return [self.slots[value] for value in values]


def _phases(nodes: list[Node]) -> list[list[Node]]:
    """Nodes in as few alternating phases as their edges allow: host steps in the even ones, blocks in the odd."""
    phase_of: dict[Node | None, int] = {}
    phases: list[list[Node]] = []
    for node in nodes:
        earlier = [*(value.producer for value in node.inputs), *node.after]
        phase = max((phase_of.get(first, 0) for first in earlier), default=0)
        phase_of[node] = phase = phase + (phase % 2 == is_host(node.op))
        phases += [[] for _ in range(phase + 1 - len(phases))]
        phases[phase].append(node)
    return phases
