"""From gears to routines: the code that runs their blocks, their control flow and their sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from graphgear.compiler.analysis.census import Census
from graphgear.compiler.partition.blocks import BlockProgram, cut_out
from graphgear.compiler.partition.placement import Placement, Placer
from graphgear.compiler.partition.slot_types import slot_types
from graphgear.core.analyses import resolve_function
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.op import CALL, PARTIAL, SWITCH
from graphgear.core.program import Program
from graphgear.core.types import Type, join
from graphgear.interpreting.builtin_steps import builtin_step, is_builtin
from graphgear.ir.clones import clone
from graphgear.passes.lowering import lower_control_flow
from graphgear.passes.masking.sections import Section
from graphgear.plan.data import ValueType
from graphgear.plan.schema import Branch, Jump, Return, Segment
from graphgear.plan.steps import Call, Choose, Run, Selector, Step


@dataclass(frozen=True, eq=False)
class Routine:
    """The code of a gear or a section, with types and tensors where the plan has numbers and offsets."""

    slots: Sequence[ValueType]
    constants: Mapping[int, Constant]
    """By slot."""
    segments: Sequence[Segment]


def lowered(gear: Program) -> Program:
    copy = clone(gear)
    lower_control_flow(copy, keep_captures=True)
    return copy


class Cutter:
    """Gathers the blocks and the sections to which the routines that it makes refer by number."""

    def __init__(self, placer: Placer) -> None:
        self.blocks: list[BlockProgram] = []
        self.sections: list[Routine] = []
        self._placer = placer
        self._section_numbers: dict[Graph, int] = {}

    def cut_gear(self, gear: Program, sections: Sequence[Section]) -> Routine:
        if len(sections) > 1:
            return self._call_sections(gear, sections)
        whole = BlockProgram(gear, is_whole_gear=True)
        is_straight = _is_straight(whole.census)
        if not is_straight or not self._placer.is_one_block(whole.census):
            return _RoutineMaker(gear if is_straight else lowered(gear), self._placer, self.blocks).run()
        inputs = list(range(len(gear.main.parameters)))
        outputs = [len(inputs) + slot for slot in range(len(gear.main.outputs))]
        segments = [Segment("main", inputs, [Run(inputs, outputs, len(self.blocks))], Return(outputs))]
        self.blocks.append(whole)
        types = [value.type for value in (*gear.main.parameters, *gear.main.outputs)]
        return Routine(slot_types(types, segments), {}, segments)

    def cut_for_host(self, program: Program) -> Routine:
        """All its blocks are the host's, heavy or not. So no toolchain is ever given one."""
        first, straight = len(self.blocks), program if _is_straight(Census(program.main)) else lowered(program)
        routine = _RoutineMaker(straight, Placer(None, with_host_blocks=False), self.blocks).run()
        self.blocks[first:] = [replace(block, on_host=True) for block in self.blocks[first:]]
        return routine

    def _call_sections(self, gear: Program, sections: Sequence[Section]) -> Routine:
        """Call each in turn, and choose the gears of inner sizes in between."""
        slots: dict[str, int] = {}
        types: list[Type | None] = []

        def new_slot(type_: Type | None) -> int:
            types.append(type_)
            return len(types) - 1

        def written(name: str, *possible: Type | None) -> int:
            slots[name] = new_slot(reduce(join, possible))
            return slots[name]

        parameters = [written(parameter.name, parameter.type) for parameter in gear.main.parameters]
        steps: list[Step] = []
        choices: dict[str, Choose] = {}
        for section in sections:
            graph, chosen_by = section.largest.main, [choices[name] for name in section.chosen_by]
            variants = [section.variants[gears] for gears in product(*(choice.gears for choice in chosen_by))]
            inputs = [slots[parameter.name] for parameter in graph.parameters]
            outputs = [
                written(port.name, *(variant.main.outputs[position].type for variant in variants))
                for position, port in enumerate(graph.ports)
            ]
            selectors = [Selector(choice.outputs[0], len(choice.gears)) for choice in chosen_by]
            steps.append(Call(inputs, outputs, list(map(self.cut_section, variants)), selectors))
            for name, found in section.finds.items():
                choices[name] = Choose([slots[name]], [new_slot(None)], found.name, list(found.gears))
                steps.append(choices[name])
        segments = [Segment("main", parameters, steps, Return([slots[port.name] for port in gear.main.ports]))]
        return Routine(slot_types(types, segments), {}, segments)

    def cut_section(self, variant: Program) -> int:
        if variant.main not in self._section_numbers:
            self._section_numbers[variant.main] = len(self.sections)
            program = variant if _is_straight(Census(variant.main)) else lowered(variant)
            self.sections.append(_RoutineMaker(program, self._placer, self.blocks).run())
        return self._section_numbers[variant.main]


def _is_straight(census: Census) -> bool:
    """Whether it has no control flow, and no built-in step."""
    return not any(is_builtin(op) or op.bodies for op in census.by_op)


class _RoutineMaker:
    """Each value gets one slot. So one that only passes through a branch or a loop is never touched."""

    def __init__(self, program: Program, placer: Placer, blocks: list[BlockProgram]) -> None:
        self.program = program
        self.placer = placer
        self.blocks = blocks
        self.numbers = {graph: number for number, graph in enumerate(program.graphs)}
        self.slots: dict[Value, int] = {}

    def run(self) -> Routine:
        segments = [self._segment(graph) for graph in self.numbers]
        constants = {slot: value for value, slot in self.slots.items() if isinstance(value, Constant)}
        return Routine(slot_types([value.type for value in self.slots], segments), constants, segments)

    def _segment(self, graph: Graph) -> Segment:
        parameters = self._slots(graph.parameters)
        steps: list[Step] = []
        nodes = [node for node in graph.nodes if node.kind not in (CALL, PARTIAL, SWITCH)]
        for placement, group in self.placer.turns(nodes):
            if placement is Placement.STEP:
                steps += map(self._builtin_step, group)
            elif (cutout := cut_out(self.program, graph, group)).outputs:
                steps.append(Run(self._slots(cutout.inputs), self._slots(cutout.outputs), len(self.blocks)))
                self.blocks.append(BlockProgram(cutout.program, self.placer.is_for_host(placement, group)))
        return Segment(graph.name, parameters, steps, self._exit(graph))

    def _builtin_step(self, node: Node) -> Step:
        inputs = [None if value is ABSENT else self._slots([value])[0] for value in node.inputs]
        return builtin_step(node, inputs, self._slots(node.outputs))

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
        return [self.slots.setdefault(value, len(self.slots)) for value in values]
