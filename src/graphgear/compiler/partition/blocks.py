"""Cutting a gear into blocks and the code that runs them."""

from collections.abc import Sequence
from typing import Protocol

from graphgear.compiler.analysis.census import Census
from graphgear.compiler.partition.placement import Place, Placer
from graphgear.compiler.partition.slot_types import TypeTable
from graphgear.core.analyses import reachable_graphs, resolve_function
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.op import CALL, PARTIAL, SWITCH
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import ModelError
from graphgear.interpreting.builtin_steps import builtin_step, is_builtin
from graphgear.ir.clones import clone
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.passes.lowering import lower_control_flow
from graphgear.plan.data import Data
from graphgear.plan.schema import Branch, Code, Jump, Return, Segment
from graphgear.plan.steps import Run, Step


class Store(Protocol):
    """Takes the blocks and constants that a gear's code refers to."""

    types: TypeTable

    def add_block(self, block: Census, *, is_whole_gear: bool, on_host: bool = False) -> int:
        """Return the block's number. A whole gear keeps the model's names for its inputs and outputs."""

    def add_constant(self, constant: Constant) -> Data: ...


def lowered(gear: Program) -> Program:
    copy = clone(gear)
    lower_control_flow(copy, keep_captures=True)
    return copy


def cut_gear(gear: Program, store: Store, placer: Placer, *, is_section: bool = False) -> Code:
    census = Census(gear.main)
    is_straight = not any(is_builtin(op) or op.bodies for op in census.by_op)
    if is_section or not is_straight or not placer.is_one_block(census):
        return _Cutter((gear if is_straight else lowered(gear)).main, store, placer).run()
    inputs = list(range(len(gear.main.parameters)))
    outputs = [len(inputs) + slot for slot in range(len(gear.main.outputs))]
    step = Run(inputs, outputs, store.add_block(census, is_whole_gear=True))
    types = store.types.numbers(value.type for value in (*gear.main.parameters, *gear.main.outputs))
    return Code(types, {}, [Segment("main", inputs, [step], Return(outputs))])


class _Cutter:
    """Each value gets one slot. So one that only passes through a branch or a loop is never touched."""

    def __init__(self, entry: Graph, store: Store, placer: Placer) -> None:
        self.placer = placer
        self.numbers = {graph: number for number, graph in enumerate(reachable_graphs(entry))}
        self.store = store
        self.slots: dict[Value, int] = {}
        self.constants: dict[int, Data] = {}

    def run(self) -> Code:
        segments = [self._segment(graph) for graph in self.numbers]
        return Code(self.store.types.slots([value.type for value in self.slots], segments), self.constants, segments)

    def _segment(self, graph: Graph) -> Segment:
        parameters = self._slots(graph.parameters)
        steps: list[Step] = []
        nodes = [node for node in graph.nodes if node.kind not in (CALL, PARTIAL, SWITCH)]
        for place, group in self.placer.turns(nodes):
            if place is Place.STEP:
                steps += map(self._builtin_step, group)
                continue
            for block in [[node] for node in group] if place is Place.GENERATOR else [group]:
                steps += filter(None, [self._block_step(graph.name, block, on_host=place is not Place.BLOCK)])
        return Segment(graph.name, parameters, steps, self._exit(graph))

    def _builtin_step(self, node: Node) -> Step:
        inputs = [None if value is ABSENT else self._slots([value])[0] for value in node.inputs]
        return builtin_step(node, inputs, self._slots(node.outputs))

    def _block_step(self, name: str, nodes: list[Node], *, on_host: bool) -> Step | None:
        """None if nothing outside the nodes reads their results."""
        block, inside, inputs = Graph(name), set(nodes), []
        if with_bodies := [node for node in nodes if node.op.bodies]:
            raise ModelError(
                "a block cannot hold a subgraph, and this node's can be neither unrolled nor lowered",
                node=with_bodies[0].describe(),
                fix="Write one .onnx file instead of a bundle. For a Scan, convert the model to opset 9 or later.",
            )

        def as_block_input(value: Value) -> Value:
            if value is ABSENT or isinstance(value, Constant):
                return value
            if not isinstance(value.type, TensorType) or not value.type.dtype:
                raise ModelError(
                    f'the value "{value.name}" must pass between blocks, but is no tensor of a known element type',
                    fix="Write one .onnx file instead of a bundle.",
                )
            inputs.append(value)
            return block.add_parameter(value.name, value.type)

        copier = BodyCopier(block, ValueMap(as_block_input))
        copier.copy(nodes)
        outputs = [value for node in nodes for value in node.outputs if not inside.issuperset(value.users)]
        if not outputs:
            return None
        block.finish([copier.values[value] for value in outputs])
        number = self.store.add_block(Census(block), is_whole_gear=False, on_host=on_host)
        return Run(self._slots(inputs), self._slots(outputs), number)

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
                    self.constants[self.slots[value]] = self.store.add_constant(value)
        return [self.slots[value] for value in values]
