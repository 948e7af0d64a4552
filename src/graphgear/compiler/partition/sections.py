"""The code of a gear that has sections: it calls each in turn, and chooses the gears of inner sizes in between."""

from collections.abc import Callable, Sequence
from typing import Any

from graphgear.core.program import Program
from graphgear.passes.masking.sections import Section
from graphgear.plan.schema import Code, Return, Segment, Step


def link_sections(gear: Program, sections: Sequence[Section], number_of: Callable[[Program], int]) -> Code:
    """`number_of` gives the place of a section's code in the plan."""
    slots: dict[object, int] = {}

    def slots_of(names: Sequence[object]) -> list[int]:
        return [slots.setdefault(name, len(slots)) for name in names]

    parameters, steps = slots_of([parameter.name for parameter in gear.main.parameters]), []
    gears: dict[str, Sequence[int]] = {}
    for section in sections:
        graph = section.largest.main
        inputs = [*(("gear of", name) for name in section.chosen_by), *(p.name for p in graph.parameters)]
        table = _table(section, [gears[name] for name in section.chosen_by], (), number_of)
        outputs = slots_of([port.name for port in graph.ports])
        steps.append(Step("Call", [*slots_of(inputs)], outputs, section=table))
        for name, found in section.finds.items():
            gears[name] = found.gears
            attrs = {"name": found.name, "gears": list(found.gears)}
            steps.append(Step("Choose", [*slots_of([name])], slots_of([("gear of", name)]), attrs=attrs))
    end = Return(slots_of([port.name for port in gear.main.ports]))
    return Code(len(slots), {}, [Segment("main", parameters, steps, end)])


def _table(
    section: Section, open_: Sequence[Sequence[int]], chosen: tuple[int, ...], number_of: Callable[[Program], int]
) -> Any:
    """Nested lists, with one level for each inner size whose gear is still open."""
    if not open_:
        return number_of(section.variants[chosen])
    return [_table(section, open_[1:], (*chosen, gear), number_of) for gear in open_[0]]
