"""The code of a gear that has sections: it calls each in turn, and chooses the gears of inner sizes in between."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from graphgear.compiler.partition.slot_types import TypeTable
from graphgear.core.program import Program
from graphgear.core.types import Type, join
from graphgear.passes.masking.sections import Section
from graphgear.plan.schema import Code, Return, Segment
from graphgear.plan.steps import Call, Choose, Selector, Step


def link_sections(
    gear: Program, sections: Sequence[Section], number_of: Callable[[Program], int], table: TypeTable
) -> Code:
    """`number_of` gives the place of a section's code in the plan."""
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
        steps.append(Call(inputs, outputs, list(map(number_of, variants)), selectors))
        for name, found in section.finds.items():
            choices[name] = Choose([slots[name]], [new_slot(None)], found.name, list(found.gears))
            steps.append(choices[name])
    segments = [Segment("main", parameters, steps, Return([slots[port.name] for port in gear.main.ports]))]
    return Code(table.slots(types, segments), {}, segments)
